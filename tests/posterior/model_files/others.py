"""Models whose questions are not plain arrays, or whose files need code. Never change either."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas
import torch
from scipy.signal import lfilter

import pyro_ops
from pyro_ops import Data
from pyro_ops.data.labelled import Labelled
from pyro_ops.meshes.run_mesh import RunMesh

X = np.linspace(0, 1, 8)


class Case(NamedTuple):
    fit: Callable[[], pyro_ops.Posterior]
    question: Any
    code: dict[str, Any] = {}  # noqa: RUF012

    def answers(self, posterior):
        found = posterior.predict(self.question, draws=1000)
        return {"mean": found.mean, "std": found.std}


def uniform(*shape):
    return np.random.default_rng(0).uniform(1, 2, shape)


def strips(design):
    """Rectangles of the given length, under the given load. A longer one has more nodes."""
    points, meshes, fields = [], [], []
    for length, load in design:
        numbers = np.arange(8 * int(8 * length)).reshape(-1, 8)
        own = np.indices(numbers.shape).reshape(2, -1).T * [length / (len(numbers) - 1), 1 / 7]
        quads = np.stack([numbers[:-1, :-1], numbers[1:, :-1], numbers[1:, 1:], numbers[:-1, 1:]], -1)
        meshes.append(RunMesh({"points": np.pad(own, [(0, 0), (0, 1)]), "0 quad": quads.reshape(-1, 4)}))
        points.append(own)
        fields.append(load * own[:, 0] * (length - own[:, 0]) + own[:, 1])
    return Data(
        np.array(design), Labelled(points, per_run=True, meshes=meshes), Labelled(fields, per_run=True)
    )


def fitted(build, data, steps=100, **options):
    return pyro_ops.fit(build(data, **options), data, steps=steps)


def levels():
    table = pandas.DataFrame(uniform(22, 2), columns=["a", "b"]).assign(mesh=[2] * 6 + [1] * 16)
    return Data(table, X, np.sin(np.outer(table.a, X)) * (table.b + 0.1 * table.mesh).to_numpy()[:, None])


def history():
    load = np.random.default_rng(0).normal(size=(1, 600))
    return pyro_ops.records(load, np.tanh(lfilter([0, 0.5], [1, -0.8], load)) + 0.05 * uniform(1, 600))


def gaps():
    inputs = np.sin(uniform(60, 1) * 3 * X)
    return Data(np.where(uniform(60, 8) < 1.1, np.nan, inputs), X, inputs.cumsum(1), missing_sensors=True)


def module():
    return torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Tanh(), torch.nn.Linear(4, 8))


def with_error_bars():
    data = Data(uniform(60, 2), outputs=np.sin(uniform(60, 2)[:, :1] * X))
    return pyro_ops.error_bars(module(), data[:30], validation=data[30:])


DECAY = (
    pyro_ops.Residual(lambda u, inputs, _: u.d(0) + inputs[:, :1] * u.value, X[:, None], name="equation"),
    pyro_ops.Residual(lambda u, inputs, _: u.value - inputs[:, 1:], X[:1, None], name="start"),
)


def from_the_equation():
    data = Data(uniform(60, 2), X)
    return pyro_ops.fit(pyro_ops.DeepONet(data, width=4, depth=2), data, terms=DECAY, steps=100)


DESIGNS = np.array([[1.3, 1.5], [1.7, 1.2]])
OTHERS = {
    "shape": Case(
        lambda: fitted(pyro_ops.ShapeOperator, strips(uniform(24, 2)), width=4, depth=1, modes=4),
        strips(DESIGNS),
    ),
    "remeshed": Case(
        lambda: fitted(pyro_ops.NonlinearReadout, strips(uniform(20, 2)), width=4, depth=2), strips(DESIGNS)
    ),
    "multi-fidelity": Case(
        lambda: fitted(pyro_ops.MultiFidelity, levels(), fidelity="mesh:2", readout=False),
        pandas.DataFrame(DESIGNS, columns=["a", "b"]).assign(mesh=[1, 2]),
    ),
    "state-space": Case(
        lambda: fitted(pyro_ops.StateSpace, history(), order=1, width=2), np.sin(np.arange(40) / 3)
    ),
    "missing-sensors": Case(
        lambda: fitted(pyro_ops.DeepONet, gaps(), width=4, depth=2),
        Data(np.where(X < 0.8, np.sin(4 * X), np.nan)[None], X, missing_sensors=True),
    ),
    "module": Case(with_error_bars, DESIGNS, {"module": module()}),
    "physics": Case(from_the_equation, DESIGNS, {"terms": DECAY}),
}
