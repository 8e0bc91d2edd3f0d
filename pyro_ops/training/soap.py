"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

Published implementations precondition whole parameters. Ours are flat vectors that hold many matrices,
because one sample site is several times faster than a site a layer.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyro_ops.models.schedule import LARGEST_PRECONDITIONED_SIDE
from pyro_ops.networks.part import Matrices, unpack

_REFRESH = 20  # steps between eigendecompositions
_GPU_REFRESH = 50  # each makes the host wait, so they fall where the loop waits anyway
_COVARIANCE_MEMORY = 0.99


@dataclass
class Group:
    parameter: Tensor
    rate: float
    matrices: Matrices | None = None  # None: plain Adam
    anneal: bool = True


class _Rotation:
    """One matrix's two bases. Covariances are kept in the current basis, where they are nearly diagonal,
    so that single precision resolves directions a million times weaker than the strongest."""

    def __init__(self, shape: tuple[int, int], like: Tensor) -> None:
        sides = [side for side in (0, 1) if 1 < shape[side] <= LARGEST_PRECONDITIONED_SIDE]
        self.bases = {side: torch.eye(shape[side], dtype=like.dtype, device=like.device) for side in sides}
        self.covariances = {side: torch.zeros_like(basis) for side, basis in self.bases.items()}

    def into(self, matrix: Tensor) -> Tensor:
        matrix = self.bases[0].T @ matrix if 0 in self.bases else matrix
        return matrix @ self.bases[1] if 1 in self.bases else matrix

    def out_of(self, matrix: Tensor) -> Tensor:
        matrix = self.bases[0] @ matrix if 0 in self.bases else matrix
        return matrix @ self.bases[1].T if 1 in self.bases else matrix

    def observe(self, rotated: Tensor) -> None:
        for side, covariance in self.covariances.items():
            factor = rotated.T if side else rotated
            covariance.addmm_(factor, factor.T, beta=_COVARIANCE_MEMORY)

    def refresh(self, mean: Tensor, square: Tensor) -> None:
        """Turn to the new eigenbasis, and carry Adam's two averages along."""
        for side, covariance in self.covariances.items():
            strengths, turn = torch.linalg.eigh(covariance.double().nan_to_num(0, 0, 0))
            covariance.copy_(strengths.diag())
            self.bases[side].copy_(self.bases[side].double() @ turn)
            turn = turn.to(mean.dtype)
            for average, change in ((mean, turn), (square, turn.square())):
                average.copy_(average @ change if side else change.T @ average)


class Soap:
    def __init__(self, groups: list[Group], betas: tuple[float, float], eps: float) -> None:
        self.groups, self.betas, self.eps = groups, betas, eps
        self.means = [torch.zeros_like(group.parameter) for group in groups]
        self.squares = [torch.zeros_like(group.parameter) for group in groups]
        self.rotations = [
            [_Rotation(shape, group.parameter) for shape in group.matrices or []] for group in groups
        ]

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, the parameters first."""
        rotations = [rotation for group in self.rotations for rotation in group]
        turning = [tensor for r in rotations for tensor in (*r.bases.values(), *r.covariances.values())]
        return [*(group.parameter.data for group in self.groups), *self.means, *self.squares, *turning]

    @torch.no_grad()
    def step(self, number: int, rate_factor: float, annealing: float) -> None:
        """`number` counts from 1."""
        first, second = self.betas
        for group, mean, square, rotations in zip(
            self.groups, self.means, self.squares, self.rotations, strict=True
        ):
            gradient, matrices = group.parameter.grad, group.matrices or []
            if gradient is None:
                continue
            group.parameter.grad = None
            if rotations:
                for rotation, matrix in zip(rotations, unpack(gradient, matrices), strict=True):
                    rotation.observe(matrix.copy_(rotation.into(matrix)))
            mean.lerp_(gradient, 1 - first)
            square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
            update = mean / (square / (1 - second**number)).sqrt_().add_(self.eps)
            if rotations:
                for rotation, matrix in zip(rotations, unpack(update, matrices), strict=True):
                    matrix.copy_(rotation.out_of(matrix))
            rate = group.rate * rate_factor * (annealing if group.anneal else 1)
            group.parameter.add_(update, alpha=-rate / (1 - first**number))
            due = number % _REFRESH == 0 or number == 5 if gradient.is_cpu else number % _GPU_REFRESH == 0
            if rotations and (due or number == 1):
                for rotation, *averages in zip(
                    rotations, unpack(mean, matrices), unpack(square, matrices), strict=True
                ):
                    rotation.refresh(*averages)
