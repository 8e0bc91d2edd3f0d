"""What every choice of runs shares: runs to choose from, where runs fail, and the table of those chosen."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from scipy.stats import qmc
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import Columns, encode
from pyro_ops.decisions.digits import to_digits
from pyro_ops.decisions.failures import Failures
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import DesignSpace, positions
from pyro_ops.decisions.values import Table
from pyro_ops.errors import Caution, InputError, few
from pyro_ops.models.surrogate import Surrogate


def made_up(
    region: Region, count: int, seed: int
) -> tuple[Float[Tensor, "runs parameters"], Float[Tensor, " runs"]]:
    """Up to twice `count` runs. Half are spread evenly and have the weight 1, and the others have 0."""
    unit = qmc.Sobol(len(region.values), seed=seed).random(2 * count)
    # The best runs often lie near faces and corners, which an even sample seldom reaches.
    unit[count:] = (1 - np.cos(math.pi * unit[count:])) / 2
    table, possible = region.possible_runs(unit, np.random.default_rng(seed))
    if not possible.any():
        given = "steps and bounds" if region.bounds.ends else "steps"
        raise InputError(
            f"no run has the {given} that were given and keeps {'; '.join(region.ties())};"
            f" change --step{' or --bounds' * bool(region.bounds.ends)}, or give --independent"
        )
    return torch.from_numpy(table[possible]), (torch.arange(len(unit)) < count).double()[possible]


def too_few(new: int, source: Region | Data) -> str:
    remedy = "ask for fewer" if new else "give new runs to choose from with --candidates"
    if isinstance(source, Data):
        return f"the candidates hold only {new} runs that are not in the data already; {remedy}"
    ranges = "bounds" if source.bounds.ends else "training ranges"
    found = f"the {ranges} hold only {new} runs that are not in the data already; {remedy}"
    return ". ".join([found, *(note.removesuffix(".") for note in source.notes())])


@dataclass(frozen=True)
class FailedRuns:
    """The classifier of a model's failed runs, and what to tell the user of them."""

    model: Surrogate
    columns: Columns  # none where the inputs are functions
    classifier: Failures
    count: int

    @classmethod
    def of(cls, model: Surrogate, space: DesignSpace) -> "FailedRuns | None":
        if space.succeeded is None or space.failed is None or not len(space.failed):
            return None
        columns = model.signature.flat_inputs if space.parameters else ()
        tables = (encode(table, columns).numpy() for table in (space.succeeded, space.failed))
        return cls(model, columns, Failures.of(*tables), len(space.failed))

    def table_of(self, data: Data) -> Table:
        """The runs as the classifier reads them."""
        return encode(positions(self.model, data.fields), self.columns).numpy()

    @property
    def _where(self) -> str:
        return f"where {self.count:,} run{'s' * (self.count > 1)} failed"

    @property
    def note(self) -> str:
        names = [column.name for column in self.columns for _ in column.categories or [column.name]]
        causes = few(name for name, rate in zip(names, self.classifier.rates, strict=False) if rate)
        return f"Kept away from {self._where}{f', which depends on {causes}' * bool(causes)}."

    def caution(self, near: int, count: int) -> Caution:
        claim = f"{near} of the {count} suggested runs lie near {self._where}"
        return Caution("near-failures", claim, "there are too few other new runs to choose from")


def input_columns(model: Surrogate, source: Region | Data, runs: Data) -> dict[str, np.ndarray]:
    """Under the user's names, with words for categories, and integers where the region's values are whole."""
    columns = model.signature.input_table(runs.fields)
    for column in model.signature.flat_inputs:
        if column.log:  # the exponential of its logarithm is not quite the number
            columns[column.name] = to_digits(columns[column.name], 13)
    whole = [own.column.name for own in source.values if own.whole] if isinstance(source, Region) else []
    return columns | {name: columns[name].astype(int) for name in whole}


class Suggestions(NamedTuple):
    columns: dict[str, np.ndarray]
    notes: list[str]
    cautions: list[Caution]

    @classmethod
    def of(
        cls, model: Surrogate, source: Region | Data, runs: Data, notes: list[str], cautions: list[Caution]
    ) -> "Suggestions":
        """With what there is to say of the region, besides `notes` and `cautions`."""
        if isinstance(source, Region):
            notes = [*source.notes(), *notes]
            if loose := source.loose_ties():
                detail = "no formula fits them, so the suggestions do not; if they must, give --candidates"
                claim = f"{'; '.join(loose)} in the runs so far"
                cautions = [*cautions, Caution("dependent-inputs", claim, detail)]
        return cls(input_columns(model, source, runs), notes, cautions)
