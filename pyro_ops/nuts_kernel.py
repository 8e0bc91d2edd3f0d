"""Pyro's NUTS kernel with several leapfrog steps in each leaf, and the statistics that it does not keep."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from pyro.infer import NUTS
from torch import Tensor

SITE = "whitened"
_MAX_DOUBLINGS = 8  # a trajectory is under 2⁸ leapfrog steps
_MAX_IN_LEAF = 4  # doublings
_LONGEST_LEAF = 1.2  # in time; a standard normal's trajectory turns back after π

Position = Float[Tensor, " latents"]
Root = Float[Tensor, "latents latents"]  # position = root @ whitened


class Phase(NamedTuple):
    """In whitened coordinates."""

    position: Position
    momentum: Position
    gradient: Position
    potential: Float[Tensor, ""]


# (position, momentum, gradient, step size, root) to the fields of a `Phase`.
Leapfrog = Callable[[Position, Position, Position, Float[Tensor, ""], Root], tuple[Tensor, ...]]


class StridingNUTS(NUTS):
    """Samples the site `SITE`, whose mass matrix is the identity.

    A network's posterior needs hundreds of short steps a trajectory, and Pyro's bookkeeping for a leaf
    costs more than a step. Several steps in a row are as reversible and volume-preserving as one, so
    the sampler stays exact. Where steps are long, a leaf is one step and this is plain NUTS.
    """

    def __init__(self, leapfrog: Leapfrog, root: Root, step_size: float, target_accept: float | None) -> None:
        """Without `target_accept`, the step size stays as it is."""
        super().__init__(
            potential_fn=self._potential,
            step_size=step_size,
            adapt_step_size=target_accept is not None,
            adapt_mass_matrix=False,
            target_accept_prob=target_accept or 0.8,
        )
        self.leapfrog, self.root = leapfrog, root
        self.statistics: dict[str, float] = {}  # of the last transition, under ArviZ's names

    def _potential(self, sites: dict[str, Position]) -> Float[Tensor, ""]:
        position = sites[SITE].detach()
        zero = torch.zeros_like(position)
        with torch.inference_mode():
            here = Phase(*self.leapfrog(position, zero, zero, zero[0], self.root))
        # Pyro differentiates this, and so finds the gradient that is already known.
        return here.potential + here.gradient.clone().dot(sites[SITE] - position)

    def sample(self, params: dict[str, Position]) -> dict[str, Position]:
        step_size, divergences = self.step_size, len(self._divergences)
        in_leaf = int(min(max(math.log2(_LONGEST_LEAF / step_size), 0), _MAX_IN_LEAF))
        self._stride, self._max_tree_depth = 2**in_leaf, _MAX_DOUBLINGS - in_leaf
        self._acceptances: list[float] = []
        params = super().sample(params)
        leaves = len(self._acceptances)
        self.statistics = {
            "diverging": len(self._divergences) > divergences,
            "energy": float(self._energy),
            "lp": -float(self._potential_energy_last),
            "acceptance_rate": sum(self._acceptances) / leaves,
            "step_size": step_size,
            "n_steps": leaves * self._stride,
            "tree_depth": leaves.bit_length(),
        }
        return params

    def _build_basetree(
        self, z: Any, r: Any, z_grads: Any, log_slice: Tensor, direction: int, energy: Tensor
    ) -> Any:
        """Takes all but the last step of a leaf. Pyro takes that one, and weighs the result."""
        state = z[SITE], r[SITE], z_grads[SITE]
        size = energy.new_tensor(self.step_size if direction == 1 else -self.step_size)
        with torch.inference_mode():
            for _ in range(self._stride - 1):
                state = self.leapfrog(*state, size, self.root)[:3]  # type: ignore[assignment]
        leaf = super()._build_basetree(*({SITE: part} for part in state), log_slice, direction, energy)
        self._acceptances.append(float(leaf.sum_accept_probs))
        self._energy = energy
        return leaf
