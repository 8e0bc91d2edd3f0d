"""Scores for predictions. docs/error-bars.md defines them."""

import math
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

Points = Float[Tensor, "functions points channels"]
Width = Tensor | float
ECE_BINS = 10
MAX_RHAT, MIN_ESS, MAX_DIVERGING = 1.05, 100, 0.01
_FEW_POINTS = 32  # which could as well be unlike results, so that the worst of them is scored too
_EXACT = 1e-10  # a relative squared error that is only rounding


class _Variation:
    """The truth's sum of squares about its mean. Sums are about a first mean, to survive a large offset."""

    def __init__(self) -> None:
        self.origin: Tensor | None = None
        self.count = self.sum = self.squares = torch.zeros(())

    def add(self, truth: Points) -> None:
        self.origin = truth.nanmean((0, 1)).nan_to_num() if self.origin is None else self.origin
        centred = truth - self.origin
        self.count, self.sum = self.count + (~truth.isnan()).sum(0), self.sum + centred.nansum(0)
        self.squares = self.squares + centred.square().nansum((0, 1))

    def total(self, at_each_point: bool) -> Float[Tensor, " channels"]:
        sums, counts = (part if at_each_point else part.sum(0, True) for part in (self.sum, self.count))
        variation = self.squares - (sums.square() / counts).nansum(0)
        return torch.where(variation > 1e-12 * self.squares, variation, torch.nan)


class RegressionScores:
    """Gathers sums for each function and channel, so that predictions need never be held all at once."""

    def __init__(self, logged: Bool[Tensor, " channels"] | None = None) -> None:
        """`add` is given the logarithms of the `logged` channels, and scores their lognormal predictions."""
        self._logged = logged if logged is not None and logged.any() else None
        self._blocks: list[dict[str, Float[Tensor, "functions channels"]]] = []
        self._variation = _Variation()
        self._few_points: list[tuple[Points, Points]] = []  # the truth and the error

    def add(
        self, truth: Points, mean: Points, std: Points, width: Width, gaussian_width: Width, band: Width
    ) -> None:
        """Where `truth` or `mean` is NaN, nothing is scored. The widths are in standard deviations."""
        truth = truth.double().masked_fill(mean.isnan(), torch.nan)
        error = truth - mean
        z = (error / std).abs()
        crps = std * (
            z * torch.erf(z / 2**0.5) + (2 / math.pi) ** 0.5 * (-z.square() / 2).exp() - math.pi**-0.5
        )
        nll = z.square() / 2 + std.log() + math.log(2 * math.pi) / 2
        if self._logged is not None:
            logged, cdf, signed = self._logged.to(truth.device), torch.special.ndtr, error / std
            tail = 2 * (mean + std.square() / 2).exp() * (cdf(signed - std) - cdf(-std / 2**0.5))
            crps = torch.where(logged, truth.exp() * (2 * cdf(signed) - 1) - tail, crps)
            nll, error = nll + truth * logged, torch.where(logged, truth.exp() - mean.exp(), error)
            truth = torch.where(logged, truth.exp(), truth)
        self._variation.add(truth)
        if 1 < truth.shape[1] <= _FEW_POINTS:
            self._few_points.append((truth, error))
        terms = {
            "points": ~truth.isnan(),
            "error": error.square(),
            "norm": truth.square(),
            "nll": nll,
            "crps": crps,
            "coverage": z <= width,
            "uncalibrated_coverage": z <= gaussian_width,
            "outside_band": z > band,
        }
        self._blocks.append({name: term.nansum(1).double() for name, term in terms.items()})

    def by_function(self) -> dict[str, Float[Tensor, "functions channels"]]:
        return {name: torch.cat([block[name] for block in self._blocks]) for name in self._blocks[0]}

    def _worst_point(self) -> Float[Tensor, " channels"]:
        """The lowest R² at any one point, since the pooled R² reflects only the points that vary most.

        A point that varies only by rounding is skipped.
        """
        truth, error = map(torch.cat, zip(*self._few_points, strict=True))
        variation = (truth - truth.nanmean(0)).square().nansum(0)
        varies = variation > 1e-24 * truth.square().nansum(0).amax(0)
        return (1 - error.square().nansum(0) / variation).where(varies, math.inf).amin(0)

    def summary(self, channel_names: tuple[str, ...], shared_points: bool = True) -> dict[str, Any]:
        """R² is about the mean field where the functions share their points, and otherwise about the mean."""
        sums = self.by_function()
        points, scored = sums["points"], sums["norm"] > 0
        seen, inside = points > 0, sums["outside_band"] == 0
        channels = {
            "rmse": (sums["error"].sum(0) / points.sum(0)).sqrt(),
            "r2": 1 - sums["error"].sum(0) / self._variation.total(shared_points),
            "nmse": torch.where(scored, sums["error"] / sums["norm"], torch.nan).nanmean(0),
            "pooled_nmse": torch.where(scored.any(0), sums["error"].sum(0) / sums["norm"].sum(0), torch.nan),
            **{
                name: sums[name].sum(0) / points.sum(0)
                for name in ("nll", "crps", "coverage", "uncalibrated_coverage")
            },
            "band_coverage": (inside & seen).sum(0) / seen.sum(0),
        }
        if self._few_points and shared_points:
            channels["worst_point_r2"] = self._worst_point()
        zero_norm = (seen & ~scored).sum(0)
        # A constant that is known exactly has an NLL near −∞, and would flatter every mean.
        trivial = self._variation.total(False).isnan() & (
            sums["error"].sum(0) <= _EXACT * sums["norm"].sum(0)
        )
        counted = trivial if trivial.all() else ~trivial
        overall: dict[str, Any] = {name: _number(each[counted].nanmean()) for name, each in channels.items()}
        if "worst_point_r2" in channels:
            overall["worst_point_r2"] = _number(channels["worst_point_r2"].nan_to_num(math.inf).min())
        if len(channel_names) > 1:
            overall["rmse"] = None  # the channels' units differ
        overall["band_coverage"] = _number(inside.all(1)[seen.any(1)].double().mean())
        by_channel = {
            channel: {name: _number(values[number]) for name, values in channels.items()}
            | {"zero_norm_functions": int(zero_norm[number])}
            for number, channel in enumerate(channel_names)
        }
        counts = {"functions": len(points), "zero_norm_functions": int((seen & ~scored).any(1).sum())}
        return overall | counts | {"channels": by_channel}


def _number(value: Tensor) -> float | None:
    """The value, or None in place of NaN, which JSON cannot hold."""
    return float(value) if value.isfinite() else None


def reliability_bins(
    probs: Float[np.ndarray, "functions classes"], labels: Int[np.ndarray, " functions"], bins: int = ECE_BINS
) -> tuple[Float[np.ndarray, " bins"], Float[np.ndarray, " bins"], Int[np.ndarray, " bins"]]:
    """Mean confidence, accuracy and count in equal bins of confidence. An empty bin has zeros."""
    confidence, correct = probs.max(1), probs.argmax(1) == labels
    place = np.clip(np.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    counts = np.bincount(place, minlength=bins)
    filled = np.maximum(counts, 1)
    return np.bincount(place, confidence, bins) / filled, np.bincount(place, correct, bins) / filled, counts


def classification_scores(
    probs: Float[np.ndarray, "functions classes"], labels: Int[np.ndarray, " functions"]
) -> dict[str, Any]:
    confidence, accuracy, counts = reliability_bins(probs, labels)
    right = probs[np.arange(len(labels)), labels]
    return {
        "accuracy": float((probs.argmax(1) == labels).mean()),
        "ece": float(counts @ np.abs(confidence - accuracy) / len(labels)),
        "nll": float(-np.log(np.maximum(right, np.finfo(float).tiny)).mean()),
        "brier": float(((probs**2).sum(1) - 2 * right + 1).mean()),
    }


def auroc(familiar: Float[np.ndarray, " functions"], shifted: Float[np.ndarray, " others"]) -> float:
    """The chance that a shifted input scores higher than a familiar one; ties count half."""
    ordered = np.sort(familiar)
    below = np.searchsorted(ordered, shifted, "left") + np.searchsorted(ordered, shifted, "right")
    return float(below.mean() / 2 / len(ordered))


def converged(max_rhat: float, min_ess: float, diverging: float) -> bool:
    """Whether Markov chains can be trusted. `diverging` is a share of their transitions."""
    return max_rhat <= MAX_RHAT and min_ess >= MIN_ESS and diverging < MAX_DIVERGING
