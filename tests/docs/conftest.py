import importlib
import shutil
import socket
import warnings
from pathlib import Path

import matplotlib
import pyro.infer
import pytest
import tqdm
from matplotlib import pyplot

import pyro_ops
from pyro_ops.mcmc.leapfrog import plain_leapfrog
from pyro_ops.models.schedule import Schedule
from pyro_ops.problems.grid_problem import GridProblem
from pyro_ops.problems.problem import Problem
from pyro_ops.problems.shapes import ShapeProblem

STEPS, FUNCTIONS = 3, 30
CHAINS = {"chains": 1, "warmup": 5, "draws": 8, "workers": 1}
CONSTANTS = {
    "pyro_ops.decisions.search._CHILDREN": 8,
    "pyro_ops.decisions.search._EVEN": 16,
    "pyro_ops.comparison.distances._GUIDE_DRAWS": 16,
    "pyro_ops.decisions.suggestion._CANDIDATES": 64,
    "pyro_ops.fitting.folds.FOLDS": 2,
    "pyro_ops.inference.sampler._MAX_ROUNDS": 1,
    "pyro_ops.inference.sampler._MAX_STRETCHES": 1,
    "pyro_ops.inference.sampler._STRETCH": 4,
    "pyro_ops.inference.tempering._MAX_STAGES": 1,
    "pyro_ops.mcmc.chain._CURVATURES": 2,
    "pyro_ops.models.shape._DEPTH": 1,
    "pyro_ops.models.shape._WIDTH": 4,
    "pyro_ops.networks.tempering._MAX_STAGES": 1,
    "pyro_ops.nuts_kernel._MAX_DOUBLINGS": 2,
    "pyro_ops.nuts_kernel._MAX_IN_LEAF": 1,
    "pyro_ops.physics.correction._POINTS": 32,
    "pyro_ops.problems.navier_stokes._MIN_POINTS": 16,
}


@pytest.fixture
def small_and_offline(hasty, monkeypatch, tmp_path):
    """An empty folder beside the sample files, in which all training, sampling and solving is cut short."""

    def overrule(owner, name, **settings):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: real(*given, **named | settings))

    fitting = importlib.import_module("pyro_ops.fitting.fit")
    request, sample, on_grid = fitting.Request, Problem.sample, GridProblem.sample

    def few_steps(**given):
        return request(**given | {"schedule": given["schedule"] | {"steps": STEPS}})

    def few_functions(problem, split="train", functions=None, points=None, seed=0):
        return sample(
            problem, split, min(functions or FUNCTIONS, FUNCTIONS if split == "train" else 3), points, seed
        )

    def few_fields(problem, split="train", functions=None, points=None, seed=0):
        count = (4 if problem.trajectories else FUNCTIONS) if split == "train" else 2
        arrays = on_grid(problem, split, count, 32 if problem.dim == 1 else 8, seed)
        return {"outputs": arrays["outputs"][:, :6]} if problem.trajectories else arrays

    def few_meshes(problem, folder, split, *_, write=ShapeProblem.write):
        return write(problem, folder, split, 10 if split == "train" else 1, problem.nodes // 4)

    def connect(_, address):
        raise AssertionError(f"a snippet tried to reach {address}")

    for name, value in CONSTANTS.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setattr(fitting, "Request", few_steps)
    monkeypatch.setattr(Problem, "sample", few_functions)
    monkeypatch.setattr(GridProblem, "sample", few_fields)
    monkeypatch.setattr(ShapeProblem, "write", few_meshes)
    monkeypatch.setattr(tqdm, "trange", lambda _: range(STEPS))
    monkeypatch.setattr(socket.socket, "connect", connect)
    monkeypatch.setattr("pyro_ops.models.fno.default_size", lambda *_: {"width": 4, "depth": 1, "modes": 2})
    monkeypatch.setattr("pyro_ops.mcmc.chain.compiled_leapfrog", plain_leapfrog)
    overrule(Schedule, "__init__", draws=8)
    overrule(pyro_ops.SDENet, "__init__", depth=2)
    overrule(pyro_ops, "nuts", **CHAINS)
    overrule(pyro_ops, "compare", **CHAINS, steps=STEPS)
    overrule(pyro_ops.Posterior, "sensitivity", runs=64)
    overrule(pyro_ops, "sweep", workers=1, seeds=1)
    overrule(pyro.infer, "MCMC", num_samples=4, warmup_steps=2)
    overrule(pyro.infer, "NUTS", max_tree_depth=2)

    samples, generated = (
        Path(__file__).parents[2] / "data",
        shutil.ignore_patterns("train.npz", "test.npz", "ood-*"),
    )
    shutil.copytree(samples, tmp_path / "data", ignore=generated)
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
        yield
    pyplot.close("all")
