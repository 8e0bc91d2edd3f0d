"""The space that a model's inputs were drawn from, and which of its points have been run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.errors import Caution
from pyro_ops.models.scaling import Affine
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.branch import flattened

MAX_PARAMETERS = 64  # more numbers than this are taken for the samples of a function
_MAX_KEPT = 2000  # runs of each outcome
_PROJECTIONS, SAME_RUN = 8, 1e-4  # in standard deviations, which forgives rounding in a text file
_AT_ONCE = 2**22


def fingerprints(model: Surrogate, fields: tuple[Tensor, ...]) -> Float[Tensor, "functions projections"]:
    """A few fixed mixtures of the standardised inputs, which roughly keep the distances between runs."""
    size = sum(map(math.prod, model.signature.input_shapes))
    # Not random, since a model file must outlive torch's generator.
    angles = (
        torch.arange(1.0, size + 1).double()[:, None].square() * torch.arange(2.0, _PROJECTIONS + 2).log()
    )
    mixtures = (torch.eye(size).double() if size <= _PROJECTIONS else angles.cos()) / size**0.5
    step = max(1, _AT_ONCE // size)
    prints = []
    for block in zip(*(field.split(step) for field in fields), strict=True):
        standard = [
            units(part.to(model.device)) for units, part in zip(model.scaling.fields, block, strict=True)
        ]
        prints.append(flattened(standard).cpu().double() @ mixtures)
    return torch.cat(prints)


def user_inputs(
    model: Surrogate, standard: Float[Tensor, "functions sensors"]
) -> Float[Tensor, "functions inputs"]:
    """From flat rows in standard units."""
    shapes = model.signature.input_shapes
    parts = zip(model.scaling.fields, standard.split(list(map(math.prod, shapes)), 1), shapes, strict=True)
    fields = (cast(Affine, units).restore(part.reshape(-1, *shape)) for units, part, shape in parts)
    return model.signature.decode_inputs(tuple(fields))


def positions(model: Surrogate, fields: tuple[Tensor, ...]) -> Float[Tensor, "runs positions"]:
    """Where runs lie: at their parameters, in the user's units, or at the fingerprints of their functions."""
    if sum(map(math.prod, model.signature.given_shapes)) > MAX_PARAMETERS:
        return fingerprints(model, fields)
    return model.signature.decode_inputs(fields).cpu().double()


def _sample(rows: Float[Tensor, "runs positions"]) -> Float[Tensor, "kept positions"]:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MAX_KEPT]]


@dataclass
class DesignSpace:
    """What a model file records of the design. `Region` and `Failures` draw their conclusions from it."""

    runs: Float[Tensor, "runs projections"]  # fingerprints
    trained: Int[Tensor, ""]  # how many of them, from the first, the model was trained on
    ranges: Float[Tensor, "2 parameters"]  # in the user's units; empty where the inputs are functions
    points: Float[Tensor, "points dim"]  # one function's, if the model has no shared ones
    # The `positions` of distinct runs, in a random order.
    succeeded: Float[Tensor, "succeeded positions"] | None = None
    failed: Float[Tensor, "failed positions"] | None = None
    # Files of format version 2 have only the values of each category or count, filled out with NaN.
    levels: Float[Tensor, "levels parameters"] | None = None

    @classmethod
    def of(cls, model: Surrogate, data: Data, *attempted: Data, usable: Sequence[Data] = ()) -> "DesignSpace":
        """Of the training functions and others. A run failed if it is in neither `data` nor `usable`."""
        runs = torch.cat([fingerprints(model, part.fields) for part in (data, *attempted)]).float()
        points = torch.zeros(0, model.signature.dim)
        if model.default_coords is None and data.coords is not None:
            points = data.coords.reshape(-1, *data.coords.shape[-2:])[0].cpu()
        space = cls(runs, torch.tensor(len(data)), torch.zeros(2, 0), points)

        parts, has_results = (data, *usable, *attempted), []
        for number, part in enumerate(parts):
            seen = torch.full((len(part),), number <= len(usable))
            if part.values is not None and part.has_gaps and not model.fills_gaps:
                seen &= ~part.values.isnan().flatten(1).all(1).cpu()
            has_results.append(seen)
        rows = torch.cat([positions(model, part.fields) for part in parts])
        parametric = len(model.signature.flat_inputs) <= MAX_PARAMETERS
        # Fingerprints of one function may differ in their last bits.
        distinct, which = (rows if parametric else rows.round(decimals=4)).unique(dim=0, return_inverse=True)
        good = torch.zeros(len(distinct), dtype=torch.bool).index_fill_(
            0, which[torch.cat(has_results)], True
        )
        space.succeeded, space.failed = _sample(distinct[good]), _sample(distinct[~good])
        if parametric:
            space.ranges = torch.stack(distinct[good].aminmax(dim=0))
        return space

    @classmethod
    def guessed(cls, model: Surrogate) -> "DesignSpace":
        """For a file of format version 1, which records only the inputs' means and standard deviations."""
        detail = (
            "uniform ranges with the training inputs' means and variances stand in; fit again to record them"
        )
        Caution("unknown-ranges", "this model file holds neither its runs nor their ranges", detail).warn()
        sides, signature = torch.tensor([[-(3**0.5)], [3**0.5]], device=model.device), model.signature
        ranges = user_inputs(model, sides.expand(2, sum(map(math.prod, signature.input_shapes)))).cpu()
        ranges = ranges if ranges.shape[1] <= MAX_PARAMETERS else ranges[:, :0]
        box = torch.quasirandom.SobolEngine(signature.dim).draw(256).to(model.device) * 2 - 1
        points = model.scaling.coords.restore(box).cpu()
        return cls(torch.zeros(0, _PROJECTIONS), torch.tensor(0), ranges, points)

    @property
    def parameters(self) -> int:
        return self.ranges.shape[1]

    def data(self, model: Surrogate, fields: tuple[Tensor, ...]) -> Data:
        """Conformed inputs, at the training points."""
        coords = self.points if model.default_coords is None else model.default_coords
        signature = model.signature
        return Data(torch.zeros(1, 1)).replace(
            fields=fields,
            input_names=signature.input_names,
            input_columns=signature.input_columns,
            coords=coords,
            point_shape=(len(coords),),
        )

    def distances(self, prints: Float[Tensor, "functions projections"]) -> Float[Tensor, " functions"]:
        """To the nearest run."""
        if not len(self.runs):
            return prints.new_full((len(prints),), torch.inf)
        return torch.from_numpy(KDTree(self.runs.numpy()).query(prints.numpy())[0])

    def holds(self, prints: Float[Tensor, "functions projections"]) -> Bool[Tensor, " functions"]:
        return self.distances(prints) < SAME_RUN

    def trained_on(self, prints: Float[Tensor, "functions projections"]) -> Bool[Tensor, " functions"]:
        return replace(self, runs=self.runs[: self.trained]).holds(prints)
