"""The kernel model on the designs that engineers draw, asked at random points of the same ranges."""

import warnings
from itertools import product

import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops import Data, ReliabilityWarning
from pyro_ops.fitting.folds import Design
from pyro_ops.networks import levels

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def grid(*counts):
    return np.array([*product(*(np.linspace(0, 1, count) for count in counts))])


def one_at_a_time(inputs, count):
    lines = [np.where(own, x, 0.5) for own in np.eye(inputs, dtype=bool) for x in np.linspace(0, 1, count)]
    return np.unique(lines, axis=0)


def scattered(runs, inputs, seed=0):
    return np.random.default_rng(seed).random((runs, inputs))


def additive(p):
    return np.cos(4 * p[:, 0]) + 1 / (p[:, 1] + 0.4) + p[:, -1] ** 4


def interacting(p):
    return additive(p) + 3 * (p[:, 0] - 0.5) * (p[:, 1] - 0.5)


def design_of(runs):
    return Design(torch.from_numpy(2 * np.unique(runs, axis=0) - 1), Data(runs, outputs=runs[:, 0]))


def fitted(runs, law):
    data = Data(runs, outputs=law(runs))
    return pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False)


def six_results(p):
    """One coarse input decides a function's coverage, so that is judged over several functions."""
    a, b, c = p[:, 0], p[:, 1], p[:, -1]
    laws = [additive(p), interacting(p), np.exp(a - 2 * b) + c, np.log(a + 0.2) * (1 + b * c)]
    return dict(zip("uvwxyz", [*laws, np.tanh(3 * a - 1) + b**2 - c, np.sin(2 * a + b + c)], strict=True))


@pytest.mark.parametrize(
    "runs", [grid(3, 3, 3), grid(3, 12), one_at_a_time(3, 7)], ids=["factorial", "sweep", "one at a time"]
)
def test_the_intervals_cover_between_the_runs_and_close_on_them(runs):
    posterior, new = fitted(runs, six_results), scattered(400, runs.shape[1])
    found, truth = posterior.predict(new), np.stack([*six_results(new).values()], 1)
    assert ((found.lower <= truth) & (truth <= found.upper)).mean() > 0.85
    assert np.median(found.std) < 6 * np.median(np.abs(found.mean - truth))
    assert np.median(posterior.predict(runs).std) < 0.1 * np.median(found.std)


def test_two_levels_warn_wherever_the_model_is_used_and_suggest_goes_between(tmp_path):
    fitted(grid(2, 2, 2), additive).save(tmp_path / "model")
    posterior, new = pyro_ops.load(tmp_path / "model"), scattered(200, 3)
    with pytest.warns(ReliabilityWarning, match="two levels cannot show curvature.*suggest"):
        found = posterior.predict(new)
    assert (np.abs(found.mean - additive(new)) < 1.96 * found.std).mean() > 0.85
    assert np.median(found.std) < 2 * additive(new).std()
    assert (np.abs(posterior.suggest(4).to_numpy() - 0.5).min(1) < 0.35).all()


def test_the_cross_validated_error_of_a_grid_is_not_flattered():
    posterior, new = fitted(grid(4, 8), additive), scattered(400, 2)
    claimed = posterior.summary["cross_validation"]["rmse"]
    assert 0.5 < claimed / posterior.evaluate(Data(new, outputs=additive(new)))["rmse"] < 20
    assert not posterior.summary["cautions"]


def sweeps_at(settings):
    return np.array([[*setting, x] for setting in settings for x in np.linspace(0, 1, 8)])


@pytest.mark.parametrize(
    ("runs", "kinds"),
    [
        (scattered(12, 1), []),
        (scattered(40, 5), []),
        (np.random.default_rng(0).dirichlet([1, 1, 1], 40), []),
        (np.column_stack([scattered(30, 2), np.arange(30) % 2]), []),
        (grid(3, 3, 3), []),
        (grid(3, 40), []),
        (grid(2, 9), ["two-levels"]),
        (np.vstack([grid(2, 2, 2), [0.5] * 3]), ["two-levels"]),
        (one_at_a_time(2, 5), ["one-at-a-time"]),
        (sweeps_at(scattered(5, 2)), ["few-settings"]),
        (np.repeat(grid(2, 2), 10, 0) * 0.95 + 0.05 * scattered(40, 2), ["crowded-runs"]),
    ],
)
def test_a_design_is_warned_of_for_what_it_cannot_show(runs, kinds):
    assert [caution.kind for caution in design_of(runs).cautions] == kinds


@pytest.mark.usefixtures("hasty")
def test_a_category_is_no_factor_of_two_levels():
    table = {"x": scattered(24, 1)[:, 0], "grade": ["steel", "brass", "lead"] * 8}
    data = Data(table, outputs=table["x"] ** 2 + np.arange(24) % 3)
    with warnings.catch_warnings(action="error", category=ReliabilityWarning):
        posterior = pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False)
    assert posterior.predict({"x": [0.5], "grade": ["lead"]}).std < 0.01


def test_folds_test_every_run_once_and_hide_whole_inner_levels():
    design = design_of(grid(3, 5))
    folds = design.folds()
    assert sorted(torch.cat(folds).tolist()) == [*range(15)]
    kept = [np.delete(design.runs.numpy(), design.hidden_with(fold), 0) for fold in folds]
    inner = [(0, 0.0), (1, -0.5), (1, 0.0), (1, 0.5)]
    assert all(any(level not in runs[:, place] for runs in kept) for place, level in inner)


def test_the_floor_is_zero_on_the_runs_and_falls_as_levels_are_added():
    def floor(count):
        runs = torch.from_numpy(2 * grid(count, count) - 1)
        sizes = levels.Sizes.of(
            runs, lambda new: (2 * new).sin().sum(1)[:, None, None], torch.ones(1).double()
        )
        least = levels.Floor(runs, sizes)
        assert least(runs).max() < 1e-8
        return least(torch.from_numpy(2 * scattered(100, 2) - 1)).mean()

    assert floor(2) > 3 * floor(3) > 100 * floor(6) > 0
