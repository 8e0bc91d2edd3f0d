"""Setting whole functions aside: some to stop training, others to calibrate."""

from numbers import Real
from typing import NamedTuple

import torch

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.posterior.calibration import functions_needed

_DEFAULT_FRACTION = 0.24
_CALIBRATION_SHARE = 2 / 3
_FEWEST_TO_SPLIT = 10
_FOR_A_BAND = functions_needed(0.95)


class Split(NamedTuple):
    train: Data
    validation: Data | None
    calibration: Data | None


def hold_out(data: Data, validation: float | Data | None, calibrate: bool, most: int, seed: int) -> Split:
    """`validation` is all that is held out, as a fraction of `data` or as separate functions."""
    generator = torch.Generator().manual_seed(seed)
    if isinstance(validation, Data):
        train, held = data, validation[torch.randperm(len(validation), generator=generator)]
    else:
        if validation is None:
            count = round(
                min(_DEFAULT_FRACTION * len(data), 3 * most) * (1 if calibrate else 1 - _CALIBRATION_SHARE)
            )
            count = count if len(data) >= _FEWEST_TO_SPLIT else 0
        elif isinstance(validation, Real) and 0 <= validation < 1:
            count = min(max(round(validation * len(data)), validation > 0), len(data) - 1)
        else:
            raise InputError(f"validation must be a fraction from 0 up to 1, or data, not {validation!r}")
        if not count:
            return Split(data, None, None)
        order = torch.randperm(len(data), generator=generator)
        if data.labels is not None:
            # A model built on the training functions counts its classes from the highest label.
            order = order[(order == data.labels.argmax().cpu()).int().argsort(stable=True)]
        train, held = data[order[count:].sort().values], data[order[:count]]
    calibrating = int(_CALIBRATION_SHARE * len(held)) if calibrate else 0
    if calibrate and len(held) > _FOR_A_BAND + 2:
        calibrating = max(calibrating, _FOR_A_BAND)
    return Split(train, held[calibrating:], held[:calibrating] if calibrating else None)
