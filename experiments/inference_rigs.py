"""Simulated test rigs: a simulator, its ranges, and where it is read. None was used in designing `infer`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from design_problems import STUDIES
from scipy.stats import qmc

import pyro_ops

NOISE = 0.03  # of each result's standard deviation between runs


class Rig(NamedTuple):
    ranges: dict[str, tuple[float, float]]
    solve: Callable[..., np.ndarray]  # parameters to (points, results)
    coords: np.ndarray | None  # (points, dim)
    runs: int
    known: tuple[str, ...] = ()
    tests: int = 1

    def simulate(self, design: np.ndarray) -> np.ndarray:
        return np.stack([self.solve(*row) for row in design])

    def design(self, unit: np.ndarray) -> np.ndarray:
        return qmc.scale(unit, *zip(*self.ranges.values(), strict=True))

    def fitted(self) -> tuple[pyro_ops.Posterior, np.ndarray]:
        """The default surrogate, and each result's noise."""
        design = self.design(qmc.LatinHypercube(len(self.ranges), seed=0).random(self.runs))
        results = self.simulate(design)
        outputs = results[:, 0] if self.coords is None else results
        inputs = pd.DataFrame(design, columns=[*self.ranges])
        data = pyro_ops.Data(inputs, self.coords, outputs, channels_last=self.coords is None)
        posterior = pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False)
        return posterior, NOISE * np.sqrt(results.var(0).mean(0))

    def measured(
        self, posterior: pyro_ops.Posterior, noise: np.ndarray, effect: float, rng: np.random.Generator
    ) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """Random true values, and readings that hold a missing effect of `effect` times the noise."""
        names, signature = [*self.ranges], posterior.model.signature
        unit = np.tile(rng.random(len(names)), (self.tests, 1))
        varied = [names.index(name) for name in self.known]
        unit[:, varied] = rng.random((self.tests, len(varied)))
        design = self.design(unit)
        values = self.simulate(design).reshape(-1, len(noise))
        table = {names[n]: np.repeat(design[:, n], len(values) // self.tests) for n in varied}
        if self.coords is not None:
            columns = zip(signature.coord_columns, np.tile(self.coords, (self.tests, 1)).T, strict=True)
            table |= {column.name: own for column, own in columns}
        errors = rng.normal(size=values.shape)
        errors[:, 0] += effect * missing_effect(np.column_stack([*table.values()]), rng)
        readings = zip(signature.output_columns, (values + noise * errors).T, strict=True)
        truth = {name: design[0, n] for n, name in enumerate(names) if n not in varied}
        return truth, table | {column.name: own for column, own in readings}


def missing_effect(conditions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A wave, a bump or a quadratic drift along a random direction, with a root-mean-square of one."""
    along = conditions / np.ptp(conditions, axis=0) @ rng.normal(size=conditions.shape[1])
    along, (a, b) = (along - along.min()) / np.ptp(along), rng.random(2)
    shapes = np.sin(2 * np.pi * ((1 + a) * along + b)), np.exp(-(((along - a) / 0.15) ** 2)), along**2
    shape = shapes[rng.integers(3)]
    return rng.choice([-1, 1]) * shape / np.sqrt(np.mean(shape**2))


def probed(name: str, probes: int, runs: int) -> Rig:
    """A finite-element study, read at some of its nodes, away from the outer edges."""
    study = STUDIES[name]
    nodes = study.solve(*study.design(1, 0)[0])[0].p.T
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.abs(nodes - 0.5).max(1) < 0.45))[:probes]
    ranges = {name.split(" [")[0]: ends for name, ends in study.ranges.items()}
    return Rig(ranges, lambda *given: study.solve(*given)[1][chosen], nodes[chosen], runs)


TIMES = np.linspace(0.25, 6, 15)[:, None]
PULSE = np.linspace(0.5, 40, 40)[:, None]


def reactions(first, second, feed):
    """The intermediate of A → B → C. Swapping the rates, with another feed, gives the same curve."""
    return feed * first * (np.exp(-first * TIMES) - np.exp(-second * TIMES)) / (second - first)


def battery(ohmic, polarisation, relaxation, current):
    """The drop in voltage during a pulse of 20 s, and after it."""
    charged = 1 - np.exp(-PULSE.clip(max=20) / relaxation)
    return current * (
        ohmic * (PULSE <= 20) + polarisation * charged * np.exp(-(PULSE - 20).clip(0) / relaxation)
    )


def cantilever(rigidity, clamp, mass, length, weight):
    """The sag and the frequency of a beam with a weight at its tip, in a clamp that gives."""
    compliance = length**3 / (3 * rigidity) + length**2 / clamp
    sag = 9.81 * (weight + 0.375 * mass * length) * compliance
    return np.array([[sag, (compliance * (weight + 0.24 * mass * length)) ** -0.5 / (2 * np.pi)]])


RIGS = {
    "boundary layer": probed("boundary layer", 15, 60),
    "thermoelastic plate": probed("thermoelastic plate", 12, 80),
    "two reactions": Rig({"first": (0.3, 2), "second": (0.3, 2), "feed": (0.5, 2)}, reactions, TIMES, 50),
    "battery pulse": Rig(
        {"ohmic": (0.01, 0.04), "polarisation": (0.01, 0.04), "relaxation": (3, 15), "current": (1, 3)},
        battery,
        PULSE,
        50,
        ("current",),
        2,
    ),
    "cantilever": Rig(
        {"rigidity": (100, 200), "clamp": (1e3, 4e3), "mass": (1, 3), "length": (0.5, 1), "weight": (1, 4)},
        cantilever,
        None,
        60,
        ("length", "weight"),
        10,
    ),
}
# Its surrogate's error is several times the noise, so a missing effect can hide in that.
CRUDE = {"heat source": probed("heat source", 15, 40)}
