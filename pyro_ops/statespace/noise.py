"""What a free run leaves unexplained, which is seldom white."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import fft
from scipy.signal import lfilter

from pyro_ops.statespace.recurrence import Outputs

FLOOR = 1e-6  # in standard units, so that a fit to exact data stays well conditioned
_MOST_KEPT = 0.999  # of the last error, so that a window's level still counts for a little


def autocovariance(errors: Outputs, lags: int) -> Float[np.ndarray, "lags outputs"]:
    """About zero. NaN is a gap."""
    size = fft.next_fast_len(len(errors) + lags, real=True)
    power = (np.abs(fft.rfft(np.nan_to_num(errors), size, axis=0)) ** 2).sum(1)
    return fft.irfft(power, size, axis=0)[:lags] / np.maximum((~np.isnan(errors)).sum((0, 1)), 1)


class Noise(NamedTuple):
    level: Float[np.ndarray, " outputs"]  # its standard deviation
    span: Float[np.ndarray, " outputs"]  # how many samples are worth one independent sample
    correlation: Float[np.ndarray, " outputs"]  # between neighbouring samples

    @classmethod
    def of(cls, errors: Outputs) -> "Noise":
        """The span is Σρ² over all lags. That is the factor by which noise with autocorrelation ρ raises the
        variance of a weight whose effect on the outputs has the same spectrum."""
        lags, count = max(2, len(errors) // 4), np.maximum((~np.isnan(errors)).sum((0, 1)), 1)
        covariance = autocovariance(errors, lags)
        variance = covariance[0] + FLOOR**2
        # Each estimate of ρ² is too large by about span / count, times the share of samples that have a pair.
        paired = autocovariance(0 * errors + 1, lags).sum(0)
        span = (1 + 2 * ((covariance[1:] / variance) ** 2).sum(0)) / (1 + 2 * paired / count)
        steps = np.diff(errors, axis=0)
        pairs = (~np.isnan(steps)).sum((0, 1))
        correlation = 1 - (np.nansum(steps**2, (0, 1)) / np.maximum(pairs, 1) + FLOOR**2) / (2 * variance)
        return cls(np.sqrt(variance), np.maximum(span, 1), np.clip(correlation, 0, 1 - 1e-8) * (pairs > 0))

    @property
    def kept(self) -> Float[np.ndarray, " outputs"]:
        """The share of an error that the likelihood expects the next one to keep."""
        return np.minimum(self.correlation, _MOST_KEPT)

    def drawn(
        self, shape: tuple[int, ...], random: np.random.Generator, before: np.ndarray | None = None
    ) -> Float[np.ndarray, "times records outputs draws"]:
        """As a first-order autoregression, which goes on from the values `before` it, if there are any."""
        level, result = self.level[:, None], random.normal(size=shape)
        before = level * random.normal(size=shape[1:]) if before is None else before
        for channel, kept in enumerate(self.correlation):
            news, gain = result[:, :, channel], level[channel] * np.sqrt(1 - kept**2)
            news[...] = lfilter(gain, [1, -kept], news, 0, kept * before[None, :, channel])[0]
        return result

    def whitened(
        self, values: Float[np.ndarray, "times records outputs columns"], seen: Bool[np.ndarray, "..."]
    ) -> Float[np.ndarray, "times records outputs columns"]:
        """As for a first-order autoregression, across any gaps. What was not `seen` becomes zero."""
        times = np.arange(len(seen))[:, None, None]
        latest = np.maximum.accumulate(np.where(seen, times, -1), 0)
        previous = np.concatenate([np.full_like(latest[:1], -1), latest[:-1]])
        kept = np.where(previous < 0, 0, self.correlation ** (times - previous))[..., None]
        values = np.where(seen[..., None], values, 0)
        news = values - kept * np.take_along_axis(values, np.maximum(previous, 0)[..., None], 0)
        return news * (seen[..., None] / (self.level[:, None] * np.sqrt(1 - kept**2)))


class Weighting(NamedTuple):
    """The likelihood: `now` times each error, less `before` times the one before it, is standard normal."""

    now: Outputs  # zero where nothing was observed
    before: Outputs
    level: Float[np.ndarray, " outputs"]  # as for a `Noise`, but of what is new in each error
    span: Float[np.ndarray, " outputs"]

    @classmethod
    def of(
        cls,
        errors: Outputs,
        share: Float[np.ndarray, " outputs"],
        least_noise: Float[np.ndarray, " #outputs"] | float,
    ) -> "Weighting":
        """Each error keeps a `share` of the last, and only the rest is evidence. So a disturbance that lasts
        is counted once, where it arises.

        A fit whitens its own errors, and would take that for more evidence. So their `size`
        is taken to be `least_noise` at least.
        """
        seen, kept = ~np.isnan(errors), np.zeros(errors.shape)
        kept[1:] = (seen[1:] & seen[:-1]) * share
        now = seen / np.sqrt(1 - kept**2)
        unscaled = cls(now, kept * now, np.ones(1), np.ones(1))
        noise = Noise.of(np.where(seen, unscaled.whitened(np.nan_to_num(errors)), np.nan))
        span = np.maximum(noise.span, (least_noise / noise.level) ** 2)
        now /= noise.level * np.sqrt(span)
        return cls(now, kept * now, noise.level, span)

    @property
    def size(self) -> Float[np.ndarray, " outputs"]:
        """The standard deviation of white noise that would hide as much."""
        return self.level * np.sqrt(self.span)

    def whitened(self, errors: Outputs) -> Outputs:
        result = self.now * errors
        result[1:] -= self.before[1:] * errors[:-1]
        return result

    def whitened_jacobians(
        self, stretches: Iterable[tuple[slice, Float[np.ndarray, "times records outputs columns"]]]
    ) -> Iterator[Float[np.ndarray, "times records outputs columns"]]:
        """Of consecutive stretches of time."""
        last = 0.0
        for times, jacobian in stretches:
            result, before = self.now[times, ..., None] * jacobian, self.before[times, ..., None]
            result[0] -= before[0] * last
            result[1:] -= before[1:] * jacobian[:-1]
            last = jacobian[-1]
            yield result

    def gradient(self, errors: Outputs) -> Outputs:
        """Of half the sum of the whitened errors' squares."""
        news = self.whitened(errors)
        result = self.now * news
        result[:-1] -= (self.before * news)[1:]
        return result

    def within_leaps(
        self, mixtures: Float[np.ndarray, "times #records sums outputs"], steps: int
    ) -> Float[np.ndarray, "times records sums outputs"]:
        """Mixtures of whitened errors, as mixtures of the errors. Each leap's first error stands in for
        the one before it, which belongs to another leap."""
        inside = self.before * (np.arange(len(mixtures)) % steps > 0)[:, None, None]
        result = (self.now - self.before + inside)[:, :, None] * mixtures
        result[:-1] -= inside[1:, :, None] * mixtures[1:]
        return result
