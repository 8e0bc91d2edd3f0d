"""The reasons to doubt a state-space model's run through some records."""

import math
from collections.abc import Iterator

import numpy as np

from pyro_ops.data.histories import Records
from pyro_ops.errors import Caution
from pyro_ops.models import StateSpace
from pyro_ops.statespace.free_run import Moments
from pyro_ops.statespace.noise import Noise

_FIRST_SAMPLES, _NOT_AT_REST = 5, 5.0  # the second in standard deviations
_FAR_BEYOND = 1.2  # a novelty at which even one sample is worth a warning, since it may be the peak


def doubts_of_run(
    model: StateSpace, noise: Noise, data: Records, moments: Moments, warm_up: int
) -> Iterator[Caution]:
    inside, step = ~data.padding.T.cpu().numpy(), float(model.time_step)
    if (data.step is None) != math.isnan(step):
        has = "the model was fitted without times" if data.step else "these records have no times"
        rate = "the same rate as in training" if data.step else f"the model's step of {step:.6g}"
        yield Caution("assumed-rate", has, f"they are taken to be sampled at {rate}")
    if (blown := np.isnan(moments.mean[..., 0]) & inside).any():
        record, sample = np.argwhere(blown.T)[0]
        claim = f"the run blew up in {blown.any(0).sum()} of {len(data)} records"
        detail = (
            f"first in record {record} at sample {sample}, and is NaN from there on. Train on such inputs"
        )
        yield Caution("blow-up", claim, detail)
    novelty = np.where(inside & ~blown, moments.novelty, 0)
    if (novelty > 1).sum() > 0.01 * inside.sum() or novelty.max() > _FAR_BEYOND:
        record, sample = np.argwhere(novelty.T > 1)[0]
        claim = f"{(novelty > 1).sum():,} of {inside.sum():,} samples are beyond what training reached"
        detail = f"from sample {sample} of record {record}, with novelty up to {max(novelty.max(), 1.01):.3g}"
        yield Caution("novel-inputs", claim, f"{detail}, and calibration does not cover them")
    if not warm_up and data.values is not None:
        first = slice(_FIRST_SAMPLES)
        errors = model.standard(data.during(first)).outputs - moments.mean[first]
        variance = moments.from_weights[first] + moments.from_start[first] + noise.level**2
        if (moving := (np.abs(errors) > _NOT_AT_REST * np.sqrt(variance)).any((0, 2))).any():
            claim = f"the outputs of {moving.sum()} of {len(data)} records do not start at rest"
            yield Caution("not-at-rest", claim, "the prediction does; pass --warm-up N to set the state")
