"""Periodic fields in Fourier space: random ones, interpolation, and stiff time stepping."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Complex, Float
from scipy import fft, signal

Spectrum = Complex[np.ndarray, "functions *modes"]
_CONTOUR = np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)


def wavenumbers(size: int, dim: int, length: float = 1.0) -> list[np.ndarray]:
    """For each axis, in the layout of `rfftn`."""
    cycles = [*[fft.fftfreq(size, 1 / size)] * (dim - 1), fft.rfftfreq(size, 1 / size)]
    return [2 * np.pi / length * k for k in np.meshgrid(*cycles, indexing="ij")]


def random_field(
    generator: np.random.Generator, functions: int, size: int, dim: int, tau: float, power: float
) -> Float[np.ndarray, "functions *grid"]:
    """Gaussian on the unit torus, with covariance (−Δ + τ²)^−power, zero average and unit variance."""
    axes, shape = tuple(range(-dim, 0)), (size,) * dim
    squared = sum(k**2 for k in wavenumbers(size, dim))
    amplitude = np.where(squared > 0, (squared + tau**2) ** (-power / 2), 0)
    amplitude /= np.linalg.norm(fft.irfftn(amplitude, shape))
    white = generator.standard_normal((functions, *shape))
    return fft.irfftn(amplitude * fft.rfftn(white, axes=axes), shape, axes)


def refined(
    fields: Float[np.ndarray, "functions *grid"], factor: int
) -> Float[np.ndarray, "functions *finer"]:
    for axis in range(1, fields.ndim):
        fields = signal.resample(fields, factor * fields.shape[axis], axis=axis)
    return fields


def exponential_stepper(
    linear: Float[np.ndarray, "*modes"], nonlinear: Callable[[Spectrum], Spectrum], dt: float
) -> Callable[[Spectrum], Spectrum]:
    """One step of v' = linear · v + nonlinear(v), by ETDRK4 (Cox and Matthews 2002).

    The coefficients cancel badly near zero, so each is averaged on a circle (Kassam and Trefethen 2005).
    """
    z = dt * linear[..., None] + _CONTOUR
    whole, half = np.exp(dt * linear), np.exp(dt * linear / 2)
    stage, first, middle, last = (
        dt * values.mean(-1).real
        for values in (
            (np.exp(z / 2) - 1) / z,
            (-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3,
            (4 + 2 * z + np.exp(z) * (2 * z - 4)) / z**3,
            (-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3,
        )
    )

    def step(state: Spectrum) -> Spectrum:
        at_start, decayed = nonlinear(state), half * state
        a = decayed + stage * at_start
        at_a = nonlinear(a)
        at_b = nonlinear(decayed + stage * at_a)
        at_c = nonlinear(half * a + stage * (2 * at_b - at_start))
        return whole * state + first * at_start + middle * (at_a + at_b) + last * at_c

    return step
