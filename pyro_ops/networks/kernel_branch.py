"""The infinitely wide branch: Gaussian processes from a run's parameters to its modes' coefficients.

With L the Cholesky factor of the training results' covariance, a process is

    f(p) = k(p, runs) L⁻ᵀ u + remainder(p),    u ~ N(0, I).

Results y fix u = L⁻¹y and say nothing of the remainder, whose variance is the exact posterior variance.
"""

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
_MAX_TUNING_CELLS = 3e6  # kernels × runs², which a step's time follows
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
    """Each channel has one kernel for all its modes. With `grouped`, that one is tuned by leaving runs out,
    and its prediction is averaged with that of a kernel for each group of modes, tuned by marginal
    likelihood. Neither is the better on every problem, and their mean is seldom worse than either."""

    runs: Runs
    repeats: Int[Tensor, " runs"]
    hyper: kernels.Hyperparameters
    scales: Float[Tensor, "channels kernels"]  # from a kernel's variance to a field's, at a typical point
    anchors: Runs

    def __init__(self, runs: int, parameters: int, channels: int, rank: int, grouped: bool) -> None:
        super().__init__()
        self.grouped, self.channels, self.rank = grouped, channels, rank
        self.starts = [0, *(start for start in _GROUP_STARTS if start < rank)] if grouped else []
        each = 1 + len(self.starts)
        shapes = {
            "runs": (runs, parameters),
            "hyper": (channels * each, kernels.hyperparameter_count(parameters)),
            "scales": (channels, each),
            "anchors": (ANCHORS, parameters),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("repeats", torch.ones(runs, dtype=torch.long))
        self.shape = (1 + grouped, channels, runs, rank)  # of u
        self._cache: dict[str, Tensor] = {}

    @property
    def shares(self) -> Float[Tensor, "kernels modes"]:
        """Of each mode's prediction that comes from each of a channel's kernels."""
        modes = torch.arange(self.rank, device=self.runs.device)
        ends = [*self.starts[1:], self.rank]
        owned = [modes >= 0, *((modes >= a) & (modes < b) for a, b in zip(self.starts, ends, strict=False))]
        return torch.stack(owned).double() / self.shape[0]

    def tune(
        self, runs: Runs, repeats: Tensor, results: Decomposition, steps: int, on: Tensor | None = None
    ) -> Float[Tensor, "members channels runs modes"]:
        """Fit the kernels, to the runs `on` if they are given, and return u."""
        shares, energies = self.shares, results.modes.square().mean(0)
        # Weak modes matter little, and there are many of them.
        weights = (shares * energies.sqrt()[:, None]).flatten(0, 1)
        targets = Targets(
            self._for_each_kernel(results.coefficients),
            weights / weights.amax(1, keepdim=True).clamp(min=1e-300),
            (torch.arange(len(weights), device=runs.device) % len(shares) == 0) & self.grouped,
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
        self.scales = (whitened.square().mean(2) * shares * energies[:, None]).sum(-1)
        of_groups = (whitened[:, 1:] * (shares[1:, None] > 0)).sum(1)
        return torch.stack([whitened[:, 0], of_groups][: self.shape[0]])

    def features(self, runs: Runs) -> Float[Tensor, "channels kernels training runs"]:
        across = kernels.covariance(self.hyper, self.runs, runs)
        return torch.linalg.solve_triangular(self.root, across, upper=False).unflatten(0, self.scales.shape)

    def forward(
        self, whitened: Float[Tensor, "draws members channels training modes"], features: Tensor
    ) -> Float[Tensor, "draws runs channels modes"]:
        member = [0] + [1] * len(self.starts)
        weighted = whitened.double()[:, member] * self.shares[:, None, None]
        return torch.einsum("dkctm,cktr->drcm", weighted, features)

    def variance(self, runs: Runs, features: Tensor) -> Float[Tensor, "runs channels"]:
        """The posterior's, without the nugget, averaged over a field's points."""
        prior = kernels.prior_variance(self.hyper, runs).unflatten(0, self.scales.shape)
        return self._pooled((prior - features.square().sum(2)).clamp(min=0))

    @property
    def nugget(self) -> Float[Tensor, " channels"]:
        return self._pooled(kernels.nugget(self.hyper).view(*self.scales.shape, 1))[0]

    def directions(self, runs: Runs, features: Tensor) -> Float[Tensor, "channels anchors runs"]:
        """Unit vectors whose inner products approximate the remainder's correlation between runs: they are
        its regression on its values at some anchors. The variance is then exact, however few those are."""
        hyper = self.hyper.unflatten(0, self.scales.shape)[:, 0]
        if "anchors" not in self._cache:
            known = self._cache["known"] = self.features(self.anchors)[:, 0]
            prior = kernels.covariance(hyper, self.anchors, self.anchors)
            strengths, vectors = torch.linalg.eigh(prior - known.mT @ known)
            floor = 1e-6 * strengths[:, -1:].abs() + 1e-12
            self._cache["anchors"] = vectors * (strengths.abs() + floor).rsqrt()[:, None] @ vectors.mT
        known, whitening = (self._cache[name].to(runs.device) for name in ("known", "anchors"))
        remainder = kernels.covariance(hyper, self.anchors, runs) - known.mT @ features[:, 0]
        return nn.functional.normalize(whitening @ remainder + 1e-30, dim=1, eps=1e-300)

    def left_out(
        self, coefficients: Coefficients, runs: Int[Tensor, " out"], together: bool
    ) -> tuple[Float[Tensor, "out channels modes"], Float[Tensor, "out channels"]]:
        """Some training runs' residuals, and `variance` there, had they been left out alone or together."""
        precision = torch.cholesky_inverse(self.root)[:, runs]
        block = precision[:, :, runs]
        covariance = block.inverse() if together else block.diagonal(dim1=1, dim2=2).reciprocal().diag_embed()
        residuals = (covariance @ precision @ self._for_each_kernel(coefficients)).unflatten(
            0, self.scales.shape
        )
        variances = (
            covariance.diagonal(dim1=1, dim2=2) - kernels.nugget(self.hyper)[:, None] / self.repeats[runs]
        )
        return (
            torch.einsum("ckrm,km->rcm", residuals, self.shares),
            self._pooled(variances.clamp(min=0).unflatten(0, self.scales.shape)),
        )

    @property
    def root(self) -> Float[Tensor, "kernels runs runs"]:
        """Computed again after loading, since it would be most of the model file."""
        if "root" not in self._cache or self._cache["root"].device != self.runs.device:
            self._cache["root"] = kernels.factor(self.hyper, self.runs, self.repeats)
        return self._cache["root"]

    def _for_each_kernel(self, coefficients: Coefficients) -> Float[Tensor, "kernels runs modes"]:
        return coefficients.transpose(0, 1).repeat_interleave(self.scales.shape[1], 0)

    def _pooled(self, variances: Float[Tensor, "channels kernels runs"]) -> Float[Tensor, "runs channels"]:
        return torch.einsum("ckr,ck->rc", variances, self.scales)
