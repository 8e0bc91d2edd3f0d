"""What a fit holds out of its records, and how an estimate's free run scores there."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float, Int

from pyro_ops.statespace.marquardt import Estimate
from pyro_ops.statespace.noise import Noise, autocovariance
from pyro_ops.statespace.recurrence import Outputs
from pyro_ops.statespace.starts import likeliest_states
from pyro_ops.statespace.windows import Windows

FEW_INDEPENDENT = 50  # samples. So few can neither size a model nor its error bars
_BLOCKS, _USUAL_BLOCK = (3, 8), 256
_REPEATING, _SHORTEST_PERIOD = 0.95, 128  # the first is a correlation
_KEPT_RUNS = 4
_DRIFT_LAG = 16  # samples, over which a change is larger than a sensor's noise


def warm_up_for(outputs: Outputs) -> int:
    """How many samples set the state of a held-out run."""
    lengths = len(outputs) - (~np.isnan(outputs)).any(-1)[::-1].argmax(0)
    return int(min(50, np.median(lengths) // 4))


@dataclass
class HeldOut:
    """Whole records to run freely, and the outputs on which they are scored."""

    records: Windows  # with the outputs that may set the state
    scored: Outputs
    blocks: Int[np.ndarray, "times records"]  # which block or record each sample is in, or −1
    drifts: Bool[np.ndarray, " #outputs"] | bool = False  # whether an output's errors add up
    _kept: dict[bytes, Outputs] = field(default_factory=dict)  # since a run through a whole record is slow

    def errors(self, estimate: Estimate) -> Outputs:
        key = estimate.network.weights.tobytes() + estimate.states.tobytes()
        errors = self._kept.pop(key) if key in self._kept else self._run(estimate) - self.scored
        self._kept = dict([*self._kept.items(), (key, errors)][-_KEPT_RUNS:])
        return errors

    def _run(self, estimate: Estimate) -> Outputs:
        network, (inputs, outputs, *_) = estimate.network, self.records
        states = np.zeros((inputs.shape[1], network.order))
        if not estimate.from_origin:
            first = warm_up_for(outputs)
            states = likeliest_states(
                network, estimate.state_prior, estimate.noise, inputs[:first], outputs[:first]
            )
        return network.run(inputs, states).bounded_outputs

    def by_block(self, estimate: Estimate) -> Float[np.ndarray, "blocks outputs"]:
        """The sum of squared errors."""
        held = self.blocks >= 0
        squares = np.nan_to_num(self.errors(estimate)[held] ** 2)
        return np.stack([np.bincount(self.blocks[held], own) for own in squares.T], -1)

    def rmse(self, estimate: Estimate) -> Float[np.ndarray, " outputs"]:
        return _root_mean_square(self.errors(estimate), estimate.is_bounded)

    def _news(self, estimate: Estimate) -> Outputs:
        """The errors; or their changes for an output that drifts."""
        errors = self.errors(estimate)
        if not np.any(self.drifts):
            return errors
        earlier = np.concatenate([np.full_like(errors[:_DRIFT_LAG], np.nan), errors[:-_DRIFT_LAG]])
        news = np.where(self.drifts, errors - earlier, errors)
        return np.where(np.isnan(news).all((0, 1)) | (np.abs(errors) > 1e3), errors, news)

    def score(self, estimate: Estimate) -> float:
        """The geometric mean over the outputs, so that a noisy one does not hide the others.

        For an output that drifts it is also over the errors and their changes, since the first is half luck.
        """
        sizes = [self.rmse(estimate), _root_mean_square(self._news(estimate), estimate.is_bounded)]
        return float(np.exp(np.log(np.add(sizes, 1e-6)).mean()))

    def independent(self, estimate: Estimate) -> float:
        """How many independent samples the score is worth."""
        news = self._news(estimate)
        return float(((~np.isnan(news)).sum((0, 1)) / Noise.of(news).span).mean().clip(min=1))


def _root_mean_square(errors: Outputs, bounded: bool) -> Float[np.ndarray, " outputs"]:
    squares = np.nansum(errors**2, (0, 1)) / np.maximum((~np.isnan(errors)).sum((0, 1)), 1)
    return np.where(bounded, np.sqrt(squares), np.inf)


def period_of(inputs: Float[np.ndarray, "times inputs"]) -> int:
    """After how many samples the inputs repeat, as a multisine or a machine's cycle does; or their length."""
    centred, lags = inputs - inputs.mean(0), len(inputs) * 5 // 8
    covariance = autocovariance(centred[:, None], lags).sum(1) / (1 - np.arange(lags) / len(inputs))
    apart = np.maximum.accumulate(covariance < covariance[0] / 2) & (np.arange(lags) >= _SHORTEST_PERIOD)
    if not (again := np.flatnonzero(apart & (covariance > _REPEATING * covariance[0]))).size:
        return len(inputs)
    return int(again[0] + covariance[again[0] : again[0] * 5 // 4].argmax())


def blocks_of_time(records: Windows, share: float) -> Int[np.ndarray, "times records"]:
    """The last `share` of each of a few equal stretches of every record. The run goes on through them.

    If the inputs repeat, the stretches divide one period, so that no block has a copy in training.
    """
    seen = np.asarray(records.seen.any(-1))
    blocks, total = np.full(seen.shape, -1), seen.sum()
    for record, own in enumerate(seen.T):
        if not (times := np.flatnonzero(own)).size:
            continue
        period = period_of(records.inputs[: times[-1] + 1, record])
        phases, places = np.unique(times % period, return_inverse=True)
        wanted = np.clip(share * total * len(phases) / len(times) // _USUAL_BLOCK, *_BLOCKS)
        stretch, part = np.divmod(places * np.ceil(wanted * len(times) / total) / len(phases), 1)
        held = part >= 1 - share
        blocks[times[held], record] = blocks.max() + 1 + stretch[held]
    return blocks
