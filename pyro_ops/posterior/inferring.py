"""The inverse question: which inputs gave these readings?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pyro_ops.decisions.space import MAX_PARAMETERS
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, require_count, require_positive, require_seed
from pyro_ops.posterior.decisions import Decisions
from pyro_ops.posterior.error_model import require_level
from pyro_ops.posterior.predicting import Predicting
from pyro_ops.threads import fewer_threads, one_blas_thread

if TYPE_CHECKING:
    from pyro_ops.inference.result import Inference

_WEIGHT_DRAWS = 128
_MIN_DRAWS, _MAX_DRAWS = 10, 100_000


class Inferring(Predicting, Decisions):
    """The method of a `Posterior` that works back from measurements."""

    @fewer_threads()
    @plain_torch()
    def infer(
        self,
        readings: Any,
        noise: float | str | Mapping[str, float | str],
        *,
        known: Mapping[str, float | str] | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        discrepancy: bool = False,
        scale: float = 1.0,
        level: float = 0.95,
        draws: int | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> "Inference":
        """The posterior of the unknown inputs, and a check that some values of them explain the readings.

        The likelihood holds the surrogate's own error. Every reason for doubt is warned of, and is kept in
        the result's `summary["cautions"]`.

        Args:
            readings: a table's file, a data frame or a dict of columns, under the model's names: coordinates
                if the results are fields, the results that were measured, and any inputs that are known.
            noise: the readings' standard deviation, a share of each such as "2%", or the name of a column
                that holds it; or a dict of those by result.
            known: inputs that have one value in every test.
            bounds: the range of an unknown input's uniform prior, in place of its training range.
            discrepancy: allow for a smooth effect that the simulator lacks, as Kennedy and O'Hagan do.
            scale: the readings measure this multiple of the model's results, as when their units differ.
            draws: from each of the 16 chains. Left out, it is 64, or up to 512 if they do not yet agree.
        """
        # SciPy's statistics are slow to import, and these modules import this package.
        from pyro_ops.inference.likelihood import Likelihood
        from pyro_ops.inference.readings import Readings, is_field
        from pyro_ops.inference.result import inferred
        from pyro_ops.inference.unknowns import Unknowns

        self._require_regression("infer")
        require_level(level)
        require_positive(scale=scale)
        require_seed(seed)
        require_count(_MAX_DRAWS, draws=draws)
        if draws is not None and draws < _MIN_DRAWS:
            raise InputError(
                f"draws must be at least {_MIN_DRAWS} for the checks to mean anything, not {draws}"
            )
        model, space = self.model, self.domain.space or self._design_space()
        if not space.parameters or model.kind == "shape":
            raise InputError(
                f"infer is for a model whose only inputs are up to {MAX_PARAMETERS} parameters; to recover a"
                " function, put posterior.embed in a Pyro model that has your prior for it"
            )
        measured = Readings.of(model, readings, noise, {} if known is None else known)
        inputs, ranges = model.signature.flat_inputs, space.ranges.double().numpy()
        unknowns = Unknowns.of(inputs, ranges, measured.known_inputs, {} if bounds is None else bounds)
        surrogate = self.embed(measured.coords if is_field(model) else None, draws=_WEIGHT_DRAWS, seed=seed)
        likelihood = Likelihood(surrogate, measured, unknowns, scale, discrepancy)
        with one_blas_thread():
            result = inferred(likelihood, self.domain, level, draws, np.random.default_rng(seed), progress)
        for caution in result.cautions:
            caution.warn()
        return result
