"""What a free run leaves unexplained, which is seldom white."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import fft
from scipy.signal import lfilter

from pyro_ops.statespace.recurrence import Outputs

FLOOR = 1e-6  # in standard units, so that a fit to exact data stays well conditioned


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
        # Each estimate of ρ² is too large by about span / count.
        span = (1 + 2 * ((covariance[1:] / variance) ** 2).sum(0)) / (1 + 2 * lags / count)
        steps = np.diff(errors, axis=0)
        pairs = (~np.isnan(steps)).sum((0, 1))
        correlation = 1 - (np.nansum(steps**2, (0, 1)) / np.maximum(pairs, 1) + FLOOR**2) / (2 * variance)
        return cls(np.sqrt(variance), np.maximum(span, 1), np.clip(correlation, 0, 1 - 1e-8) * (pairs > 0))

    @property
    def precision(self) -> Float[np.ndarray, " outputs"]:
        """Of one sample, as evidence about the weights."""
        return 1 / (self.level**2 * self.span)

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
