"""The defaults beyond the five problems: other operators, shared points, other units and noisy outputs."""

import argparse

import numpy as np
from error_bars import record_error_bars
from record import record
from scipy.integrate import cumulative_trapezoid
from scipy.special import expit, logit

import pyro_ops
from pyro_ops.problems import PROBLEMS, Problem

METHOD = """`fit(DeepONet(data), data)`; one run each, tested on 500 fresh functions. Burgers' equation has
viscosity 0.03, and maps u(x, 0) to u(x, 0.3) on 100 shared points. Poisson's is −u″ = a with zero ends, which
is exactly linear, on 100 shared points. Logistic growth is s′ = 3 a s (1 − s) from s = 0.3, at 20 points for
each function. The rod is −(exp(a/2) u′)′ = 1 with zero ends, on 100 shared points. Logistic growth had no
part in any choice of method or constant. The noisy pendulum is `swinging-pendulum` in other units
(inputs 10⁵ + 10³ u, seconds as milliseconds, angles × 10⁻⁴) with Gaussian noise of 0.05 radians. Its NMSE is
against the clean solution, its coverage against noisy outputs, and "noise" is the median `aleatoric_std` over
the true noise."""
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


def clean(name, problem):
    train, test = problem.sample("train"), problem.sample("test", 500)
    posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train)
    scores = posterior.evaluate(test)
    record_error_bars(name, posterior, problem, test)
    return {"NMSE": scores["nmse"], "ridge": posterior.summary["ridge_nmse"], "coverage": scores["coverage"]}


def noisy(_, problem, noise=0.05):
    generator = np.random.default_rng(0)

    def measured(data, noise):
        outputs = data.outputs.double().numpy() + noise * generator.normal(size=data.outputs.shape)
        return pyro_ops.Data(1e5 + 1e3 * data.inputs.double(), 1e3 * data.coords, 1e-4 * outputs)

    train, test = measured(problem.sample("train"), noise), problem.sample("test", 500)
    posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train)
    return {
        "NMSE": posterior.evaluate(measured(test, 0))["nmse"],
        "coverage": posterior.evaluate(measured(test, noise))["coverage"],
        "α": posterior.summary["alpha"],
        "noise": float(np.median(posterior.predict(train[:500]).aleatoric_std) / noise / 1e-4),
    }


OPERATORS = {
    "Burgers": (clean, Problem(burgers, GRID[:, None], 1000, 100, 25, 3, field_at=np.sin(np.pi * GRID) ** 2)),
    "Poisson": (clean, Problem(poisson, LINE[:, None], 500, 100, 25, 3)),
    "logistic": (
        clean,
        Problem(lambda a: expit(logit(0.3) + 3 * integral(a)), LINE[:, None], 1500, 20, 25, 3),
    ),
    "rod": (clean, Problem(rod, LINE[:, None], 400, 100, 25, 3)),
    "noisy pendulum": (noisy, PROBLEMS["swinging-pendulum"]),
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("operators", nargs="*", default=list(OPERATORS))
for name in parser.parse_args().operators:
    measure, problem = OPERATORS[name]
    row = {"operator": name} | measure(name, problem)
    record("12-other-operators", "DeepONet: other operators", METHOD, [row], key=("operator",))
