"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariances.

Published implementations precondition whole parameters. Ours are flat vectors that hold many matrices,
because one sample site is several times faster than a site a layer.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pyro_ops.models.schedule import LARGEST_PRECONDITIONED_SIDE
from pyro_ops.networks.part import Matrices, unpack
from pyro_ops.training.muon import DECAY, orthogonalised

_REFRESH = 20  # steps between eigendecompositions
_GPU_REFRESH = 50  # each makes the host wait, so they fall where the loop waits anyway
_COVARIANCE_MEMORY = 0.99


@dataclass
class Group:
    parameter: Tensor
    rate: float
    matrices: Matrices | None = None  # None: plain Adam
    anneal: bool = True
    orthogonalise: bool = False  # the matrices take Muon's step


class _Rotation:
    """One matrix's two bases. Covariances are kept in the current basis, where they are nearly diagonal,
    so that single precision resolves directions a million times weaker than the strongest.

    It works in place on views that are made once: on a small network, making them costs more than the
    products do."""

    def __init__(self, matrix: Tensor, mean: Tensor, square: Tensor) -> None:
        self.mean, self.square = mean, square
        self.matrix, self.factors = matrix, (matrix, matrix.T)
        self.bases = {
            side: torch.eye(size, dtype=matrix.dtype, device=matrix.device)
            for side, size in enumerate(matrix.shape)
            if 1 < size <= LARGEST_PRECONDITIONED_SIDE
        }
        self.inverses = {side: basis.T for side, basis in self.bases.items()}
        self.covariances = {side: torch.zeros_like(basis) for side, basis in self.bases.items()}

    def _turn(self, left: Tensor | None, right: Tensor | None) -> None:
        half = self.matrix.clone() if left is None else left.mm(self.matrix)
        if right is None:
            self.matrix.copy_(half)
        else:
            torch.mm(half, right, out=self.matrix)

    def take_in(self) -> None:
        """Turn the gradient into the bases, and count it in the covariances."""
        self._turn(self.inverses.get(0), self.bases.get(1))
        for side, covariance in self.covariances.items():
            covariance.addmm_(self.factors[side], self.factors[1 - side], beta=_COVARIANCE_MEMORY)

    def turn_back(self) -> None:
        self._turn(self.bases.get(0), self.inverses.get(1))

    def refresh(self) -> None:
        """Turn to the new eigenbasis, and carry Adam's two averages along."""
        for side, covariance in self.covariances.items():
            strengths, turn = torch.linalg.eigh(covariance.double().nan_to_num(0, 0, 0))
            covariance.copy_(strengths.diag())
            self.bases[side].copy_(self.bases[side].double() @ turn)
            turn = turn.to(covariance.dtype)
            for average, change in ((self.mean, turn), (self.square, turn.square())):
                average.copy_(average @ change if side else change.T @ average)


class _Averages:
    """A group's state. `work` holds its gradient, and then its update."""

    def __init__(self, group: Group) -> None:
        self.work, self.mean, self.square = flat = [torch.zeros_like(group.parameter) for _ in range(3)]
        views = [unpack(tensor.view(-1), group.matrices) for tensor in flat] if group.matrices else []
        each = list(zip(*views, strict=True))
        self.orthogonalised = [work for work, *_ in each] if group.orthogonalise else []
        self.rotations = [] if group.orthogonalise else [_Rotation(*matrices) for matrices in each]


class Soap:
    """`betas` may change once the averages have forgotten their start. `nesterov` makes Adam NAdam."""

    def __init__(
        self, groups: list[Group], betas: tuple[float, float], eps: float, nesterov: bool = False
    ) -> None:
        self.groups, self.betas, self.eps, self.nesterov = groups, betas, eps, nesterov
        self.averages = [_Averages(group) for group in groups]

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, the parameters first."""
        rotations = [rotation for own in self.averages for rotation in own.rotations]
        return [
            *(group.parameter.data for group in self.groups),
            *(own.mean for own in self.averages),
            *(own.square for own in self.averages),
            *(tensor for r in rotations for tensor in (*r.bases.values(), *r.covariances.values())),
        ]

    @torch.no_grad()
    def step(self, number: int, rate_factor: float, annealing: float) -> None:
        """`number` counts from 1."""
        first, second = self.betas
        # The weights of the gradient and of its mean, with the averages' start from zero corrected.
        fresh, kept = 0.0, 1 / (1 - first**number)
        if self.nesterov:
            fresh, kept = (1 - first) * kept, first / (1 - first ** (number + 1))
        settled = (1 - second**number) ** 0.5
        for group, own in zip(self.groups, self.averages, strict=True):
            if group.parameter.grad is None:
                continue
            work = own.work.copy_(group.parameter.grad)
            group.parameter.grad = None
            rate = group.rate * rate_factor * (annealing if group.anneal else 1)
            if own.orthogonalised:
                work.lerp_(own.mean.lerp_(work, 1 - first), first)
                for matrix in own.orthogonalised:
                    matrix.copy_(orthogonalised(matrix))
                group.parameter.mul_(1 - DECAY * rate / group.rate).add_(work, alpha=-rate)
                continue
            for rotation in own.rotations:
                rotation.take_in()
            own.mean.lerp_(work, 1 - first)
            own.square.mul_(second).addcmul_(work, work, value=1 - second)
            work.lerp_(own.mean, kept / (fresh + kept)).div_(own.square.sqrt().add_(self.eps * settled))
            for rotation in own.rotations:
                rotation.turn_back()
            group.parameter.add_(work, alpha=-rate * settled * (fresh + kept))
            due = number % _REFRESH == 0 or number == 5 if work.is_cpu else number % _GPU_REFRESH == 0
            for rotation in own.rotations if due or number == 1 else ():
                rotation.refresh()
