"""Equations for experiments/physics.py, each with an independent solver that no fit sees."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft, integrate
from scipy.interpolate import BarycentricInterpolator, make_interp_spline

import pyro_ops
from pyro_ops.problems import burgers
from pyro_ops.problems.problem import space_time


class Equation(NamedTuple):
    draw: Callable[[np.random.Generator, int], np.ndarray]  # input functions
    coords: np.ndarray
    solve: Callable[[np.ndarray], np.ndarray]  # to (functions, points)
    terms: list[pyro_ops.Residual]
    options: dict  # of the DeepONet


def gaussian_process(generator, functions, places, length):
    distances = places[:, None] - places
    variances, modes = np.linalg.eigh(np.exp(-0.5 * (distances / length) ** 2))
    root = modes * np.sqrt(np.where(variances > 1e-12, variances, 0)) @ modes.T
    return generator.standard_normal((functions, len(places))) @ root


def diffusion_reaction(length=0.2):
    """s_t = 0.01 s_xx + 0.01 s² + u(x), from zero and with zero at both ends."""
    line = np.linspace(0, 1, 100)
    grid = space_time(line, line)
    edge = grid[(grid[:, 0] == 0) | (grid[:, 0] == 1) | (grid[:, 1] == 0)]

    def equation(u, inputs, points):
        source = inputs[:, (points[:, 0] * 99).round().long()]
        return u.d(1) - 0.01 * u.d(0, 0) - 0.01 * u.value**2 - source

    def solve(sources):
        """Chebyshev collocation on 65 nodes, and an adaptive Runge–Kutta method."""
        nodes = (1 - np.cos(np.pi * np.arange(65) / 64)) / 2
        basis = BarycentricInterpolator(nodes, np.eye(65))
        second = basis.derivative(nodes, 2)[1:-1, 1:-1]
        forcing = make_interp_spline(line, sources.T, k=5)(nodes[1:-1])

        def rate(_, state):
            state = state.reshape(forcing.shape)
            return (0.01 * second @ state + 0.01 * state**2 + forcing).ravel()

        states = integrate.solve_ivp(rate, (0, 1), 0 * forcing.ravel(), t_eval=line, rtol=1e-7, atol=1e-9).y
        return np.einsum("xn,nft->fxt", basis(line)[:, 1:-1], states.reshape(63, -1, 100)).reshape(-1, 10_000)

    terms = [pyro_ops.Residual(equation, grid), pyro_ops.Residual(lambda u, *_: u.value, edge, name="edge")]
    return Equation(lambda rng, count: gaussian_process(rng, count, line, length), grid, solve, terms, {})


def viscous_burgers(viscosity=0.01):
    """u_t + u u_x = 0.01 u_xx on a circle, from u(x, 0) until t = 1."""
    x, t = np.arange(100) / 100, np.linspace(0, 1, 51)
    grid = space_time(x, t)

    def equation(u, inputs, points):
        return u.d(1) + u.value * u.d(0) - viscosity * u.d(0, 0)

    def start(u, inputs, points):
        return u.value - inputs[:, (points[:, 0] * 100).round().long()]

    def draw(generator, functions):
        """From N(0, 625² (−Δ + 25)⁻⁴), without the constant mode."""
        waves = 2 * np.pi * np.arange(51)
        sizes = 625 * (waves**2 + 25) ** -2 * (waves > 0)
        noise = generator.standard_normal((2, functions, 51))
        return fft.irfft(100 * sizes * (noise[0] + 1j * noise[1]) / 2**0.5, 100)

    def solve(initial):
        frames = [initial, *(burgers.solve(initial, viscosity, time) for time in t[1:])]
        return np.stack(frames, -1).reshape(len(initial), -1)

    terms = [pyro_ops.Residual(equation, grid), pyro_ops.Residual(start, grid[grid[:, 1] == 0])]
    return Equation(draw, grid, solve, terms, {"periodic": {0: 1.0}})


def plucked_string(length=0.65, speed=300.0):
    """u_tt = c² u_xx in metres and seconds, from rest, for half a period. The inputs are four amplitudes."""
    grid = space_time(np.linspace(0, length, 50), np.linspace(0, length / speed, 50))
    waves = np.pi * np.arange(1, 5) / length

    def wave(u, inputs, points):
        return u.d(1, 1) - speed**2 * u.d(0, 0)

    def start(u, inputs, points):
        return u.value - inputs.double() @ (torch.tensor(waves)[:, None] * points[:, 0]).sin(), u.d(1)

    def solve(amplitudes):
        return amplitudes @ (
            np.sin(waves[:, None] * grid[:, 0]) * np.cos(speed * waves[:, None] * grid[:, 1])
        )

    terms = [
        pyro_ops.Residual(wave, grid),
        pyro_ops.Residual(start, grid[grid[:, 1] == 0]),
        pyro_ops.Residual(lambda u, *_: u.value, grid[np.isin(grid[:, 0], (0, length))], name="ends"),
    ]
    sizes = 2e-3 / np.arange(1, 5) ** 2
    return Equation(lambda rng, count: sizes * rng.standard_normal((count, 4)), grid, solve, terms, {})


def heated_plate(width=0.2, height=0.1, conductivity=50.0):
    """k ∇²T + q = 0 in kelvin, with two edges at 300 K and two insulated. The inputs are q's nine modes."""
    grid = space_time(np.linspace(0, width, 60), np.linspace(0, height, 30))
    across, up = np.pi * np.repeat([1, 2, 3], 3) / width, np.pi * np.tile([0, 1, 2], 3) / height

    def modes(points):
        return (points[:, :1] * torch.tensor(across)).sin().T * (points[:, 1:] * torch.tensor(up)).cos().T

    def conduction(u, inputs, points):
        return conductivity * (u.d(0, 0) + u.d(1, 1)) + inputs.double() @ modes(points)

    def solve(sources):
        return 300 + sources / (conductivity * (across**2 + up**2)) @ modes(torch.tensor(grid)).numpy()

    terms = [
        pyro_ops.Residual(conduction, grid),
        pyro_ops.Residual(lambda u, *_: u.value - 300, grid[np.isin(grid[:, 0], (0, width))], name="cooled"),
        pyro_ops.Residual(lambda u, *_: u.d(1), grid[np.isin(grid[:, 1], (0, height))], name="insulated"),
    ]
    return Equation(lambda rng, count: 2e5 * rng.standard_normal((count, 9)), grid, solve, terms, {})
