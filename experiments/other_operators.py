"""Four more operators, beside the library's own test problems."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.special import expit, logit

from pyro_ops.problems import Problem

LINE = np.linspace(0, 1, 100)
GRID = np.arange(100) / 100


def burgers(initial, viscosity=0.03, steps=600):
    """Fourier modes, with an integrating factor and the midpoint rule."""
    waves, dt = 2j * np.pi * np.fft.rfftfreq(100, 1 / 100), 0.3 / steps
    half = np.exp(viscosity * waves**2 * dt / 2)

    def advection(modes):
        return -waves / 2 * np.fft.rfft(np.fft.irfft(modes) ** 2)

    modes = np.fft.rfft(initial)
    for _ in range(steps):
        modes = half**2 * modes + dt * half * advection(half * (modes + dt / 2 * advection(modes)))
    return np.fft.irfft(modes)


def integral(values):
    return cumulative_trapezoid(values, LINE, initial=0)


def poisson(source):
    twice = integral(integral(source))
    return LINE * twice[:, -1:] - twice


def rod(field):
    resistance = np.exp(-field / 2)
    unit, loaded = integral(resistance), integral(LINE * resistance)
    return unit * loaded[:, -1:] / unit[:, -1:] - loaded


OPERATORS = {
    "Burgers": Problem(burgers, GRID[:, None], 1000, 100, 25, 3, field_at=np.sin(np.pi * GRID) ** 2),
    "Poisson": Problem(poisson, LINE[:, None], 500, 100, 25, 3),
    "logistic": Problem(lambda a: expit(logit(0.3) + 3 * integral(a)), LINE[:, None], 1500, 20, 25, 3),
    "rod": Problem(rod, LINE[:, None], 400, 100, 25, 3),
}
