"""What is inferred from a design alone. No model is fitted here."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, special, stats
from scipy.stats import qmc

from pyro_ops import Data, InputError
from pyro_ops.data import Signature
from pyro_ops.decisions.failures import Failures, laplace
from pyro_ops.decisions.region import Region
from pyro_ops.decisions.space import DesignSpace

RUNS = 40


@pytest.fixture
def random():
    return np.random.default_rng(0)


def region_of(design, steps=None, independent=False):
    design = pd.DataFrame(design)
    data = Data(design.rename(columns=str), outputs=np.zeros((len(design), 1)))
    table = torch.cat(data.fields, 1).double().unique(dim=0)
    space = DesignSpace(
        table, torch.tensor(0), torch.stack(table.aminmax(dim=0)), table[:0], table, table[:0]
    )
    return Region.of(Signature.of(data).flat_inputs, space, steps or {}, independent)


def new_runs(design, **options):
    region = region_of(design, **options)
    unit = qmc.Sobol(len(region.values), seed=0).random(256)
    table, possible = region.possible_runs(unit, np.random.default_rng(0))
    assert possible.mean() > 0.9
    return pd.DataFrame(table[possible], columns=region.names)


def grid(*levels):
    return pd.DataFrame(product(*levels), columns=[*"abcde"][: len(levels)])


def to_digits(values, digits):
    return [float(f"{value:.{digits}g}") for value in values]


def test_a_random_design_keeps_its_steps_and_lists(random):
    allowed = {
        "bolts": [2, 4, 6, 8],
        "thread": [6, 8, 10, 12, 16, 20],
        "teeth": np.arange(11, 60),
        "plies": np.arange(1, 60, 2),
        "gauge": np.arange(4, 60) / 4,
        "flip": [-1, 1],
    }
    design = {name: random.choice(values, RUNS) for name, values in allowed.items()}
    runs = new_runs(design | {"load": random.random(RUNS).round(3), "fixed": 3.5})
    for name, values in allowed.items():
        assert {*runs[name]} == {
            value for value in values if design[name].min() <= value <= design[name].max()
        }
    assert runs["load"].nunique() > 250 and {*runs["fixed"]} == {3.5}


def test_counts_stay_whole_with_no_continuous_input_beside_them(random):
    runs = new_runs(
        {"a": random.choice([2, 4, 6, 8], 25), "b": random.integers(1, 4, 25), "c": random.integers(1, 6, 25)}
    )
    assert [{*runs[name]} for name in "abc"] == [{2, 4, 6, 8}, {1, 2, 3}, {1, 2, 3, 4, 5}]


CORNERS = grid(*[[-1, 1]] * 3).to_numpy()
PLANNED = {
    "halves": grid(*[[0, 0.5, 1]] * 3),
    "coded": grid(*[[-1, 0, 1]] * 3),
    "numbered": grid(*[[1, 2, 3]] * 3),
    "two levels": grid(*[[0, 1]] * 3),
    "tens": grid(*[[10, 20, 30]] * 3),
    "one run lost": grid(*[[-1, 0, 1]] * 2)[1:],
    "sweep": grid([10, 20, 30], np.linspace(0, 1, 12)),
    "one input": grid(range(5, 16)),
    "fractional": grid(*[[-1, 1]] * 5).eval("f = a * b").eval("g = c * d * e"),
    "one at a time": np.concatenate([np.kron(np.eye(3), np.arange(1, 7)[:, None] / 6), np.zeros((1, 3))]),
    "composite": np.concatenate([CORNERS, np.eye(3), -np.eye(3), np.zeros((1, 3))]),
}


@pytest.mark.parametrize("name", PLANNED)
def test_the_levels_of_a_planned_design_are_not_the_only_values(name):
    region = region_of(PLANNED[name])
    assert region.ties() + region.loose_ties() == []
    assert (new_runs(PLANNED[name]).nunique() >= 21).all()


def test_a_count_in_a_grid_stays_whole_until_the_user_says_otherwise():
    design = grid([2, 3, 4], [0.1, 0.2, 0.3], [10, 20, 30])
    runs, (kept, between) = new_runs(design), region_of(design).notes()
    assert {*runs["a"]} == {2, 3, 4} and {*runs["c"]} == {*range(10, 31)}
    assert kept.startswith("Kept a, c whole. --step") and between.startswith("The levels of b, c")
    runs = new_runs(design, steps={"a": 0, "b": 0.05, "c": 4})
    assert runs["a"].nunique() > 250 and {*runs["b"]} == {0.1, 0.15, 0.2, 0.25, 0.3}
    assert {*runs["c"]} == {12, 16, 20, 24, 28}


@pytest.mark.parametrize(
    ("steps", "message"),
    [({"z": 1}, "inputs are a, b"), ({"a": -1}, "above 0"), ({"b": 1}, "no multiple of 1")],
)
def test_a_bad_step_is_refused(steps, message):
    with pytest.raises(InputError, match=message):
        region_of(grid([2, 3, 4], [0.1, 0.2, 0.3]), steps)


@pytest.mark.parametrize(
    ("parts", "runs", "places", "total"), [(3, 8, 3, 1), (5, 30, 2, 1), (3, 30, 0, 100), (16, 50, 4, 1)]
)
def test_rounded_fractions_sum_exactly_to_their_total(random, parts, runs, places, total):
    fractions = (total * random.dirichlet(np.full(parts, 2), runs)).round(places)
    new = new_runs(np.column_stack([fractions, random.random(runs)])).to_numpy()[:, :parts]
    assert new.sum(1) == pytest.approx(total, abs=1e-9)
    assert (new >= fractions.min(0)).all() and (new <= fractions.max(0)).all()
    assert (new.std(0) > 0.6 * fractions.std(0)).all()
    assert (new == new.round()).all() == (places == 0)


def test_a_fraction_that_is_given_a_step_keeps_it_and_the_total(random):
    runs = new_runs(random.dirichlet([2, 2, 2], RUNS).round(3), steps={"2": 0.1})
    assert runs.sum(axis=1).to_numpy() == pytest.approx(1) and (runs["2"] == runs["2"].round(1)).all()
    assert runs["2"].nunique() > 4 and runs["0"].nunique() > 100


def test_a_simplex_lattice_is_filled_in_and_indicators_are_not(random):
    runs = new_runs(grid(*[[0, 0.5, 1]] * 3).query("a + b + c == 1"))
    assert runs.sum(axis=1).to_numpy() == pytest.approx(1) and runs["a"].nunique() > 100
    runs = new_runs(np.column_stack([np.eye(3)[random.integers(3, size=20)], random.random(20)]))
    assert np.unique(runs.iloc[:, :3], axis=0).tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("formula", "error"),
    [
        ("2.5 * a - 0.3 * b + 7", 1e-9),
        ("a * b", 1e-9),
        ("b / a**2", 1e-9),
        ("sqrt(a**2 + b**2)", 1e-9),
        ("a * c + b", 1e-9),
        ("c / a", 1e-9),
        ("sin(3 * a)", 1e-4),
        ("a / (a + b)", 5e-3),
    ],
)
def test_a_column_that_follows_from_others_still_does(random, formula, error):
    design = pd.DataFrame(random.uniform([1, 2, -1], [3, 5, 1], (RUNS, 3)), columns=[*"abc"])
    design["y"] = design.eval(formula)
    for given, allowed in ((design, error), (design.apply(to_digits, digits=4), 0.02)):
        runs = new_runs(given)
        assert (runs["y"] - runs.eval(formula)).abs().max() < allowed * design["y"].std()
        assert (runs.std() > 0.6 * design.std()).all()
    free = new_runs(design, independent=True)
    assert (free["y"] - free.eval(formula)).abs().max() > design["y"].std()


def test_a_thin_wall_is_not_taken_for_rounding(random):
    inner = random.uniform(50, 200, RUNS)
    wall = new_runs({"inner": inner, "outer": inner + random.uniform(1, 2, RUNS)}).eval("outer - inner")
    assert 0.9 < wall.min() < 1.2 and 1.8 < wall.max() < 2.1


def test_a_material_brings_its_properties(random):
    densities = {"aluminium": 2700, "steel": 7800, "titanium": 4500}
    design = pd.DataFrame({"metal": random.choice([*densities], RUNS), "volume": random.uniform(1, 3, RUNS)})
    design = design.assign(density=design["metal"].map(densities)).eval("mass = density * volume")
    assert region_of(design).ties() == ["density as metal fixes it", "mass = volume × density"]
    runs = new_runs(design)
    assert {*zip(runs["metal"], runs["density"], strict=True)} == {*enumerate(densities.values())}
    assert runs["mass"].to_numpy() == pytest.approx(runs.eval("density * volume").to_numpy())


def test_an_order_and_a_balance_that_was_left_out_are_kept(random):
    design = np.column_stack([10 * np.sort(random.random((60, 2))), random.dirichlet(np.ones(4), 60)[:, :3]])
    assert sorted(region_of(design).ties()) == ["0 < 1", "2 + 3 + 4 <= 1"]
    runs = new_runs(design).to_numpy()
    assert (runs[:, 0] < runs[:, 1]).all() and 0.98 < runs[:, 2:].sum(1).max() <= 1


X = np.linspace(0, 1, 24)
CURVES = {
    "modes": lambda random: random.normal(size=(RUNS, 4)) @ np.sin(np.pi * np.arange(1, 5)[:, None] * X),
    "bump": lambda random: np.exp(-(((X - random.uniform(0.2, 0.8, (RUNS, 1))) / 0.1) ** 2)),
    "rising": lambda random: random.random((RUNS, 24)).cumsum(1),
}


@pytest.mark.parametrize("name", CURVES)
def test_new_curves_look_like_the_old(random, name):
    old = CURVES[name](random)
    runs = new_runs(pd.DataFrame(old).add_prefix("u").assign(plies=random.integers(1, 5, RUNS)))
    new = runs.to_numpy()[:, :24]
    assert 0.7 < np.abs(np.diff(new, 2)).mean() / np.abs(np.diff(old, 2)).mean() < 1.1
    assert 0.7 < new.std(0).mean() / old.std(0).mean() < 1.1 and len(np.unique(new, axis=0)) == len(new)
    assert {*runs["plies"]} == {1, 2, 3, 4}
    own = {
        "modes": np.abs(new[:, [0, -1]]).max() < 1e-9,
        "bump": new.min() >= 0 and new.max(1).min() > 0.9,
        "rising": (np.diff(new) > 0).all(),
    }
    assert own[name]


def test_strong_dependence_is_named_but_not_enforced(random):
    a, b, noise = random.normal(size=(3, RUNS))
    region = region_of({"a": a, "b": b, "c": np.exp(a + 0.4 * noise)})
    assert region.loose_ties() == ["a, c vary together"] and not region.formulas


def test_small_random_designs_raise_few_false_alarms(random):
    draws = [
        random.random,
        lambda size: np.exp(2 * random.normal(size=size)),
        lambda size: random.integers(1, 6, size),
    ]
    regions = [
        region_of(draw((runs, inputs)))
        for draw, runs, inputs in product(draws, (5, 6, 8, 12, 20), (2, 3, 5, 8))
    ]
    assert sum(bool(region.ties() + region.loose_ties()) for region in regions) <= 1


def test_laplaces_evidence_is_near_the_integral():
    # Runs that share one log odds, with variance 4, leave an integral in one dimension.
    failed = np.arange(30) < 9
    exact = integrate.quad(
        lambda f: stats.norm(0, 2).pdf(f) * special.expit(f) ** 9 * special.expit(-f) ** 21, -8, 8, epsabs=0
    )
    assert laplace(np.full((30, 30), 4.0), failed)[0] == pytest.approx(np.log(exact[0]), abs=0.02)


@pytest.mark.parametrize(
    "rule", ["a > 0.55 and b > 0.55", "a + b - c > 0.9", "(a - 0.5)**2 + (b - 0.5)**2 < 0.07"]
)
def test_a_region_of_failure_is_avoided_and_the_rest_is_not(random, rule):
    old, new = (pd.DataFrame(random.random((runs, 4)), columns=[*"abcd"]) for runs in (60, 2000))
    failures = Failures.of(old[~old.eval(rule)].to_numpy(), old[old.eval(rule)].to_numpy())
    avoided, fails = failures.avoided(new.to_numpy()), new.eval(rule).to_numpy()
    assert fails.mean() > 0.15 and fails[~avoided].mean() < 0.05 and avoided[~fails].mean() < 0.25
    assert failures.rates[3] == 0


def test_runs_that_fail_at_random_rule_out_little(random):
    old = random.random((60, 4))
    failures = Failures.of(old[8:], old[:8])
    assert not failures.rates.any() and failures.success(old) == pytest.approx(52 / 60, abs=0.02)
    assert 0.05 < failures.avoided(random.random((2000, 4))).mean() < 0.25
