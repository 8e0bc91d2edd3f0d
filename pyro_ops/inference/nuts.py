"""Pyro's NUTS kernel, moving several chains as one system.

Its bookkeeping for a step costs more than the approximation's gradient for all the chains together. They are
independent under the target, so a trajectory of the whole system is a valid move for each.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Bool
from torch import Tensor

from pyro_ops.inference.approximation import Positions, Scalars
from pyro_ops.nuts_kernel import SITE, StridingNUTS

_FIRST_STEP, _ACCEPTANCE = 0.1, 0.8


class JointNUTS(StridingNUTS):
    """Pyro draws from torch's global generator, so use it under `isolated`."""

    def __init__(
        self,
        potential: Callable[[Positions], tuple[Scalars, Positions]],
        particles: Positions,
        start: Positions,
        warm_up: int,
    ) -> None:
        """`potential` also gives its gradient, and `particles` are rough draws that set the mass matrix."""
        # The mean outer product of the gradient is the mean curvature, however many modes there are.
        gradients = potential(particles)[1]
        strengths, vectors = np.linalg.eigh(gradients.T @ gradients / len(gradients))
        root = vectors / np.sqrt(strengths.clip(1))
        super().__init__(self._step, torch.from_numpy(root), _FIRST_STEP, _ACCEPTANCE)
        self._each = potential
        self.initial_params = self._sites(start)
        self.setup(warm_up)

    def _sites(self, positions: Positions) -> dict[str, Tensor]:
        return {SITE: torch.from_numpy(np.linalg.solve(self.root.numpy(), positions.T).T.flatten())}

    @np.errstate(over="ignore", invalid="ignore")  # Pyro rejects a trajectory that overflows
    def _step(self, *given: Tensor) -> tuple[Tensor, ...]:
        position, momentum, gradient, size, root = (part.detach().numpy() for part in given)
        momentum = momentum - size / 2 * gradient
        position = position + size * momentum
        self._latest, gradient = self._each(position.reshape(-1, len(root)) @ root.T)
        gradient = (gradient @ root).ravel()
        found = position, momentum - size / 2 * gradient, gradient, np.array(self._latest.sum())
        return tuple(map(torch.from_numpy, found))

    def moved(self, positions: Positions) -> tuple[Positions, Bool[np.ndarray, " chains"]]:
        """The positions after one transition, and the chain that made it diverge, if one did."""
        self.clear_cache()  # a jump may have moved the chains since the last transition
        whitened = self.sample(self._sites(positions))[SITE].detach().view(positions.shape)
        highest = np.arange(len(positions)) == self._latest.argmax()
        return (whitened @ self.root.T).numpy(), highest & bool(self.statistics["diverging"])
