"""The posterior of several levels of fidelity: the best level's, which holds the cheaper ones'."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from pyro_ops.data import Batch, Data
from pyro_ops.data.fidelity import level_name, levels_of, on_own_mesh, rows_at
from pyro_ops.decisions.costs import Offer, best_value, checked_costs
from pyro_ops.decisions.goal import Goal
from pyro_ops.decisions.space import fingerprints
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError, few
from pyro_ops.guides import Guide
from pyro_ops.guides.exact import Exact
from pyro_ops.models import Surrogate
from pyro_ops.models.expansion import OnOneMesh
from pyro_ops.models.fidelity import Level, MultiFidelity
from pyro_ops.posterior import storage
from pyro_ops.posterior.posterior import Posterior, as_section, from_section, posterior_class


def _level(posterior: Posterior) -> Level:
    model, guide = posterior.model, posterior.predictors.guide
    if not (isinstance(model, OnOneMesh) and isinstance(guide, Exact)):
        raise TypeError("a cheaper level is of the wrong kind")
    return Level(model, guide)


def attach(model: MultiFidelity, below: Mapping[str, Posterior]) -> None:
    model.below = (_level(below[model.informants[0]]), _level(below[model.levels[0]]))


class MultiFidelityPosterior(Posterior):
    """It answers for the best level, but `predict` and `evaluate` follow a run's own if the data gives it."""

    cheaper: Posterior  # of the next level down

    @property
    def model(self) -> MultiFidelity:
        return cast(MultiFidelity, self.predictors.model)

    def at_level(self, level: str | float) -> Posterior:
        """The posterior of one level, which knows nothing of the better ones."""
        if (name := level_name(level)) not in self.model.levels:
            raise InputError(f"there is no level {name}; the levels are {few(self.model.levels, 10)}")
        if name == self.model.level:
            return self
        return (
            self.cheaper.at_level(name) if isinstance(self.cheaper, MultiFidelityPosterior) else self.cheaper
        )

    def _by_level(self, data: Data) -> Iterator[tuple[str, Tensor, Data]]:
        """Each level that placed data has, with its rows and its runs."""
        for level in self.model.levels_in(data):
            rows = torch.arange(len(data)) if levels_of(data) is None else rows_at(data, level)
            yield level, rows, on_own_mesh(data[rows].replace(rows=None))

    @plain_torch()
    def predict(self, inputs: Any, coords: Any = None, **options: Any) -> Any:
        """Without `coords`, every level is predicted at the best one's points."""
        data = self.model.placed(self._asked(inputs, coords))
        if self.model.levels_in(data) in ([], [self.model.level]):
            return super().predict(data, **options)
        parts = [
            (rows, own, self.at_level(level).predict(own, **options))
            for level, rows, own in self._by_level(data)
        ]
        names = [name for name, array in vars(parts[0][2]).items() if array is not None]
        return replace(
            parts[0][2], **{name: _merged(name, parts, data, options.get("reduce")) for name in names}
        )

    def mean(self, inputs: Any, coords: Any = None) -> Any:
        model = self.model
        bare = isinstance(inputs, Tensor) and inputs.shape[1:].numel() == len(model.signature.flat_inputs)
        if not bare and model.levels_in(model.placed(self._asked(inputs, coords))) != [model.level]:
            raise InputError("mean is of the best level; for another, use predict, or at_level(LEVEL).mean")
        return super().mean(inputs, coords)

    @plain_torch()
    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        """The scores of the best level in `data`, which "fidelity" names. "fidelities" holds each level's."""
        data, each = self.model.placed(data), {}
        if (shifted := options.get("shifted")) is not None:
            options["shifted"] = self.model.placed(shifted)
        for level, _, own in self._by_level(data):
            each[level] = Posterior.evaluate(self.at_level(level), own, **options)
        if not each:
            return super().evaluate(data, **options)
        return each[level] | {"fidelity": level, "fidelities": each}

    @plain_torch()
    def suggest(self, count: int, candidates: Any = None, *, costs: Any = None, **options: Any) -> Any:
        """The designs are chosen for the best level. With `costs`, each is then given the level that teaches
        the most about it for the cost."""
        model = self.model
        costs = None if costs is None else checked_costs(costs, model.levels)
        frame, levels = super().suggest(count, candidates, **options), [model.level] * count
        if costs:
            offered = [level for level in (model.level, *model.informants) if level in costs]
            fields, channels = self._fields_of(frame), self._channels_of(options)
            offers = [self._offer(level, costs[level], fields, channels) for level in offered]
            levels = [offered[taken] for taken in best_value(offers)]
            made = ", ".join(f"{runs} at {level}" for level, runs in Counter(levels).items())
            frame.attrs["notes"].append(
                f"Chose {made}, which cost {sum(map(costs.__getitem__, levels)):g} in all."
            )
            if unused := sorted(costs.keys() - offered):
                frame.attrs["notes"].append(
                    f"Runs at {few(unused)} do not inform {model.level}, so none is chosen."
                )
        frame[model.column] = list(map(_as_given, levels))
        return frame

    def best(self, candidates: Any = None, **options: Any) -> dict[str, Any]:
        answer = super().best(candidates, **options)
        for design in filter(None, (answer["predicted"], answer["simulated"])):
            design["inputs"][self.model.column] = _as_given(self.model.level)
        return answer

    def _fields_of(self, frame: Any) -> tuple[Tensor, ...]:
        signature = self.model.signature
        table = [
            frame[column.name].map(column.categories.index if column.categories else float).tolist()
            for column in signature.flat_inputs
        ]
        table_on_device = torch.tensor(table, dtype=torch.float64, device=self.model.device)
        return signature.encode_inputs(table_on_device.T)

    def _channels_of(self, options: dict[str, Any]) -> list[int]:
        """Those that the goal names, or else all."""
        signature, objective = self.model.signature, [options.get(name) for name in ("minimise", "maximise")]
        if not any(objective):
            return list(range(signature.channels))
        goal = Goal.of(
            signature, objective[0], objective[1], options.get("limits", ()), options.get("reduce")
        )
        return sorted({own.place for own in goal.quantities if own.reduction}) or [0]

    @torch.no_grad()
    def _offer(self, level: str, cost: float, fields: tuple[Tensor, ...], channels: list[int]) -> Offer:
        """A level's directions begin with its informant's, so filling them out with zeros lines them up."""
        posterior, nodes = self.at_level(level), self.model.default_coords
        (model, guide), space = _level(posterior), posterior.domain.space
        assert nodes is not None and space is not None
        batch = Batch(fields, nodes[self.model.probes], None)
        directions = model.expansion(model.conditioned(guide.mixture()), model.encode(batch)).directions
        length = self.model.network_priors().popitem()[1].event_shape[1]
        directions = nn.functional.pad(directions.permute(2, 0, 1), (0, length - directions.shape[1]))
        _, variance, noise = (part.mean(1) for part in posterior.predictor().moments(batch, 16))
        is_new = ~space.holds(fingerprints(model, fields))
        return Offer(
            cost, directions[:, channels].cpu(), (noise / (variance + 1e-30))[:, channels].cpu(), is_new
        )

    def to(self, device: str | torch.device) -> Posterior:
        self.cheaper.to(device)
        return super().to(device)

    def sections(self) -> storage.Sections:
        """The next level down is stored whole, as a model file within this one."""
        return super().sections() | {"cheaper": {"file": as_section(self.cheaper)}}

    @classmethod
    def from_sections(
        cls, model: Surrogate, guide: Guide, sections: storage.Sections, summary: dict[str, Any]
    ) -> Posterior:
        posterior = super().from_sections(model, guide, sections, summary)
        assert isinstance(posterior, cls)
        posterior.cheaper = from_section(sections["cheaper"]["file"])
        attach(posterior.model, {level: posterior.at_level(level) for level in posterior.model.levels[:-1]})
        return posterior


def _as_given(level: str) -> str | float:
    """A level that is a number, as one."""
    kinds: tuple[Callable[[str], float], ...] = (int, float)
    for kind in kinds:
        try:
            return kind(level)
        except ValueError:
            continue
    return level


def _merged(name: str, parts: list[tuple[Tensor, Data, Any]], data: Data, reduced: str | None) -> np.ndarray:
    """One array of each level's prediction, in the layout of all the data."""
    axis = int(name == "samples")
    arrays = [getattr(prediction, name) for *_, prediction in parts]
    order = torch.cat([rows for rows, *_ in parts]).argsort().numpy()
    if name == "novelty" or reduced:
        return np.concatenate(arrays, axis).take(order, axis)
    filled = []
    for array, (_, own, _) in zip(arrays, parts, strict=True):
        values = torch.from_numpy(array).reshape(*array.shape[: axis + 1], own.points, -1)
        filled.append(nn.functional.pad(values, (0, 0, 0, data.points - own.points), value=torch.nan))
    return data.unflatten(torch.cat(filled, axis).index_select(axis, torch.from_numpy(order))).numpy()


@posterior_class.register
def _of_levels(model: MultiFidelity) -> type[Posterior]:
    return MultiFidelityPosterior
