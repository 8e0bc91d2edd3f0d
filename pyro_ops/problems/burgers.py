"""u_t + u u_x = ν u_xx on a circle of length 1, from u(x, 0) to u(x, t)."""

from functools import partial

import numpy as np
from scipy import fft, special

from pyro_ops.problems.grid_problem import Fields, GridProblem
from pyro_ops.problems.spectral import random_field, refined, wavenumbers

_MIN_NODES = 256  # of the quadrature, whose integrand narrows as the viscosity falls


def solve(initial: Fields, viscosity: float = 0.004, time: float = 0.5) -> Fields:
    """By the Cole–Hopf transform: u(x, t) is the mean of u(y, 0) under a positive weight on y.

    The weight spans hundreds of orders of magnitude, so it is summed from its logarithm and not by FFT.
    """
    size = initial.shape[1]
    fine = refined(initial, -(-_MIN_NODES // size))
    nodes, drift = fine.shape[1], fine.mean(1, keepdims=True)
    (k,) = wavenumbers(nodes, 1)
    # In the frame that moves with the mean flow, the potential is periodic.
    spectrum = fft.rfft(fine - drift) * np.exp(-1j * k * drift * time)
    velocity, potential = fft.irfft(spectrum, nodes), fft.irfft(spectrum / (1j * np.maximum(k, 1)), nodes)
    distance = (np.arange(size)[:, None] / size - np.arange(nodes) / nodes + 0.5) % 1 - 0.5
    images = distance + np.arange(-3, 4)[:, None, None]
    log_kernel = special.logsumexp(-(images**2) / (4 * viscosity * time), 0)
    weights = special.softmax(log_kernel - potential[:, None] / (2 * viscosity), -1)
    return drift + np.einsum("fxy,fy->fx", weights, velocity)


def _initial(generator: np.random.Generator, functions: int, side: int, amplitude: float = 0.5) -> Fields:
    return amplitude * random_field(generator, functions, side, 1, tau=7, power=2.5)


PROBLEM = GridProblem(
    solve, _initial, partial(_initial, amplitude=1.0), dim=1, side=128, training_functions=1000
)
