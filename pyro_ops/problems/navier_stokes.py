"""ω_t + v·∇ω = ν Δω + f on the unit torus, from the vorticity ω at time 0 to that at time t."""

import math
from functools import partial

import numpy as np
from scipy import fft

from pyro_ops.problems.grid_problem import Fields, GridProblem
from pyro_ops.problems.spectral import Spectrum, exponential_stepper, random_field, refined, wavenumbers

_MIN_POINTS = 64  # along an axis of the solver's grid
_CELLS_A_STEP = 1.0  # that the fastest fluid crosses at the start


def solve(initial: Fields, viscosity: float = 1e-3, time: float = 1.0, force: float = 0.1) -> Fields:
    """Pseudo-spectral, with the two-thirds rule. f = force · (sin + cos) 2π(x + y)."""
    factor = -(-_MIN_POINTS // initial.shape[1])
    size = factor * initial.shape[1]
    kx, ky = wavenumbers(size, 2)
    squared = kx**2 + ky**2
    to_velocity = np.stack([1j * ky, -1j * kx])[:, None] / np.maximum(squared, 1)
    resolved = np.maximum(abs(kx), abs(ky)) < 2 * np.pi * size / 3
    phase = 2 * np.pi * np.add.outer(np.arange(size), np.arange(size)) / size
    forcing = fft.rfft2(force * (np.sin(phase) + np.cos(phase)))
    shear, strain = resolved * (kx**2 - ky**2), resolved * kx * ky

    def advection(vorticity: Spectrum) -> Spectrum:
        # The curl of the momentum flux takes four transforms, where v·∇ω takes five.
        u, v = fft.irfft2(to_velocity * vorticity, (size, size))
        return shear * fft.rfft2(u * v) + strain * fft.rfft2(v * v - u * u) + forcing

    state = fft.rfft2(refined(initial, factor))
    speed = abs(fft.irfft2(to_velocity * state, (size, size))).sum(0).max() + force * time
    steps = max(10, math.ceil(time * speed * size / _CELLS_A_STEP))
    step = exponential_stepper(-viscosity * squared, advection, time / steps)
    for _ in range(steps):
        state = step(state)
    return fft.irfft2(state, (size, size))[:, ::factor, ::factor]


def _initial(generator: np.random.Generator, functions: int, side: int, amplitude: float = 1.5) -> Fields:
    return amplitude * random_field(generator, functions, side, 2, tau=7, power=3)


PROBLEM = GridProblem(
    solve, _initial, partial(_initial, amplitude=2.5), dim=2, side=32, training_functions=500
)
