import numpy as np
import pytest
from scipy.integrate import solve_ivp

from pyro_ops.problems import advection_diffusion, antiderivative, diffusion_reaction, pendulum


def order(error, coarse=21):
    return np.log2(error(coarse) / error(2 * coarse - 1))


def test_antiderivative_is_exact_for_cubics_and_fourth_order():
    x = np.linspace(0, 1, 100)
    np.testing.assert_allclose(antiderivative.solve(4 * x[None] ** 3 - 1)[0], x**4 - x, atol=1e-13)

    def error(sensors):
        x = np.linspace(0, 1, sensors)
        return abs(antiderivative.solve(np.cos(5 * x)[None])[0] - np.sin(5 * x) / 5).max()

    assert order(error) > 3.8


@pytest.mark.parametrize("gain", [1, 15])
def test_pendulum_follows_a_manufactured_solution_to_fourth_order(gain):
    def error(sensors):
        t = np.linspace(0, 1, sensors)
        angle = 2 * (1 - np.cos(3 * t))
        return abs(pendulum.solve((18 * np.cos(3 * t) / gain + np.sin(angle))[None], gain)[0] - angle).max()

    assert error(100) < 1e-5
    assert order(error, 161) > 3.8


def test_diffusion_is_second_order_against_the_exact_mode():
    def error(size):
        x = t = np.linspace(0, 1, size)
        rate = 0.1 * (2 * np.pi) ** 2
        exact = np.outer(np.sin(2 * np.pi * x), (1 - np.exp(-rate * t)) / rate)
        return abs(diffusion_reaction.solve(np.sin(2 * np.pi * x)[None], size, 0.1, 0)[0] - exact).max()

    assert order(error) == pytest.approx(2, abs=0.1)


def test_reaction_is_second_order_against_the_tangent():
    def error(times):
        solution = diffusion_reaction.solve(np.ones((1, 3)), times, diffusion=0, reaction=1)
        return abs(solution[0, 1] - np.tan(np.linspace(0, 1, times))).max()

    assert order(error, 81) == pytest.approx(2, abs=0.2)


def test_diffusion_reaction_defaults_agree_with_an_adaptive_solver():
    x = np.linspace(0, 1, 100)
    source = 3 + np.cos(4 * x)

    def rate(_, s):
        return 0.01 * np.diff(np.pad(s, 1), 2) * 99**2 + 0.01 * s**2 + source[1:-1]

    reference = solve_ivp(rate, (0, 1), np.zeros(98), t_eval=x, rtol=1e-7, atol=1e-9).y
    solution = diffusion_reaction.solve(source[None])[0]
    np.testing.assert_allclose(solution[1:-1, 20:], reference[:, 20:], atol=1e-4)
    assert not solution[[0, -1]].any()


@pytest.mark.parametrize("sensors", [100, 33])
def test_advection_diffusion_moves_and_damps_a_wave_exactly(sensors):
    x, t = np.linspace(0, 1, sensors)[:, None], np.linspace(0, 1, 100)
    exact = 2 + np.exp(-0.1 * (2 * np.pi) ** 2 * t) * np.sin(2 * np.pi * (x - t))
    np.testing.assert_allclose(advection_diffusion.solve(exact[None, :, 0])[0], exact, atol=1e-12)
