"""How unlike the training inputs a function is."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.dependence import copies, dependence_of
from pyro_ops.decisions.space import MAX_PARAMETERS
from pyro_ops.models.scaling import is_sampled_function
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.branch import flattened

_FUNCTIONS, _FOLDS = 1200, 4
_COMPONENTS, _CLASSIFIER_COMPONENTS = 48, 256  # pictures vary in far more ways than a solver's inputs
# This is in standard units. A smaller difference, such as rounding in a text file, is ignored.
_RESOLUTION = 1e-3
_MARGIN = 1.5
_FALSE_ALARMS, _UNSEEN_WANTED = 1e-3, 300
_AT_ONCE = 2**22

Rows = Float[Tensor, "functions sensors"]


def _standard_rows(model: Surrogate, data: Data, transformed: bool = False) -> Rows:
    fields = tuple(field.to(model.device) for field in data.fields)
    return (
        flattened(model.read_inputs(fields) if transformed else model.scaling.inputs(fields)).cpu().double()
    )


def _folds(data: Data) -> Int[Tensor, " functions"]:
    """Related functions share a fold, so that each fold is as new to the others as new inputs will be."""
    groups = copies(*data.fields) if data.runs is None else copies(data.runs)
    if dependence := dependence_of(data):
        return dependence.along().argsort(stable=True).argsort() * _FOLDS // len(data)
    if data.runs is not None and groups.max() < _FOLDS - 1:
        return torch.arange(len(data)) * _FOLDS // len(data)
    return groups % _FOLDS


def _principal(rows: Rows, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, the leading components, and the standard deviation along each."""
    centre = rows.mean(0)
    _, strengths, components = torch.linalg.svd(rows - centre, full_matrices=False)
    kept = min(most, max(1, len(rows) // 3), len(strengths))
    return centre, components[:kept].contiguous(), strengths[:kept] / len(rows) ** 0.5


def _rest(rows: Rows, centre: Tensor, components: Tensor) -> Float[Tensor, " functions"]:
    return (rows - centre - (rows - centre) @ components.T @ components).norm(dim=1)


def rare_value(sample: Float[Tensor, " functions"]) -> Float[Tensor, ""]:
    """The distance that one new function in a thousand exceeds.

    The largest tenth of the squared distances is taken to have an exponential tail, as a Gaussian's have.

    This is a prediction limit: it allows for the error in the tail's length. A small sample cannot reach
    that far, and gets the value that one in ten samples like it would exceed.
    """
    ordered, size = sample.square().sort(descending=True).values, len(sample)
    tail, chance = min(max(size // 10, 4), size - 1, 40), max(_FALSE_ALARMS, 0.1 / size)
    excess = (ordered[:tail] - ordered[tail]).sum()
    return (ordered[tail] + excess * ((tail / (size * chance)) ** (1 / tail) - 1)).sqrt()


def _ranges(rows: Float[Tensor, "functions sensors"]) -> tuple[Tensor, Tensor]:
    """The parameters' training ranges, and margins of 2% to 10% of each.

    A sample falls short of its distribution's ends. The margin is larger if the sample is small, or its tails
    are thin.
    """
    ordered = rows.sort(0).values
    # A tail's length is read from its last few values, and from more of them in a large sample.
    ends, inner = ordered[[0, -1]], min(max(2, len(rows) // 32), 8, len(rows) - 1)
    width, tails = ends[1] - ends[0], (ordered[[inner, -1 - inner]] - ends).abs()
    margins = (1.5 * tails).maximum(2.5 * width / len(rows)).clamp(0.02 * width, 0.1 * width)
    return ends, margins.clamp(min=_RESOLUTION)


@dataclass
class Novelty:
    """A Mahalanobis distance along the inputs' principal components, and along their remainder.

    Among so many components, a rougher or a larger function would hardly show. So the remainder and the
    function's largest value are also tested by themselves. Each measure is scaled so that functions like the
    training ones stay below 1. In a regression with a few parameters, novelty is also above 1 if a parameter
    passes its training range by more than a small margin.
    """

    centre: Float[Tensor, " sensors"]
    components: Float[Tensor, "components sensors"]
    spreads: Float[Tensor, " components_and_rest"]
    threshold: Float[Tensor, ""]
    ranges: Float[Tensor, "2 sensors"] | None = None
    margins: Float[Tensor, "2 sensors"] | None = None
    rest_threshold: Float[Tensor, ""] | None = None
    peaks: Float[Tensor, " usual_and_rare"] | None = None  # of a function's largest departure from the centre
    # Whether inputs are read as the network reads them. In files before format 3 they are only standardised.
    transformed: Bool[Tensor, ""] | None = None

    @classmethod
    def of(cls, model: Surrogate, data: Data) -> "Novelty":
        sample = data[:: -(-len(data) // _FUNCTIONS)]
        rows, folds = _standard_rows(model, sample, transformed=True), _folds(sample)
        most = _CLASSIFIER_COMPONENTS if model.classes else _COMPONENTS
        # Distances are measured on functions that the components have not seen, as new ones will be.
        last = folds == _FOLDS - 1
        unseen = rows[last] if last.any() else rows
        centre, components, strengths = _principal(rows[~last], most)
        one = torch.ones((), dtype=torch.float64)
        novelty = cls(
            centre, components, one.expand(len(components) + 1), one, transformed=torch.tensor(True)
        )
        offsets, few_inputs = novelty._offsets(unseen), rows.shape[1] <= MAX_PARAMETERS and not model.classes
        functions = last.any() and (not few_inputs or any(map(is_sampled_function, data.fields)))
        rests = offsets[:, -1]
        for fold in range(min(_UNSEEN_WANTED // len(unseen), _FOLDS - 1) if functions else 0):
            rests = torch.cat([rests, _rest(rows[folds == fold], *_principal(rows[folds != fold], most)[:2])])
        along, rest = offsets[:, :-1].square().mean(0).sqrt().maximum(strengths), rests.square().mean().sqrt()
        novelty.spreads = torch.cat([along, rest[None]]).clamp(min=_RESOLUTION)
        novelty.threshold = _MARGIN * novelty._distances(unseen)[:, 0].quantile(0.99).clamp(min=2)
        if functions and rest > _RESOLUTION:  # a smaller rest is only rounding
            novelty.rest_threshold = rare_value(rests) / rest
        if functions and not model.classes:
            peaks = novelty._distances(rows)[:, 2]
            novelty.peaks = torch.stack([peaks.median(), rare_value(peaks) + _RESOLUTION])
        if few_inputs or model.always_ranged:
            novelty.ranges, novelty.margins = _ranges(_standard_rows(model, data))
            # Some sample of a function is always a new extreme, and means nothing by itself.
            sizes = [(field[0].numel(), is_sampled_function(field)) for field in data.fields]
            sampled = [torch.full((size,), smooth or size > MAX_PARAMETERS) for size, smooth in sizes]
            novelty.margins[:, torch.cat(sampled)] = torch.inf
        return novelty

    def excursions(self, model: Surrogate, data: Data) -> Float[Tensor, "functions sensors"]:
        """How far each input is outside its range, in margins. There are no columns without ranges."""
        if self.ranges is None or self.margins is None:
            return torch.zeros(len(data), 0, dtype=torch.float64)
        rows = _standard_rows(model, data)
        return ((self.ranges[0] - rows) / self.margins[0]).maximum((rows - self.ranges[1]) / self.margins[1])

    def _offsets(self, rows: Rows) -> Float[Tensor, "functions components_and_rest"]:
        along = (rows - self.centre) @ self.components.T
        rest = (rows - self.centre - along @ self.components).norm(dim=1, keepdim=True)
        return torch.cat([along, rest], 1)

    def _distances(self, rows: Rows) -> Float[Tensor, "functions 3"]:
        """The Mahalanobis distance, its part in the remainder, and the largest departure at any sensor."""
        offsets = self._offsets(rows) / self.spreads
        return torch.stack([offsets.norm(dim=1), offsets[:, -1], (rows - self.centre).abs().amax(1)], 1)

    def __call__(self, model: Surrogate, data: Data) -> Float[Tensor, " functions"]:
        size = max(1, _AT_ONCE // len(self.centre))
        blocks = (data[start : start + size] for start in range(0, len(data), size))
        rows = (_standard_rows(model, block, bool(self.transformed)) for block in blocks)
        whole, rest, peak = torch.cat([self._distances(own) for own in rows]).split(1, 1)
        scores = [whole / self.threshold, self.excursions(model, data)]
        if self.rest_threshold is not None:
            scores.append(rest / self.rest_threshold)
        if self.peaks is not None:
            scores.append((peak - self.peaks[0]) / self.peaks.diff())
        return torch.cat(scores, 1).amax(1)
