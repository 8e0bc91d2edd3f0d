"""The Runge–Kutta methods that a network is fitted with."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Solver(NamedTuple):
    """An explicit method in which each stage starts along the slope of the stage before it.

    Brownian weights are too rough to be read at a point. So a stage reads their average over the step,
    under a kernel that makes the method exact where dh/dt is a low polynomial in t times the weights.
    """

    order: int
    nodes: tuple[float, ...]  # each stage's time, as a fraction s of the step
    shares: tuple[float, ...]  # of each stage's slope in the step
    kernels: tuple[tuple[float, ...], ...] = ()  # polynomials in s, from the constant term up

    def step(
        self, rate: Callable[[int, Tensor], Tensor], start: Tensor, length: float
    ) -> tuple[list[Tensor], Tensor]:
        """The state at each stage, and at the end. `rate` takes a stage's number and its state."""
        states, end = [start], start
        for stage, share in enumerate(self.shares):
            slope = rate(stage, states[-1])
            end = end.add(slope, alpha=share * length) if share else end
            states += [start.add(slope, alpha=node * length) for node in self.nodes[stage + 1 : stage + 2]]
        return states, end


EULER = Solver(1, (0.5,), (1.0,))
SOLVERS = {
    "euler": EULER,
    "midpoint": Solver(2, (0.0, 0.5), (0.0, 1.0), ((2, -2), (1,))),
    # The kernels are the Lagrange polynomials of Simpson's rule, each scaled to integrate to 1.
    "rk4": Solver(
        4,
        (0.0, 0.5, 0.5, 1.0),
        (1 / 6, 1 / 3, 1 / 3, 1 / 6),
        ((6, -18, 12), (0, 6, -6), (0, 6, -6), (0, -6, 12)),
    ),
}
