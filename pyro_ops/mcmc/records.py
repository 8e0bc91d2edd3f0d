"""NUTS on a state-space model, whose size and priors come from a fit, as does the chains' start."""

import math
import uuid
import warnings

import numpy as np
import torch
from jaxtyping import Float
from scipy.linalg import block_diag
from torch import Tensor

from pyro_ops.arviz_versions import Convergence, convergence_of
from pyro_ops.data import Data
from pyro_ops.errors import InputError, ReliabilityWarning
from pyro_ops.fitting.fit import fit
from pyro_ops.guides import DenseGaussNewton
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.mcmc.density import Density, Position
from pyro_ops.models import StateSpace
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.state_space import INITIAL_STATE
from pyro_ops.posterior.arviz import convergence
from pyro_ops.posterior.records import RecordsPosterior
from pyro_ops.statespace.marquardt import Estimate, Quadratic

_JUDGED_TIMES = 32  # in each record


class RecordsDensity(Density):
    """Of the traced model. Each coordinate is a latent's distance from the fit, in units of its curvature."""

    model: StateSpace
    direct = compilable = False

    def __init__(self, model: StateSpace, data: Data, seed: int, progress: bool) -> None:
        with warnings.catch_warnings(action="ignore", category=ReliabilityWarning):  # of its own error bars
            fitted = fit(model, data, seed=seed, progress=progress)
        assert isinstance(fitted, RecordsPosterior) and isinstance(fitted.guide, DenseGaussNewton)
        self.model, self.data, self._identity = fitted.model, fitted.model.placed(data), uuid.uuid4()
        start = fitted.guide.likeliest(data)
        self.shapes = {name: value.shape for name, value in start.items()}
        self.loc = torch.cat([value.flatten() for value in start.values()])
        self.scale = self._precision(start).diag().rsqrt()
        self.constant = -float(self._trace(torch.zeros_like(self.loc)).log_prob_sum())

    def position(self, values: dict[str, Tensor]) -> Position:
        """That of the fit, whatever the `values`: from the prior, a chain would not find the posterior."""
        return torch.zeros(len(self.loc))

    def latents(self, positions: Float[Tensor, "draws latents"]) -> Latents:
        return super().latents(positions.double())

    def potential(self, position: Position) -> Float[Tensor, ""]:
        return super().potential(position).nan_to_num(math.inf)

    def curvature(self, position: Position) -> Float[Tensor, "latents latents"]:
        values = {name: value[0] for name, value in self.latents(position[None]).items()}
        return self.scale[:, None] * self._precision(values) * self.scale

    def _precision(self, values: dict[str, Tensor]) -> Float[Tensor, "latents latents"]:
        """The prior's, plus the Gauss–Newton matrix: of the weights, the noise levels and the states."""
        model, records, span = (
            self.model,
            self.model.standard(self.data),
            self.model.training_noise[1].numpy(),
        )
        network, states = model.network(values[WEIGHTS]), values[INITIAL_STATE].numpy()
        size = values[LEVEL].exp().numpy() * span.max() ** 0.5
        at = Quadratic(Estimate(network, network.weights, np.ones(0), records, states, False, size))
        narrowing = model.initial_state_prior().precision_matrix.numpy() - at.prior.precision
        result = block_diag(
            at.of_weights + np.diag(model.prior_scales.numpy() ** -2),
            np.diag(1 + 2 * records.seen.sum((0, 1)) / span.max()),
            *(at.of_states + narrowing),
        )
        mixed = at.mixed.reshape(states.size, -1)
        result[-states.size :, : mixed.shape[1]], result[: mixed.shape[1], -states.size :] = mixed, mixed.T
        return torch.from_numpy(result)


@convergence.register
@np.errstate(all="ignore")
def _of_runs(posterior: RecordsPosterior, data: Data | None = None, *, progress: bool = True) -> Convergence:
    """Over each draw's run from the usual state, at evenly spread times in the later half of each record."""
    model, guide, data = posterior.model, posterior.predictors.guide, posterior.data if data is None else data
    if data is None or not posterior.chains:
        raise InputError("R-hat and ESS need a posterior from nuts, and the records to predict")
    data = model.placed(data)
    inputs, start = (
        model.standard(data).inputs,
        np.tile(model.initial_state_prior().mean.numpy(), (len(data), 1)),
    )
    times = np.linspace(data.lengths.numpy() // 2, data.lengths.numpy() - 1, _JUDGED_TIMES).astype(int)
    runs = [
        model.network(own).run(inputs, start).outputs[times, range(len(data))]
        for own in guide.get_buffer(WEIGHTS)
    ]
    return convergence_of(np.reshape(runs, (posterior.chains, -1, runs[0].size))) or Convergence(
        math.inf, 0.0
    )
