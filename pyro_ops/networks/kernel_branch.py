"""The infinitely wide branch: Gaussian processes from a run's parameters to its modes' coefficients.

With L the Cholesky factor of the training results' covariance, a process is

    f(p) = k(p, runs) L⁻ᵀ u + remainder(p),    u ~ N(0, I).

Results y fix u = L⁻¹y and say nothing of the remainder, whose variance is the exact posterior variance. Each
draw of the hyperparameters gives such a process, and a prediction has the moments of their mixture.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from pyro_ops.networks import kernel_posterior, kernels
from pyro_ops.networks.kernel_posterior import Targets
from pyro_ops.networks.kernels import DesignMatrix

Coefficients = Float[Tensor, "runs channels modes"]
Fields = Float[Tensor, "runs points channels"]
Basis = Float[Tensor, "points channels modes"]
Hyperparameters = Float[Tensor, "draws all_kernels hyperparameters"]
Whitened = Float[Tensor, "draws members channels runs modes"]  # u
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


def squared_amplitudes(squares: Tensor, runs: int) -> Tensor:
    """The posterior mean, given yᵀK⁻¹y over so many runs. It has none below three runs."""
    return squares / max(runs - 2, 1)


class Processes(NamedTuple):
    """The branch, given the training runs, at each of some draws of its hyperparameters."""

    runs: DesignMatrix
    hyper: kernels.Hyperparameters  # of every draw, channel and kernel
    root: Float[Tensor, "every runs runs"]
    whitened: Float[Tensor, "draws channels kernels runs modes"]  # u, times its member's weight
    scales: Float[Tensor, "draws channels kernels"]  # from a kernel's variance to a field's
    energies: Float[Tensor, "channels modes"]  # each mode's mean square over the points

    def _features(self, runs: DesignMatrix) -> Float[Tensor, "draws channels kernels training runs"]:
        across = kernels.covariance(self.hyper, self.runs, runs)
        return torch.linalg.solve_triangular(self.root, across, upper=False).unflatten(0, self.scales.shape)

    def mean(self, runs: DesignMatrix) -> Coefficients:
        return torch.einsum("dcktm,dcktr->rcm", self.whitened, self._features(runs)) / len(self.scales)

    def moments(self, runs: DesignMatrix) -> tuple[Coefficients, Float[Tensor, "runs channels"]]:
        """The variance is without the nugget, and is averaged over a field's points."""
        features = self._features(runs)
        means = torch.einsum("dcktm,dcktr->drcm", self.whitened, features)
        prior = kernels.prior_variance(self.hyper, runs).unflatten(0, self.scales.shape)
        within = torch.einsum("dckr,dck->drc", (prior - features.square().sum(3)).clamp(min=0), self.scales)
        mean = means.mean(0)
        return mean, (within + ((means - mean).square() * self.energies).sum(-1)).mean(0)

    @property
    def nugget(self) -> Float[Tensor, " channels"]:
        return (kernels.nugget(self.hyper).view_as(self.scales) * self.scales).sum(2).mean(0)


class KernelBranch(nn.Module):
    """With `ensemble`, each channel is a weighted mean of three members: a plain kernel for all its modes, a
    flexible one for all, and a flexible one for each group of modes. None is the best on every problem.
    Otherwise it has the second alone. Its buffers hold the most probable hyperparameters."""

    runs: DesignMatrix
    repeats: Int[Tensor, " runs"]
    hyper: kernels.Hyperparameters
    scales: Float[Tensor, "channels kernels"]  # from a kernel's variance to a field's, at a typical point
    member_weights: Float[Tensor, "channels members"]
    anchors: DesignMatrix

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
    def owned(self) -> Float[Tensor, "kernels modes"]:
        modes = torch.arange(self.shape[-1], device=self.runs.device)
        return torch.stack([(modes >= start) & (modes < stop) for start, stop in self.spans]).double()

    @property
    def plain(self) -> Bool[Tensor, " all_kernels"]:
        return (torch.arange(len(self.hyper), device=self.runs.device) % len(self.spans) == 0) & self.ensemble

    def by_member(self, values: Float[Tensor, "channels kernels runs modes"]) -> Tensor:
        """`(members, channels, runs, modes)`, each mode from the kernel that owns it."""
        membership = nn.functional.one_hot(torch.tensor(self.members)).to(values)
        return torch.einsum("ckrm,ke->ecrm", values * self.owned[:, None], membership)

    def energies(self, modes: Basis) -> Float[Tensor, "channels kernels modes"]:
        """The mean square of each mode that a kernel owns."""
        return self.owned * modes.square().mean(0)[:, None]

    def targets(self, runs: DesignMatrix, repeats: Int[Tensor, " runs"], results: Decomposition) -> Targets:
        weights = self.energies(results.modes).sqrt().flatten(0, 1)  # weak modes are many, and matter little
        coefficients = results.coefficients.transpose(0, 1).repeat_interleave(len(self.spans), 0)
        weights = weights / weights.amax(1, keepdim=True).clamp(min=1e-300)
        return Targets(runs, repeats, coefficients, weights, self.plain)

    @property
    def most_runs(self) -> int:
        """That the hyperparameters are inferred from."""
        return max(100, int((_MAX_TUNING_CELLS / len(self.hyper)) ** 0.5))

    def tune(
        self,
        runs: DesignMatrix,
        repeats: Tensor,
        results: Decomposition,
        steps: int,
        on: Tensor | None = None,
    ) -> tuple[kernel_posterior.Latents, Float[Tensor, "members channels runs modes"]]:
        """Find the most probable hyperparameters, from the runs `on` if given. Returns latents and u."""
        targets = self.targets(runs, repeats, results)
        seen = (targets if on is None else targets.of(on)).thinned(self.most_runs)
        latents = kernel_posterior.most_probable(seen, steps).float()  # as a sample site holds them
        self.runs, self.repeats, self._cache = runs, repeats, {}
        self.hyper = kernel_posterior.hyperparameters(latents.double(), self.plain)
        self.anchors = torch.quasirandom.SobolEngine(runs.shape[1], True, 0).draw(ANCHORS).to(runs) * 2 - 1
        whitened = self.whitened(self.hyper[None], targets)
        self.scales = self._scales(whitened, results.modes)[0]
        return latents, whitened[0]

    def whitened(self, hyper: Hyperparameters, targets: Targets) -> Whitened:
        roots = (kernels.factor(own, self.runs, self.repeats) for own in hyper)
        solved = (torch.linalg.solve_triangular(root, targets.coefficients, upper=False) for root in roots)
        return torch.stack([self.by_member(own.unflatten(0, self.scales.shape)) for own in solved])

    def _scales(self, whitened: Whitened, modes: Basis) -> Float[Tensor, "draws channels kernels"]:
        amplitudes = squared_amplitudes(whitened.square().sum(3), len(self.runs))
        return torch.einsum("dkcm,ckm->dck", amplitudes[:, self.members], self.energies(modes))

    def processes(self, whitened: Whitened, modes: Basis, hyper: Hyperparameters | None = None) -> Processes:
        """At the most probable hyperparameters, unless draws of them are given."""
        whitened, modes, weights = whitened.double(), modes.double(), self.member_weights[:, self.members]
        if hyper is None:
            hyper, root, scales = self.hyper, self.root, self.scales[None]
        else:
            hyper, scales = hyper.flatten(0, 1), self._scales(whitened, modes)
            root = kernels.factor(hyper, self.runs, self.repeats)
        by_kernel = whitened[:, self.members].transpose(1, 2) * (weights[..., None] * self.owned)[:, :, None]
        return Processes(self.runs, hyper, root, by_kernel, scales * weights, modes.square().mean(0))

    def directions(self, runs: DesignMatrix) -> Float[Tensor, "channels anchors runs"]:
        """Unit vectors whose inner products approximate the remainder's correlation between runs: they are
        its regression on its values at some anchors. The variance is then exact, however few those are."""
        hyper, root = (
            part.unflatten(0, self.scales.shape)[:, int(self.ensemble)] for part in (self.hyper, self.root)
        )

        def features(at: DesignMatrix) -> Float[Tensor, "channels training at"]:
            return torch.linalg.solve_triangular(root, kernels.covariance(hyper, self.runs, at), upper=False)

        if "anchors" not in self._cache:
            known = self._cache["known"] = features(self.anchors)
            prior = kernels.covariance(hyper, self.anchors, self.anchors)
            strengths, vectors = torch.linalg.eigh(prior - known.mT @ known)
            floor = 1e-6 * strengths[:, -1:].abs() + 1e-12
            self._cache["anchors"] = vectors * (strengths.abs() + floor).rsqrt()[:, None] @ vectors.mT
        known, whitening = (self._cache[name].to(runs.device) for name in ("known", "anchors"))
        remainder = kernels.covariance(hyper, self.anchors, runs) - known.mT @ features(runs)
        return nn.functional.normalize(whitening @ remainder + 1e-30, dim=1, eps=1e-300)

    @property
    def root(self) -> Float[Tensor, "kernels runs runs"]:
        """Computed again after loading, since it would be most of the model file."""
        if "root" not in self._cache or self._cache["root"].device != self.runs.device:
            self._cache["root"] = kernels.factor(self.hyper, self.runs, self.repeats)
        return self._cache["root"]
