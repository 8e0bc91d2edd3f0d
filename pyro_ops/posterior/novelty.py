"""How unlike the training inputs a function is."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.decisions.space import MAX_PARAMETERS
from pyro_ops.models.scaling import is_sampled_function
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.branch import flattened

_FUNCTIONS, _FOLDS = 1200, 4
_COMPONENTS, _CLASSIFIER_COMPONENTS = 48, 256  # pictures vary in far more ways than a solver's inputs
_RESOLUTION = 1e-3  # in standard units; a smaller difference, such as rounding in a text file, is no news
_MARGIN = 1.5
_MIN_FOR_REST = 100  # unseen functions, for a 99th percentile
_AT_ONCE = 2**22


def _standard_rows(model: Surrogate, data: Data) -> Float[Tensor, "functions sensors"]:
    pairs = zip(model.scaling.fields, data.fields, strict=True)
    return flattened([affine(field.to(model.device)) for affine, field in pairs]).cpu().double()


def _ranges(rows: Float[Tensor, "functions sensors"]) -> tuple[Tensor, Tensor]:
    """A sample falls short of its distribution's ends, by more the smaller it is and the thinner its tails.
    The margins allow for that, between 2% and 10% of the range."""
    ordered = rows.sort(0).values
    # A tail's length is read from its last few values, and from more of them in a large sample.
    ends, inner = ordered[[0, -1]], min(max(2, len(rows) // 32), 8, len(rows) - 1)
    width, tails = ends[1] - ends[0], (ordered[[inner, -1 - inner]] - ends).abs()
    margins = (1.5 * tails).maximum(2.5 * width / len(rows)).clamp(0.02 * width, 0.1 * width)
    return ends, margins.clamp(min=_RESOLUTION)


@dataclass
class Novelty:
    """A Mahalanobis distance along the inputs' principal components, with all that they miss as one more.

    What they miss is also judged by itself, since among so many components it would count for little.
    Both are scaled so that functions like the training ones stay below 1. Where a regression has a few
    parameters, one that passes its training range by more than a small margin makes it above 1 too.
    """

    centre: Float[Tensor, " sensors"]
    components: Float[Tensor, "components sensors"]
    spreads: Float[Tensor, " components_and_rest"]
    threshold: Float[Tensor, ""]
    ranges: Float[Tensor, "2 sensors"] | None = None
    margins: Float[Tensor, "2 sensors"] | None = None
    rest_threshold: Float[Tensor, ""] | None = None

    @classmethod
    def of(cls, model: Surrogate, data: Data) -> "Novelty":
        rows = _standard_rows(model, data[:: -(-len(data) // _FUNCTIONS)])
        # Distances are measured on functions that the components have not seen, as new ones will be.
        unseen = torch.arange(len(rows)) % _FOLDS == _FOLDS - 1
        seen, unseen_rows = rows[~unseen], rows[unseen] if unseen.any() else rows
        centre = seen.mean(0)
        _, strengths, components = torch.linalg.svd(seen - centre, full_matrices=False)
        most = _CLASSIFIER_COMPONENTS if model.classes else _COMPONENTS
        kept = min(most, max(1, len(seen) // 3), len(strengths))
        one = torch.ones((), dtype=torch.float64)
        novelty = cls(centre, components[:kept].contiguous(), one.expand(kept + 1), one)
        spreads = novelty._offsets(unseen_rows).square().mean(0).sqrt()
        spreads[:kept] = spreads[:kept].maximum(strengths[:kept] / len(seen) ** 0.5)
        novelty.spreads = spreads.clamp(min=_RESOLUTION)
        usual = novelty._distances(unseen_rows).quantile(0.99, 0)
        novelty.threshold = _MARGIN * usual[0].clamp(min=2)
        # Where the rest is only rounding, or too few functions show its size, the distance alone judges it.
        if spreads[-1] > _RESOLUTION and len(unseen_rows) >= _MIN_FOR_REST:
            novelty.rest_threshold = _MARGIN * usual[1]
        if rows.shape[1] <= MAX_PARAMETERS and not model.classes:
            novelty.ranges, novelty.margins = _ranges(_standard_rows(model, data))
            # Some sample of a function is always a new extreme, and means nothing by itself.
            sampled = [torch.full((field[0].numel(),), is_sampled_function(field)) for field in data.fields]
            novelty.margins[:, torch.cat(sampled)] = torch.inf
        return novelty

    def excursions(self, model: Surrogate, data: Data) -> Float[Tensor, "functions sensors"]:
        """How far each input is outside its range, in margins. There are no columns without ranges."""
        if self.ranges is None or self.margins is None:
            return torch.zeros(len(data), 0, dtype=torch.float64)
        rows = _standard_rows(model, data)
        return ((self.ranges[0] - rows) / self.margins[0]).maximum((rows - self.ranges[1]) / self.margins[1])

    def _offsets(
        self, rows: Float[Tensor, "functions sensors"]
    ) -> Float[Tensor, "functions components_and_rest"]:
        along = (rows - self.centre) @ self.components.T
        rest = (rows - self.centre - along @ self.components).norm(dim=1, keepdim=True)
        return torch.cat([along, rest], 1)

    def _distances(self, rows: Float[Tensor, "functions sensors"]) -> Float[Tensor, "functions 2"]:
        """In all directions, and in those that the components miss."""
        offsets = self._offsets(rows) / self.spreads
        return torch.stack([offsets.norm(dim=1), offsets[:, -1]], 1)

    def __call__(self, model: Surrogate, data: Data) -> Float[Tensor, " functions"]:
        size = max(1, _AT_ONCE // len(self.centre))
        blocks = (_standard_rows(model, data[start : start + size]) for start in range(0, len(data), size))
        whole, rest = torch.cat([self._distances(rows) for rows in blocks]).split(1, 1)
        scores = [whole / self.threshold, self.excursions(model, data)]
        if self.rest_threshold is not None:
            scores.append(rest / self.rest_threshold)
        return torch.cat(scores, 1).amax(1)
