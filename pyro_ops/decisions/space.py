"""The space that a model's inputs were drawn from, and which of its points have been run."""

import math
from dataclasses import dataclass, replace
from typing import cast

import torch
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import decode, encode
from pyro_ops.errors import Caution
from pyro_ops.models.scaling import Affine
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.branch import flattened

MAX_PARAMETERS = 64  # more numbers than this are taken for the samples of a function
_MAX_LEVELS, _MIN_RUNS_A_LEVEL = 12, 3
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


@dataclass
class DesignSpace:
    runs: Float[Tensor, "runs projections"]  # fingerprints
    trained: Int[Tensor, ""]  # how many of them, from the first, the model was trained on
    ranges: Float[Tensor, "2 parameters"]  # in the user's units; empty where the inputs are functions
    levels: Float[
        Tensor, "levels parameters"
    ]  # of a category or a count; NaN past the last, or if continuous
    points: Float[Tensor, "points dim"]  # one function's, if the model has no shared ones

    @classmethod
    def of(cls, model: Surrogate, data: Data, *others: Data) -> "DesignSpace":
        """Of the training functions, and of others that were run."""
        parts = [data, *others]
        runs, trained = (
            torch.cat([fingerprints(model, part.fields) for part in parts]).float(),
            torch.tensor(len(data)),
        )
        columns, points = model.signature.flat_inputs, torch.zeros(0, model.signature.dim)
        if model.default_coords is None and data.coords is not None:
            points = data.coords.reshape(-1, *data.coords.shape[-2:])[0].cpu()
        if len(columns) > MAX_PARAMETERS:
            return cls(runs, trained, torch.zeros(2, 0), torch.zeros(0, 0), points)
        table = torch.cat(
            [model.signature.decode_inputs(part.fields).cpu().double() for part in parts]
        ).unique(dim=0)
        levels = []
        for column, values in zip(columns, map(torch.unique, table.T), strict=True):
            few = len(values) <= min(_MAX_LEVELS, len(table) / _MIN_RUNS_A_LEVEL)
            # A switch, or a count such as that of fins. Levels 10, 20 and 30 are a sweep of a continuum.
            counted = few and (values == values.round()).all() and (values.diff() == 1).all()
            levels.append(values if column.categories or counted else values[:0])
        padded = torch.nn.utils.rnn.pad_sequence(levels, padding_value=torch.nan)
        return cls(runs, trained, torch.stack(table.aminmax(dim=0)), padded, points)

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
        return cls(torch.zeros(0, _PROJECTIONS), torch.tensor(0), ranges, ranges[:0], points)

    @property
    def parameters(self) -> int:
        return self.ranges.shape[1]

    def table(
        self, model: Surrogate, unit: Float[Tensor, "runs parameters"]
    ) -> Float[Tensor, "runs parameters"]:
        """The user's values at points of the unit cube: uniform, in the logarithm where that is fitted."""
        values = []
        for column, along, ends, levels in zip(
            model.signature.flat_inputs, unit.T, self.ranges.T, self.levels.T, strict=True
        ):
            if len(levels := levels[~levels.isnan()]):
                values.append(levels[(along * len(levels)).long().clamp(max=len(levels) - 1)])
            else:
                low, high = encode(ends, (column,))
                values.append(decode(low + (high - low) * along, (column,)).clamp(*ends))
        return torch.stack(values, 1)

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
