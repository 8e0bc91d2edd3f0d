import numpy as np
import pytest
from scipy.integrate import solve_ivp

from pyro_ops import InputError
from pyro_ops.problems import GRID_PROBLEMS, burgers, darcy, kuramoto_sivashinsky, navier_stokes
from pyro_ops.problems.spectral import random_field


def derivative(u, spacing, axis=0):
    """Sixth-order central differences on a ring."""
    weights = {1: 45, 2: -9, 3: 1}
    return sum(w * (np.roll(u, -n, axis) - np.roll(u, n, axis)) for n, w in weights.items()) / (60 * spacing)


def test_burgers_matches_finite_differences_through_a_moving_shock():
    x = np.arange(512) / 512
    initial = 0.2 + 0.7 * np.sin(2 * np.pi * x) + 0.2 * np.cos(6 * np.pi * x)

    def rate(_, u):
        return derivative(0.004 * derivative(u, 1 / 512) - u**2 / 2, 1 / 512)

    expected = solve_ivp(rate, (0, 0.5), initial, rtol=1e-7, atol=1e-9).y[::4, -1]
    np.testing.assert_allclose(burgers.solve(initial[None, ::4])[0], expected, atol=2e-4)


def test_darcy_follows_a_manufactured_solution_to_second_order():
    def error(side):
        x, y = np.meshgrid(*[(np.arange(side) + 0.5) / side] * 2, indexing="ij")
        a, u = np.exp(x - 2 * y), np.sin(np.pi * x) * np.sin(2 * np.pi * y)
        u_x = np.pi * np.cos(np.pi * x) * np.sin(2 * np.pi * y)
        u_y = 2 * np.pi * np.sin(np.pi * x) * np.cos(2 * np.pi * y)
        return abs(darcy.solve(a[None], -a * (u_x - 2 * u_y - 5 * np.pi**2 * u))[0] - u).max()

    assert error(32) < 0.01
    assert np.log2(error(16) / error(32)) > 1.8


def test_navier_stokes_matches_finite_differences():
    x, y = np.meshgrid(*[2 * np.pi * np.arange(64) / 64] * 2, indexing="ij")
    initial = 2 * np.sin(x) + 1.5 * np.cos(2 * y) + np.sin(x - y)
    first = derivative(np.eye(64), 1 / 64)
    second = first @ first
    strengths, modes = np.linalg.eigh(-second)
    inverse = np.add.outer(strengths, strengths)
    inverse = np.where(inverse > 1e-6, 1 / np.maximum(inverse, 1e-6), 0)

    def rate(_, flat):
        w = flat.reshape(64, 64)
        stream = modes @ (inverse * (modes.T @ w @ modes)) @ modes.T
        advection = (stream @ first.T) * (first @ w) - (first @ stream) * (w @ first.T)
        return (1e-3 * (second @ w + w @ second) - advection + 0.1 * (np.sin(x + y) + np.cos(x + y))).ravel()

    expected = solve_ivp(rate, (0, 1), initial.ravel(), rtol=1e-7, atol=1e-9).y[:, -1].reshape(64, 64)
    assert abs(expected - initial).max() > 1
    np.testing.assert_allclose(navier_stokes.solve(initial[None, ::2, ::2])[0], expected[::2, ::2], atol=2e-3)


def test_kuramoto_sivashinsky_matches_finite_differences():
    x = 2 * np.pi * np.arange(128) / 128
    initial = np.cos(x) * (1 + np.sin(2 * x)) + np.sin(4 * x)
    first = derivative(np.eye(128), 32 / 128)
    linear = -first @ first - np.linalg.matrix_power(first, 4)
    expected = solve_ivp(
        lambda _, u: linear @ u - first @ u**2 / 2, (0, 5), initial, "LSODA", range(6), rtol=1e-8, atol=1e-10
    )
    run = kuramoto_sivashinsky.solve(initial[None, ::2], frames=6)[0]
    np.testing.assert_allclose(run, expected.y.T[:, ::2], atol=1e-3)


def test_random_fields_have_unit_variance_and_the_stated_spectrum():
    fields = random_field(np.random.default_rng(0), 4000, 16, 2, tau=6, power=2)
    power = (abs(np.fft.fft2(fields)) ** 2).mean(0)
    assert fields.var() == pytest.approx(1, abs=0.03)
    assert power[3, 4] / power[1, 0] == pytest.approx(((4 * np.pi**2 + 36) / (100 * np.pi**2 + 36)) ** 2, 0.1)


@pytest.mark.parametrize("name", GRID_PROBLEMS)
def test_splits_are_repeatable_and_the_shifted_one_varies_more(name):
    problem = GRID_PROBLEMS[name]
    test, again, shifted = (problem.sample(split, 6, 32) for split in ("test", "test", "ood-shifted"))
    np.testing.assert_array_equal(test["outputs"], again["outputs"])
    assert np.isfinite(shifted["outputs"]).all()
    familiar, novel = (s["outputs"][:, 0] if problem.trajectories else s["inputs"] for s in (test, shifted))
    assert abs(np.diff(novel)).mean() > 1.2 * abs(np.diff(familiar)).mean()


@pytest.mark.parametrize("options", [{"split": "other"}, {"functions": 0}, {"points": 4}, {"points": 5000}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        GRID_PROBLEMS["burgers"].sample(**options)
