"""What each run really gave, so that a model file knows the best design that has been simulated."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import decode
from pyro_ops.decisions.bounds import Bounds
from pyro_ops.decisions.goal import Goal
from pyro_ops.decisions.reductions import REDUCTIONS
from pyro_ops.decisions.space import MAX_PARAMETERS, positions
from pyro_ops.models.surrogate import Surrogate

MAX_NUMBERS = 100_000  # that a model file spends on this
_CELLS_AT_ONCE = 2**22


def _reduced(data: Data) -> Float[Tensor, "runs channels reductions"]:
    """In the user's units, over the points that were observed."""
    assert data.values is not None
    parts = []
    for block in data.values.split(max(1, _CELLS_AT_ONCE // data.values[0].numel())):
        values = (decode(block, data.output_columns) if data.encoded else block).cpu().double()
        mean, gaps = values.nanmean(1), values.isnan()
        each = {"max": values.masked_fill(gaps, -math.inf).amax(1), "mean": mean}
        each["min"] = values.masked_fill(gaps, math.inf).amin(1)
        found = torch.stack([each[how] for how in REDUCTIONS], -1)
        parts.append(found.masked_fill(mean.isnan()[..., None], math.nan))
    return torch.cat(parts)


@dataclass
class History:
    """The runs that succeeded, in the order of the user's data."""

    index: Int[Tensor, " runs"]  # in that data, where failed runs count too
    inputs: Float[Tensor, "runs parameters"]  # in the user's units; empty where they are functions
    results: Float[Tensor, "runs channels reductions"]

    @classmethod
    def of(cls, model: Surrogate, attempted: Data, succeeded: Data, *later: Data) -> "History | None":
        """`later` runs, such as those for validation, are numbered after the `attempted`."""
        parts, signature = [part for part in (succeeded, *later) if len(part)], model.signature
        parameters = sum(map(math.prod, signature.given_shapes))
        parameters *= parameters <= MAX_PARAMETERS
        numbers = sum(map(len, parts)) * (1 + parameters + len(REDUCTIONS) * signature.channels)
        if numbers > MAX_NUMBERS or any(part.values is None for part in parts):
            return None
        index = list(range(len(succeeded)))
        if len(succeeded) < len(attempted):
            assert succeeded.ids is not None  # screening numbers the runs that have no ids
            ids = range(len(attempted)) if attempted.ids is None else attempted.ids
            places = {str(name): place for place, name in enumerate(ids)}
            index = [places[str(name)] for name in succeeded.ids]
        index += range(len(attempted), len(attempted) + sum(map(len, later)))
        inputs = [positions(model, own.fields) if parameters else torch.zeros(len(own), 0) for own in parts]
        return cls(torch.tensor(index), torch.cat(inputs), torch.cat([*map(_reduced, parts)]))

    def values(self, goal: Goal) -> Float[np.ndarray, "runs quantities"]:
        """In the user's units."""
        columns = [
            self.results[:, own.place, REDUCTIONS.index(own.reduction)]
            if own.reduction
            else self.inputs[:, own.place]
            for own in goal.quantities
        ]
        return torch.stack(columns, 1).numpy()

    def meets_limits(self, goal: Goal, bounds: Bounds) -> Bool[np.ndarray, " runs"]:
        values = self.values(goal)
        meets = bounds.hold(self.inputs.numpy()) & ~np.isnan(values[:, 0])
        for limit, own in zip(goal.limits, values.T[1:], strict=True):
            # The allowance is for a value on the limit that has been through a logarithm and back.
            meets &= limit.quantity.sign * (own - limit.value) <= 1e-14 * abs(limit.value)
        return meets

    def ranked(self, goal: Goal, bounds: Bounds) -> Int[np.ndarray, " feasible"]:
        """The rows of the runs that meet the limits, the best first."""
        rows = np.flatnonzero(self.meets_limits(goal, bounds))
        return rows[(goal.objective.sign * self.values(goal)[rows, 0]).argsort(kind="stable")]
