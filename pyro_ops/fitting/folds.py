"""Which runs of a design study are left out together, and what leaving them out cannot test."""

from collections.abc import Iterator
from itertools import chain, zip_longest

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyro_ops.data import Data, Signature
from pyro_ops.errors import Caution, few
from pyro_ops.fitting.holdout import MIN_TO_SPLIT
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.kernels import DesignMatrix
from pyro_ops.networks.levels import factors, never_varied_together, rounded

Fold = Int[Tensor, " fold"]
FOLDS = 5
DESIGN_CAUTIONS = ("two-levels", "few-settings", "one-at-a-time", "crowded-runs")
_CROWDED = 3.0  # the distance from a typical point to its nearest run, over that from a run to the next
_POINTS = 256
_SUGGEST = "Add runs from pyro-ops suggest"


class Design:
    """What the distinct runs' parameters can show. `data` has those runs in the user's units."""

    def __init__(self, runs: DesignMatrix, data: Data) -> None:
        self.runs = runs = runs.cpu()
        columns = [own for own in Signature.of(data).flat_inputs for _ in range(len(own.categories) or 1)]
        self.names = [column.name for column in columns]
        self.numeric = torch.tensor([not column.categories for column in columns])
        shared, values = factors(runs), flattened(data.fields).cpu()
        if sum(len(factor.inputs) for factor in shared) < int((runs != runs[0]).any(0).sum()):
            # Beside inputs that vary freely, 0 and 1 are a switch. On a grid they may be coded levels.
            self.numeric &= ~((values == 0) | (values == 1)).all(0)
        self.factors = [factor for factor in shared if self.numeric[factor.inputs].any()]
        self.levels_to_hold_out = self._inner_levels() if self._on_lines() else []
        self.cautions = [*self._two_levels(), *self._few_settings(), *self._one_at_a_time(), *self._crowded()]

    @property
    def scattered(self) -> bool:
        """Whether a run that is left out is much like a new one, so that its error says what to expect."""
        return not (self.factors or self.cautions)

    def folds(self) -> list[Fold]:
        """Each is a whole level of a grid, if there is one, and its share of the runs that are in none.

        The runs are sorted, so that share spans the first parameter. They are the same for every seed.
        """
        count, generator = len(self.runs), torch.Generator().manual_seed(0)
        fold = torch.rand(-(-count // FOLDS), FOLDS, generator=generator).argsort(1).flatten()[:count]
        for number, level in reversed([*enumerate(self.levels_to_hold_out)]):
            fold[level] = number
        return [(fold == number).nonzero()[:, 0] for number in fold.unique()]

    def hidden_with(self, fold: Fold) -> Fold:
        """The fold, and the rest of its level, which an earlier fold tests."""
        for level in self.levels_to_hold_out:
            if level[fold].any():
                return torch.cat([fold, level.nonzero()[:, 0]]).unique()
        return fold

    def _on_lines(self) -> bool:
        """Whether most runs differ from some other in one input alone, as on a grid or in a sweep."""
        values, paired = rounded(self.runs), torch.zeros(len(self.runs), dtype=torch.bool)
        for place in self.numeric.nonzero()[:, 0]:
            _, line, counts = values.index_fill(1, place, 0).unique(
                dim=0, return_inverse=True, return_counts=True
            )
            paired |= counts[line] > 1
        return bool(paired.double().mean() > 0.5)

    def _inner_levels(self) -> list[Bool[Tensor, " runs"]]:
        """The factors take turns, the coarsest first. An end is no gap between levels, and the base of a
        one-at-a-time design is nearly all of it, so neither is held out."""
        each, generator = [], torch.Generator().manual_seed(0)
        for inputs, levels, of_each in sorted(self.factors, key=lambda factor: len(factor.levels)):
            end = int(len(inputs) == 1 or len(levels) == 2)
            inner = end + torch.randperm(len(levels) - 2 * end, generator=generator)
            each.append([own for own in of_each == inner[:, None] if 1 < own.sum() <= len(own) / 2])
        return [level for level in chain(*zip_longest(*each)) if level is not None][:FOLDS]

    def _two_levels(self) -> Iterator[Caution]:
        # A single run at the centre shows that something is curved, but not what.
        coarse = [
            place
            for inputs, levels, of_each in self.factors
            if len(levels) == 2 or (len(levels) == 3 and (of_each == 1).sum() == 1)
            for place in inputs
            if self.numeric[place]
        ]
        if coarse:
            claim = f"two levels cannot show curvature in {few(self.names[place] for place in coarse)}"
            detail = (
                f"between the levels, the intervals rest on the prior. {_SUGGEST}; or, for an input that has"
                " no values in between, write its two values as words"
            )
            yield Caution("two-levels", claim, detail)

    def _few_settings(self) -> Iterator[Caution]:
        for inputs, levels, _ in self.factors:
            if self.numeric[inputs].sum() > 1 and 2 < len(levels) < MIN_TO_SPLIT:
                named = few(self.names[place] for place in inputs)
                claim = f"{named} only change together, and have {len(levels)} settings"
                detail = f"that is too few to test the fit on at other settings. {_SUGGEST}"
                yield Caution("few-settings", claim, detail)

    def _one_at_a_time(self) -> Iterator[Caution]:
        pairs = (never_varied_together(self.runs)[1] & self.numeric.outer(self.numeric)).nonzero().tolist()
        if pairs:
            named = few((f"{self.names[one]} with {self.names[other]}" for one, other in pairs), 3)
            claim = f"no run varies {named}, so the design cannot show how they interact"
            yield Caution(
                "one-at-a-time", claim, f"where both change, the intervals rest on the prior. {_SUGGEST}"
            )

    def _crowded(self) -> Iterator[Caution]:
        if self.levels_to_hold_out or len(self.runs) < 3 or not self.numeric.any():
            return
        runs = self.runs[:, self.numeric].unique(dim=0)
        apart = torch.cdist(runs, runs).fill_diagonal_(torch.inf).amin(1).median()
        if (ratio := float(torch.cdist(_within_ranges(runs), runs).amin(1).median() / apart)) > _CROWDED:
            claim = "the runs are crowded into a small part of the inputs' ranges"
            detail = (
                f"a typical point lies {ratio:,.0f} times as far from them as they do from each other, so the"
                f" cross-validated scores hold only near them. {_SUGGEST}, or --log inputs that span decades"
            )
            yield Caution("crowded-runs", claim, detail)


def _within_ranges(runs: DesignMatrix) -> Float[Tensor, "points parameters"]:
    """Even points, moved onto any plane that holds all the runs, as fractions that sum to one do."""
    points = torch.quasirandom.SobolEngine(runs.shape[1], True, 0).draw(_POINTS).to(runs) * 2 - 1
    centred = runs - runs.mean(0)
    return runs.mean(0) + (points - runs.mean(0)) @ (torch.linalg.pinv(centred, rtol=0.01) @ centred)
