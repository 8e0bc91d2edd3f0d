"""The posterior of the kernels' hyperparameters.

Every latent is standard normal. A few dozen runs cannot fix each kernel's length scales and warps alone, so
a flexible kernel's are those that all share, plus a quarter of its own. Each mode's amplitude is integrated
out under Jeffreys' prior. With K a kernel's covariance over n runs, and y a mode's coefficients, that leaves

    −log p(y | hyperparameters) = (n log yᵀK⁻¹y + log det K) / 2 + constant,

which is summed over the modes, each with a weight. Hamiltonian Monte Carlo samples the result. It starts at
the mode, and its mass matrix is Fisher's information, so that a few hundred gradients are enough.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyro_ops.networks import kernels
from pyro_ops.networks.kernels import SCALARS, DesignMatrix

# The first row is what the kernels share, and each of the others is one kernel's own.
Latents = Float[Tensor, "*draws shared_and_kernels hyperparameters"]
_OWN_SHARE = 0.25
_LEAPFROGS, _FIRST_STEP, _ACCEPTANCE = 5, 0.2, 0.8
_WARM_UP, _TRANSITIONS = 12, 28
_MAX_CHAINS, _CELLS_AT_ONCE = 8, 2**15  # below so many kernel entries, more chains cost little more time
_MAX_RUNS_FOR_MASS, _DIFFERENCE = 150, 0.01
STEPS = _WARM_UP + _TRANSITIONS


def site_sizes(parameters: int) -> dict[str, int]:
    """The sample sites, which are consecutive columns of the latents."""
    sizes = {"kernel_form": SCALARS - 1, "nugget": 1, "length_scales": parameters}
    return sizes | {"warps": 2 * parameters, "amplitude_slopes": parameters}


def _loadings(latents: Latents, plain: Bool[Tensor, " kernels"]) -> tuple[Tensor, Tensor]:
    """How much each kernel's hyperparameters take of its own latents, and of the shared ones."""
    size = latents.shape[-1]
    places, plain = torch.arange(size, device=latents.device), plain[:, None]
    shared = ((places >= SCALARS) & ~plain).to(latents.dtype)
    free = ~plain | (places < SCALARS + (size - SCALARS) // 4)
    return free * (1 - (1 - _OWN_SHARE) * shared), shared


def hyperparameters(
    latents: Latents, plain: Bool[Tensor, " kernels"]
) -> Float[Tensor, "*draws kernels hyperparameters"]:
    """A `plain` kernel is nearly Matérn, with no warp and no varying amplitude, and shares nothing."""
    own, shared = _loadings(latents, plain)
    roughness = 2.0 * (plain[:, None] & (torch.arange(latents.shape[-1], device=latents.device) == 1))
    return own * latents[..., 1:, :] + shared * latents[..., :1, :] + roughness


class Targets(NamedTuple):
    """What each of several kernels is to describe."""

    runs: DesignMatrix
    repeats: Int[Tensor, " runs"]  # how many results each run is the mean of
    coefficients: Float[Tensor, "kernels runs modes"]
    weights: Float[Tensor, "kernels modes"]  # 0 for a mode that is another kernel's
    plain: Bool[Tensor, " kernels"]

    def of(self, chosen: Int[Tensor, " chosen"]) -> "Targets":
        coefficients = self.coefficients[:, chosen]
        return Targets(self.runs[chosen], self.repeats[chosen], coefficients, self.weights, self.plain)

    def thinned(self, most: int) -> "Targets":
        return self.of(torch.linspace(0, len(self.runs) - 1, min(len(self.runs), most)).long())

    def gram(self, hyper: Float[Tensor, "*draws kernels hyperparameters"]) -> Tensor:
        return kernels.gram(hyper.flatten(0, -2), self.runs, self.repeats).unflatten(0, hyper.shape[:-1])


def _inverse_root(gram: Tensor) -> tuple[Tensor, Bool[Tensor, "..."]]:
    """L⁻¹ for the Cholesky factor L, and whether rounding spoiled it, as it can at extreme length scales."""
    root, failed = torch.linalg.cholesky_ex(gram)
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    return torch.linalg.solve_triangular(root, identity, upper=False), failed > 0


def potential(latents: Latents, targets: Targets) -> tuple[Float[Tensor, "*draws"], Latents]:
    """The negative log posterior, and its gradient."""
    with torch.enable_grad():
        leaf = latents.detach().requires_grad_()
        gram = targets.gram(hyperparameters(leaf, targets.plain))
    inverse, failed = _inverse_root(gram.detach())
    whitened, count = inverse @ targets.coefficients, len(targets.runs)
    squares, total = whitened.square().sum(-2) + 1e-30, targets.weights.sum(1)
    energies = count * (targets.weights * squares.log()).sum(-1) / 2
    energies = energies - total * inverse.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    energy = energies.masked_fill(failed, torch.inf).sum(-1) + latents.square().sum((-2, -1)) / 2
    # The derivative in K is written out, since autograd's path through the factorisation costs far more.
    solved = inverse.mT @ whitened
    pull = solved * (count * targets.weights / squares)[..., None, :] @ solved.mT
    (gradient,) = torch.autograd.grad(gram, leaf, (total[:, None, None] * inverse.mT @ inverse - pull) / 2)
    return energy.nan_to_num(torch.inf, torch.inf), (gradient + latents).nan_to_num(0, 0, 0)


def most_probable(targets: Targets, steps: int, start: Latents | None = None) -> Latents:
    size = kernels.hyperparameter_count(targets.runs.shape[1])
    latents = targets.runs.new_zeros(1 + len(targets.weights), size) if start is None else start.clone()
    # Rprop reads only the gradient's signs, so ill-conditioned kernels do not slow the others.
    optimiser = torch.optim.Rprop([latents], lr=0.1, step_sizes=(1e-4, 0.5))
    least, best = torch.inf, latents.clone()
    for _ in range(steps):
        energy, latents.grad = potential(latents, targets)
        if energy.isinf():
            break
        if energy < least:
            least, best = float(energy), latents.detach().clone()
        optimiser.step()
    return best


def _information(hyper: Float[Tensor, " hyperparameters"], targets: Targets) -> Tensor:
    """Fisher's, for one mode of unknown amplitude: (tr AB − tr A tr B / n) / 2, where A is L⁻¹ ∂K L⁻ᵀ."""
    moved = hyper + _DIFFERENCE * torch.eye(len(hyper), dtype=hyper.dtype, device=hyper.device)
    gram = targets.gram(hyper[None])
    inverse = _inverse_root(gram)[0]
    changes = (inverse @ ((targets.gram(moved) - gram) / _DIFFERENCE) @ inverse.mT).nan_to_num(0, 0, 0)
    changes.diagonal(dim1=1, dim2=2).sub_(changes.diagonal(dim1=1, dim2=2).mean(1, keepdim=True))
    return changes.flatten(1) @ changes.flatten(1).T / 2


class _Metric(NamedTuple):
    """A square root of the inverse mass matrix. Kernels are coupled only through what they share."""

    roots: Float[Tensor, "shared_and_kernels hyperparameters hyperparameters"]
    coupling: Float[Tensor, "kernels hyperparameters hyperparameters"]  # how own latents follow the shared

    @classmethod
    def at(cls, latents: Latents, targets: Targets) -> "_Metric":
        some, (own, shared) = targets.thinned(_MAX_RUNS_FOR_MASS), _loadings(latents, targets.plain)
        fisher = torch.stack([_information(hyper, some) for hyper in hyperparameters(latents, targets.plain)])
        fisher *= targets.weights.sum(1)[:, None, None] * len(targets.runs) / len(some.runs)
        identity = torch.eye(latents.shape[-1], dtype=latents.dtype, device=latents.device)
        blocks = identity + own[:, :, None] * fisher * own[:, None]
        across = own[:, :, None] * fisher * shared[:, None]
        coupling = torch.linalg.solve(blocks, across)
        schur = identity + (shared[:, :, None] * fisher * shared[:, None] - across.mT @ coupling).sum(0)
        strengths, vectors = torch.linalg.eigh(torch.cat([schur[None], blocks]))
        return cls(vectors * strengths.clamp(min=1).rsqrt()[:, None], coupling)

    def velocity(self, momentum: Latents) -> Latents:
        moves = (self.roots @ momentum[..., None])[..., 0]
        moves[:, 1:] -= (self.coupling @ moves[:, :1, :, None])[..., 0]
        return moves

    def force(self, gradient: Latents) -> Latents:
        gradient = gradient.clone()
        gradient[:, 0] -= (gradient[:, 1:, None] @ self.coupling).sum(1)[:, 0]
        return -(gradient[:, :, None] @ self.roots)[:, :, 0]


def chains(targets: Targets, start: Latents, generator: torch.Generator) -> Iterator[Latents]:
    """The draws of each of `STEPS` transitions. Those of the warm-up are empty."""
    count = min(max(_CELLS_AT_ONCE // (len(targets.weights) * len(targets.runs) ** 2), 1), _MAX_CHAINS)
    position, step = start.expand(count, *start.shape), _FIRST_STEP
    energy, gradient = potential(position, targets)

    def uniform() -> Float[Tensor, " chains"]:
        return torch.rand(count, generator=generator).to(start)

    for transition in range(STEPS):
        if transition in (0, _WARM_UP // 2):
            metric = _Metric.at(position[0], targets)
        momentum = torch.randn(position.shape, generator=generator).to(start)
        before = energy + momentum.square().sum((1, 2)) / 2
        steps = step * (0.5 + uniform())[:, None, None]  # varied, so that no orbit keeps closing on itself
        proposal, force = position, metric.force(gradient)
        for _ in range(_LEAPFROGS):
            momentum = momentum + steps / 2 * force
            proposal = proposal + steps * metric.velocity(momentum)
            new_energy, new_gradient = potential(proposal, targets)
            force = metric.force(new_gradient)
            momentum = momentum + steps / 2 * force
        chance = (before - new_energy - momentum.square().sum((1, 2)) / 2).exp().clamp(max=1).nan_to_num(0)
        taken = uniform() < chance
        energy = torch.where(taken, new_energy, energy)
        position = torch.where(taken[:, None, None], proposal, position)
        gradient = torch.where(taken[:, None, None], new_gradient, gradient)
        # So short a warm-up can end on a poor step, so it goes on adapting, ever more slowly.
        step *= float(((chance.mean() - _ACCEPTANCE) * min(1, _WARM_UP / 2 / (transition + 1))).exp())
        yield position[: 0 if transition < _WARM_UP else count]
