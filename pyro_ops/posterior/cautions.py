"""Warnings that a prediction may be unreliable."""

from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.arrays import squeezed
from pyro_ops.decisions.space import user_inputs
from pyro_ops.errors import Caution
from pyro_ops.models.fno import FNO
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.posterior.calibration import Calibration, functions_needed
from pyro_ops.posterior.novelty import Novelty

# A posterior repeats its fit's warnings whenever it is used, except for these kinds.
OF_READING = frozenset({"reading"})
# Failed runs bear on questions about the whole design space, but not on the error bars of given inputs.
OF_READING_OR_SCREENING = OF_READING | {"failed-runs", "unhelpful-level"}

_MAX_NAMED = 5
_BEYOND_COORDS = 1.05  # training coordinates span ±1


def of_fit(summary: dict[str, Any]) -> Iterator[Caution]:
    """What the fit warned of, for whoever uses it later."""
    for kind, claim, detail in summary.get("cautions", ()):
        yield Caution(kind, claim, detail)


def interrupted(step: int = 0, steps: int = 0) -> Caution:
    claim = "the fit was interrupted" + f" at step {step} of {steps}" * (0 < step < steps)
    return Caution(
        "interrupted", claim, "the model is the best so far, but unfinished. Fit again, with --resume"
    )


def of_inputs(novelty: Float[Tensor, " functions"]) -> Iterator[Caution]:
    novel = int((novelty > 1).sum())
    if novel > 0.01 * len(novelty) or novelty.max() > 3:
        claim = f"{novel} of {len(novelty)} inputs are unlike the training set"
        most = max(float(novelty.max()), 1.01)  # so that it is not rounded to 1
        detail = f"their novelty is above 1, up to {most:.3g}, and calibration does not cover them"
        yield Caution("novel-inputs", claim, detail)


def of_ranges(model: Surrogate, data: Data, novelty: Novelty) -> Iterator[Caution]:
    """Each parameter that is outside its training range, by name."""
    excursions, signature = novelty.excursions(model, data), model.signature
    if novelty.ranges is None or not (excursions > 1).any():
        return
    ends = user_inputs(model, novelty.ranges.to(model.device))
    columns, values = signature.flat_inputs, signature.decode_inputs(data.fields)
    owns = excursions.split([len(column.categories) or 1 for column in columns], 1)
    worst = sorted(range(len(columns)), key=lambda place: -owns[place].max())[:_MAX_NAMED]
    for place in worst:
        own, column, (low, high) = owns[place].amax(1), columns[place], ends[:, place].tolist()
        if outside := int((own > 1).sum()):
            value = float(values[own.argmax(), place])
            detail = f"it reaches {value:.4g}, and training ran from {low:.4g} to {high:.4g}"
            detail = f"no run trained on {column.categories[int(value)]}" if column.categories else detail
            claim = f"input {column.name} is outside its training range in {outside} of {len(data)} runs"
            yield Caution("out-of-range", claim, f"{detail}, so calibration does not cover them")


def of_points(model: Surrogate, data: Data) -> Iterator[Caution]:
    assert data.coords is not None
    corners = torch.stack(data.coords.flatten(0, -2).aminmax(dim=0)).to(model.device)
    reach, periodic = model.scaling.coords(corners).abs().amax(0), getattr(model, "periodic", {})
    axes = [str(axis) for axis in range(len(reach)) if reach[axis] > _BEYOND_COORDS and axis not in periodic]
    if axes:
        claim = f"coordinates lie outside the training range in column {', '.join(axes)}"
        yield Caution("extrapolation", claim, "calibration does not cover those points")
    yield from of_extent(model, data)
    yield from model.cautions(data)


def of_extent(model: Surrogate, data: Data) -> Iterator[Caution]:
    """Warn if inputs without coordinates have another number of samples than in training.

    They are taken to span the same extent, which is wrong for a longer or a shorter record. There is no
    warning if the axis is periodic, or if all of several axes have changed, since a record grows along only
    one.
    """
    if isinstance(model, FNO) and data.assumed_extent:
        given, own, periods = data.input_grid, model.domain.shape, model.domain.periods
    elif data.implied_grid and model.signature.implied_grid and not data.input_grid:
        given, own = squeezed(data.point_shape), squeezed(model.signature.point_shape)
        periods = tuple(axis in getattr(model, "periodic", {}) for axis in range(len(own)))
    else:
        return
    changed = [period for a, b, period in zip(given, own, periods, strict=False) if a != b]
    if all(changed) or (len(changed) == len(own) > 1):
        return
    sizes = [" × ".join(map(str, shape)) for shape in (given, own)]
    claim = f"{sizes[0]} samples with no coordinates are taken to span what the {sizes[1]} of training did"
    detail = (
        "if the record is instead longer or shorter, the prediction is wrong: fit to records of its length."
        " To confirm the extent, give the samples' coords (--coords), which are i/n if training had none"
    )
    yield Caution("assumed-extent", claim, detail)


def of_band(calibration: Calibration | None, data: Data, level: float) -> Iterator[Caution]:
    functions = len(calibration.worst) if calibration else 0
    if functions < functions_needed(level):
        detail = (
            f"a level of {level:g} needs {functions_needed(level)} calibration functions,"
            f" and this model has {functions}"
        )
        yield Caution("infinite-band", "the whole-function band is infinite", detail)
    elif calibration and calibration.growth is None and data.points > calibration.points:
        claim = f"the whole-function band is guaranteed for {calibration.points:.0f} points a function"
        yield Caution("denser-grid", claim, f"these {data.points} are denser, so it may hold fewer functions")
