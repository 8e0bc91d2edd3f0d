"""The defaults beyond the five problems: a harder operator, other units, shared points and noisy outputs."""

import numpy as np
from measure import width
from record import record

import pyro_ops
from pyro_ops.problems import PROBLEMS, Problem

METHOD = """`pyro_ops.fit` with defaults; one run each, tested on 500 fresh functions. Burgers' equation
(viscosity 0.03, periodic, u(x, 0) to u(x, 0.3)) has 1,000 functions on 100 shared points. The noisy
pendulum is `swinging-pendulum` in other units (inputs 10⁵ + 10³ u, seconds as milliseconds, angles × 10⁻⁴)
with Gaussian noise of 0.05 radians. Its NMSE is against the clean solution, its coverage against noisy
outputs, and "noise" is the median `aleatoric_std` over the true noise. "Rough" inputs have length scale
0.2, and "large" ones twice the amplitude. Width is the median `std` over the median absolute error."""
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


def as_measured(data, noise, generator):
    outputs = data.outputs.double().numpy() + noise * generator.normal(size=data.outputs.shape)
    return pyro_ops.Data(1e5 + 1e3 * data.inputs.double(), 1e3 * data.coords, 1e-4 * outputs)


def row(name, problem, observe, noise=0.0):
    train = observe(problem.sample("train"), noise)
    posterior = pyro_ops.fit(pyro_ops.DeepONet(train), train)
    clean = problem.sample("test", 500)
    large = 2 * clean.inputs.double().numpy()
    sets = {"": clean, "rough ": problem.sample("ood-rough", 300)}
    sets["large "] = pyro_ops.Data(large, clean.coords, problem.solve(large))
    result = {"operator": name, "NMSE": posterior.evaluate(observe(clean, 0))["nmse"]}
    result["ridge"] = posterior.summary["ridge_nmse"]
    result["noise"] = (
        float(np.median(posterior.predict(train[:500]).aleatoric_std) / noise / 1e-4) if noise else None
    )
    for label, data in sets.items():
        seen = observe(data, noise)
        result |= {
            f"{label}coverage": posterior.evaluate(seen)["coverage"],
            f"{label}width": width(posterior, seen),
        }
    record("12-other-operators", "DeepONet: other operators", METHOD, [result], key=("operator",))


generator = np.random.default_rng(0)
shocks = Problem(burgers, GRID[:, None], 1000, 100, 25, 3, field_at=np.sin(np.pi * GRID) ** 2)
row("Burgers", shocks, lambda data, noise: data)
row(
    "noisy pendulum",
    PROBLEMS["swinging-pendulum"],
    lambda data, noise: as_measured(data, noise, generator),
    0.05,
)
