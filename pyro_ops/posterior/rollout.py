"""Stepping a fitted model through time, with its uncertainty.

Each member of an ensemble keeps one draw of the weights for its whole run, and is fed its own last frame.
The model's error is the same at every step, so it adds up as theirs does; feeding back the mean, or
drawing new weights at each step, would lose it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy import stats
from torch import Tensor
from torch.nn import functional
from tqdm.auto import trange

from pyro_ops.data import Batch, Data
from pyro_ops.data.columns import decode, encode
from pyro_ops.errors import Caution, few
from pyro_ops.models import FNO, Surrogate
from pyro_ops.posterior.error_model import Widths
from pyro_ops.posterior.prediction import Prediction, regression_prediction
from pyro_ops.predictors import Linearised, Moments, Predictor
from pyro_ops.predictors.sampled import slices

Members = Float[Tensor, "draws runs points channels"]
_NO_SKILL = 0.9  # of the climate's standard deviation; the ensemble's only approaches it
_BLOWN_UP = 5.0  # times the largest training value, in standard units
_MEASURED = 2**22


@dataclass(frozen=True, repr=False)
class Rollout(Prediction):
    """Each field is `(runs, steps, points…)`, without the starting frame. A band holds one frame.

    Attributes:
        horizon: the first step, counted from 1, that is predicted no better than by the training runs' mean
            and standard deviation (the climate); infinite if there is none.
        blow_up: the first step at which the ensemble left all bounds; infinite if there is none. The
            intervals are infinite from there on.
    """

    horizon: Float[np.ndarray, " runs"] = field(kw_only=True)
    blow_up: Float[np.ndarray, " runs"] = field(kw_only=True)

    def cautions(self) -> Iterator[Caution]:
        if len(runs := np.flatnonzero(np.isfinite(self.blow_up))):
            claim = f"the roll-out blows up in {len(runs)} of {len(self.blow_up)} runs ({few(runs.tolist())})"
            detail = (
                f"from step {self.blow_up.min():.0f} it is far outside the training range, and its intervals"
                " are infinite. Fit to runs that cover these states, or take fewer steps"
            )
            yield Caution("blow-up", claim, detail)


def climate(model: Surrogate, data: Data) -> dict[str, Any]:
    """What a roll-out must know of the training runs, in standard units."""
    assert data.values is not None
    frames = model.scaling.outputs(data.values[:: -(-data.values.numel() // _MEASURED)].to(model.device))
    variance = (frames - frames.nanmean(0)).square().nanmean((0, 1))
    return {"variance": variance.tolist(), "largest": float(frames.nan_to_num().abs().max())}


@torch.no_grad()
def roll_out(
    predictor: Predictor,
    starts: Data,
    steps: int,
    known: dict[str, Any],
    level: float,
    widths: Widths,
    novelty: Float[Tensor, " runs"],
    samples: int,
    seed: int,
    progress: bool,
) -> Rollout:
    """Run the ensemble for `steps`.

    `known` is the result of `climate`, and `widths` are those of one step.
    """
    model, count = predictor.model, predictor.draws
    assert starts.coords is not None
    bound, variance = _BLOWN_UP * max(known["largest"], 1.0), torch.tensor(known["variance"]).float()
    # The ensemble's standard deviation is itself an estimate.
    student = float(stats.t.ppf((1 + level) / 2, max(count - 1, 2)))
    pointwise = widths.pointwise.clamp(min=student)
    horizon, blow_up = torch.full((2, len(starts)), torch.inf, dtype=torch.float32)
    frames, lost = [], torch.zeros(count, len(starts), dtype=torch.bool)
    ensemble = _ensemble(predictor, starts.to(model.device), bound, torch.Generator().manual_seed(seed))
    for step in trange(1, steps + 1, desc="stepping", disable=not progress, delay=2, leave=False):
        members, noise = next(ensemble)
        if starts.input_grid and isinstance(model, FNO):
            members, noise = (model.interpolated(part, starts.coords) for part in (members, noise))
        members, central = members.cpu().split([count, len(members) - count])
        lost |= (members.abs() >= bound).flatten(2).any(2)
        moments = Moments(members.mean(0), members.var(0, correction=min(1, count - 1)), noise.cpu().abs())
        shares = (moments.std.square().mean(1) / variance)[:, variance > 0].mean(1).nan_to_num()
        blow_up[blow_up.isinf() & (lost.float().mean(0) > 1 - level)] = step
        horizon[horizon.isinf() & ((shares > _NO_SKILL**2) | blow_up.isfinite())] = step
        own = Widths(
            pointwise, widths.band.clamp(min=max(_band(members, moments, level), float(pointwise.max())))
        )
        if len(central):
            # The central run is the best guess while there is skill, and then the members' mean is.
            moments = moments._replace(mean=central[0].lerp(moments.mean, shares.clamp(max=1)[:, None, None]))
        drawn = members[:samples].clone() if samples else None
        frames.append(regression_prediction(model, starts, [(slice(None), moments)], own, novelty, drawn))
    arrays = {
        part.name: np.stack([getattr(frame, part.name) for frame in frames], 1)
        for part in fields(Prediction)
        if part.name not in ("novelty", "samples")
    }
    for name, side in {"lower": -1, "upper": 1, "band_lower": -1, "band_upper": 1}.items():
        arrays[name][np.arange(1, steps + 1) >= blow_up.numpy()[:, None]] = side * np.inf
    if samples:
        arrays["samples"] = np.stack([frame.samples for frame in frames], 2)  # type: ignore[misc]
    return Rollout(**arrays, novelty=novelty.numpy(), horizon=horizon.numpy(), blow_up=blow_up.numpy())


def _ensemble(
    predictor: Predictor, starts: Data, bound: float, generator: torch.Generator
) -> Iterator[tuple[Members, Tensor]]:
    """At each step, every member's frame and the variance of the noise, at the model's own points.

    Where the posterior has a mean, one more run follows the members: at that mean, and without noise.
    """
    model, (start, *fixed), signature = predictor.model, starts.fields, predictor.model.signature
    coords = model.default_coords if starts.input_grid else starts.coords
    assert coords is not None
    linearised = isinstance(predictor, Linearised)
    block, count = model.block(starts, predictor.draws), predictor.draws + linearised
    step: Any = _linearised_step if linearised else _sampled_step
    states, *each = (own.expand(count, *own.shape) for own in starts.fields)
    while True:
        batches = (
            Batch(tuple(own[:, rows] for own in (states, *each)), coords, None)
            for rows in slices(len(starts), block.functions)
        )
        frames = torch.cat([step(predictor, batch, block.draws) for batch in batches], 1)
        frames = frames.nan_to_num(bound).clamp(-bound, bound)
        noise = predictor.undrawn_variance(Batch((states[0], *fixed), coords, None), block.draws)
        yield frames, noise.expand_as(frames[0])
        kicks = noise.sqrt() * torch.randn(frames.shape, generator=generator, dtype=frames.dtype).to(
            frames.device
        )
        kicks[predictor.draws :] = 0
        noisy = model.scaling.outputs.restore(frames + kicks)
        user = decode(noisy, signature.output_columns).reshape(count, *start.shape)
        states = encode(user, signature.input_columns[0])


def _of_members(batch: Batch, members: slice) -> Batch:
    """Some members' runs as one batch of functions, from fields of shape `(members, runs, …)`."""
    return batch._replace(fields=tuple(own[members].flatten(0, 1) for own in batch.fields))


def _sampled_step(predictor: Predictor, batch: Batch, at_once: int) -> Members:
    frames: list[Members] = []
    for one in slices(predictor.draws, 1):
        member = replace(predictor, latents={name: value[one] for name, value in predictor.latents.items()})
        frames += member.outputs(_of_members(batch, one), 1)
    if not predictor.adjustment:
        return torch.cat(frames)
    # The error model widens each draw's departure from the others, which is taken at their mean frame.
    middle = batch._replace(fields=tuple(own.mean(0) for own in batch.fields))
    drawn = torch.cat(list(predictor.outputs(middle, at_once)))
    return torch.cat(frames) + (predictor.adjustment.widening.to(drawn) - 1) * (drawn - drawn.mean(0))


def _linearised_step(predictor: Linearised, batch: Batch, at_once: int) -> Members:
    """The fitted network at each member's frame, plus its draw's change at the central run's, which is last.

    To first order that is the change at its own frame. But there, a draw would act on the small errors that
    it has just made, in directions where no data constrain it, and amplify them until the member blew up.
    """
    model, count = predictor.model, predictor.draws + 1
    assert model.anchor is not None
    with_centre = replace(predictor, deviations=functional.pad(predictor.deviations, (0, 0, 0, 1)))
    central = torch.cat(list(with_centre.widened(_of_members(batch, slice(-1, None)), at_once)))
    encoded = (model.encode(_of_members(batch, some)) for some in slices(count, at_once))
    own = torch.cat([model.nonlinear_output(model.by_site(model.anchor[None]), part)[0] for part in encoded])
    own = own.unflatten(0, (count, -1))
    return central + (own - own[-1]) * model.scaling.varies


def _band(members: Members, moments: Moments, level: float) -> float:
    """The half-width that holds a whole frame of most members, each judged by the others' statistics."""
    count = len(members)
    if count < 3:
        return 0.0
    squares = (members - moments.mean).square() * count / (count - 1)
    others = ((count - 1) * moments.epistemic_variance - squares).clamp(min=0) / (count - 2)
    scores = (squares / (others + moments.aleatoric_variance)).nan_to_num(0)
    return float(scores.flatten(2).amax(2).sqrt().quantile(level))
