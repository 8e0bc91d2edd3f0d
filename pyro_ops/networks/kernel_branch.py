"""The infinitely wide branch: Gaussian processes from a run's parameters to its modes' coefficients.

With L the Cholesky factor of the training results' covariance, a process is

    f(p) = k(p, runs) L⁻ᵀ u + remainder(p),    u ~ N(0, I).

Results y fix u = L⁻¹y and say nothing of the remainder, whose variance is the exact posterior variance.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from pyro_ops.networks import kernels
from pyro_ops.networks.kernels import Runs, Targets

Coefficients = Float[Tensor, "runs channels modes"]
Fields = Float[Tensor, "runs points channels"]
Basis = Float[Tensor, "points channels modes"]
_GROUP_STARTS = (1, 2, 4, 8, 16)  # later modes vary faster with the parameters, so they get other kernels
_MAX_TUNING_CELLS = 1.2e6  # kernels × runs², which a step's time follows
ANCHORS = 96


class Decomposition(NamedTuple):
    """fields ≈ mean + coefficients · modes, channel by channel, with coefficients of unit variance."""

    mean: Float[Tensor, "points channels"]
    coefficients: Coefficients
    modes: Basis

    @classmethod
    def of(cls, fields: Fields, rank: int, centred: bool = True) -> "Decomposition":
        mean = fields.mean(0) * centred
        left, strengths, right = torch.linalg.svd((fields - mean).permute(2, 0, 1), full_matrices=False)
        strengths = strengths * (strengths > 1e-7 * strengths[:, :1]) / len(fields) ** 0.5
        coefficients = left.transpose(0, 1) * len(fields) ** 0.5 * (strengths > 0)
        modes = (strengths[..., None] * right).permute(2, 0, 1)
        pad = (0, rank - strengths.shape[1])  # which cuts, if it is negative
        return cls(mean, nn.functional.pad(coefficients, pad), nn.functional.pad(modes, pad))


def combined(coefficients: Float[Tensor, "*runs channels modes"], modes: Basis) -> Tensor:
    return torch.einsum("...cm,pcm->...pc", coefficients, modes)


class KernelBranch(nn.Module):
    """With `ensemble`, each channel is a weighted mean of three members: a plain kernel for all its modes, a
    flexible one for all, and a flexible one for each group of modes. None is the best on every problem.
    Otherwise it has the second alone."""

    runs: Runs
    repeats: Int[Tensor, " runs"]
    hyper: kernels.Hyperparameters
    scales: Float[Tensor, "channels kernels"]  # from a kernel's variance to a field's, at a typical point
    member_weights: Float[Tensor, "channels members"]
    anchors: Runs

    def __init__(self, runs: int, parameters: int, channels: int, rank: int, ensemble: bool) -> None:
        super().__init__()
        self.ensemble = ensemble
        bounds = [0, *(start for start in _GROUP_STARTS if start < rank), rank]
        groups = list(pairwise(bounds)) if ensemble and rank > 1 else []
        # For each of a channel's kernels: its member, and its modes.
        self.members = [*range(1 + ensemble), *[2] * len(groups)]
        self.spans = [(0, rank)] * (1 + ensemble) + groups
        self.shape = (self.members[-1] + 1, channels, runs, rank)  # of u
        shapes = {
            "runs": (runs, parameters),
            "hyper": (channels * len(self.spans), kernels.hyperparameter_count(parameters)),
            "scales": (channels, len(self.spans)),
            "anchors": (ANCHORS, parameters),
            "member_weights": (channels, self.shape[0]),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.full(shape, 1 / shape[-1], dtype=torch.float64))
        self.register_buffer("repeats", torch.ones(runs, dtype=torch.long))
        self._cache: dict[str, Tensor] = {}

    @property
    def _owned(self) -> Float[Tensor, "kernels modes"]:
        modes = torch.arange(self.shape[-1], device=self.runs.device)
        return torch.stack([(modes >= start) & (modes < stop) for start, stop in self.spans]).double()

    def _by_member(self, values: Float[Tensor, "channels kernels runs modes"]) -> Tensor:
        """`(members, channels, runs, modes)`, each mode from the kernel that owns it."""
        membership = nn.functional.one_hot(torch.tensor(self.members)).to(values)
        return torch.einsum("ckrm,ke->ecrm", values * self._owned[:, None], membership)

    def tune(
        self, runs: Runs, repeats: Tensor, results: Decomposition, steps: int, on: Tensor | None = None
    ) -> Float[Tensor, "members channels runs modes"]:
        """Fit the kernels, to the runs `on` if they are given, and return u."""
        energies = self._owned * results.modes.square().mean(0)[:, None]
        weights = energies.sqrt().flatten(0, 1)  # weak modes matter little, and there are many of them
        targets = Targets(
            self._for_each_kernel(results.coefficients),
            weights / weights.amax(1, keepdim=True).clamp(min=1e-300),
            (torch.arange(len(weights), device=runs.device) % len(self.spans) == 0) & self.ensemble,
            repeats,
        )
        on = torch.arange(len(runs), device=runs.device) if on is None else on
        most = max(100, int((_MAX_TUNING_CELLS / len(weights)) ** 0.5))
        on = on[torch.linspace(0, len(on) - 1, min(len(on), most)).long()]
        self.runs, self.repeats, self._cache = runs, repeats, {}
        self.hyper = kernels.fitted(runs[on], targets.of(on), steps)
        self.anchors = torch.quasirandom.SobolEngine(runs.shape[1], True, 0).draw(ANCHORS).to(runs) * 2 - 1
        whitened = torch.linalg.solve_triangular(self.root, targets.coefficients, upper=False)
        whitened = whitened.unflatten(0, self.scales.shape)
        self.scales = (whitened.square().mean(2) * energies).sum(-1)
        return self._by_member(whitened)

    def features(self, runs: Runs) -> Float[Tensor, "channels kernels training runs"]:
        across = kernels.covariance(self.hyper, self.runs, runs)
        return torch.linalg.solve_triangular(self.root, across, upper=False).unflatten(0, self.scales.shape)

    def forward(
        self, whitened: Float[Tensor, "draws members channels training modes"], features: Tensor
    ) -> Float[Tensor, "draws runs channels modes"]:
        weighted = whitened.double() * self.member_weights.T[..., None, None]
        return torch.einsum(
            "dkctm,cktr->drcm", weighted[:, self.members] * self._owned[:, None, None], features
        )

    def variance(self, runs: Runs, features: Tensor) -> Float[Tensor, "runs channels"]:
        """The posterior's, without the nugget, averaged over a field's points."""
        prior = kernels.prior_variance(self.hyper, runs).unflatten(0, self.scales.shape)
        return self.pooled((prior - features.square().sum(2)).clamp(min=0))

    @property
    def nugget(self) -> Float[Tensor, " channels"]:
        return self.pooled(kernels.nugget(self.hyper).view(*self.scales.shape, 1))[0]

    def directions(self, runs: Runs, features: Tensor) -> Float[Tensor, "channels anchors runs"]:
        """Unit vectors whose inner products approximate the remainder's correlation between runs: they are
        its regression on its values at some anchors. The variance is then exact, however few those are."""
        flexible = int(self.ensemble)
        hyper = self.hyper.unflatten(0, self.scales.shape)[:, flexible]
        if "anchors" not in self._cache:
            known = self._cache["known"] = self.features(self.anchors)[:, flexible]
            prior = kernels.covariance(hyper, self.anchors, self.anchors)
            strengths, vectors = torch.linalg.eigh(prior - known.mT @ known)
            floor = 1e-6 * strengths[:, -1:].abs() + 1e-12
            self._cache["anchors"] = vectors * (strengths.abs() + floor).rsqrt()[:, None] @ vectors.mT
        known, whitening = (self._cache[name].to(runs.device) for name in ("known", "anchors"))
        remainder = kernels.covariance(hyper, self.anchors, runs) - known.mT @ features[:, flexible]
        return nn.functional.normalize(whitening @ remainder + 1e-30, dim=1, eps=1e-300)

    def left_out(
        self, coefficients: Coefficients, runs: Int[Tensor, " out"], together: bool
    ) -> tuple[Float[Tensor, "members channels out modes"], Float[Tensor, "channels kernels out"]]:
        """Some training runs' residuals and variances, had they been left out alone or together.

        With P the inverse of the results' covariance, those of a set B are P_BB⁻¹ [P y]_B and P_BB⁻¹.
        """
        precision = torch.cholesky_inverse(self.root)[:, runs]
        block = precision[:, :, runs]
        covariance = block.inverse() if together else block.diagonal(dim1=1, dim2=2).reciprocal().diag_embed()
        residuals = covariance @ (precision @ self._for_each_kernel(coefficients))
        nuggets = kernels.nugget(self.hyper)[:, None] / self.repeats[runs]
        variances = (covariance.diagonal(dim1=1, dim2=2) - nuggets).clamp(min=0)
        return self._by_member(residuals.unflatten(0, self.scales.shape)), variances.unflatten(
            0, self.scales.shape
        )

    @property
    def root(self) -> Float[Tensor, "kernels runs runs"]:
        """Computed again after loading, since it would be most of the model file."""
        if "root" not in self._cache or self._cache["root"].device != self.runs.device:
            self._cache["root"] = kernels.factor(self.hyper, self.runs, self.repeats)
        return self._cache["root"]

    def forget(self) -> None:
        """Free the factors."""
        self._cache = {}

    def _for_each_kernel(self, coefficients: Coefficients) -> Float[Tensor, "kernels runs modes"]:
        return coefficients.transpose(0, 1).repeat_interleave(self.scales.shape[1], 0)

    def pooled(self, variances: Float[Tensor, "channels kernels runs"]) -> Float[Tensor, "runs channels"]:
        return torch.einsum("ckr,ck->rc", variances, self.scales * self.member_weights[:, self.members])
