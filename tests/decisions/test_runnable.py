"""Suggestions that can be run, from a table on disk through a model file to the commands."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops import Data, InputError, ReliabilityWarning
from pyro_ops.cli import main

FILES = Path(__file__).parents[1] / "posterior" / "model_files"
pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def run(command, status=0):
    with warnings.catch_warnings():
        warnings.simplefilter("always", ReliabilityWarning)
        result = CliRunner().invoke(main, command.split())
    assert result.exit_code == status, result.output
    return result


def fails(runs):
    return (runs["heat"] > 0.55) & (runs["passes"] > 5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("alloy"), np.random.default_rng(0)
    runs = pd.DataFrame(random.dirichlet([3, 3, 3], 50).round(3), columns=["iron", "nickel", "chrome"])
    runs = runs.assign(passes=random.choice([2, 4, 6, 8], 50), heat=random.random(50).round(3))
    runs["strength"] = runs.eval("3 * nickel + log(passes) + sin(4 * heat)").mask(fails(runs))
    runs.loc[0, "heat"] = -999
    runs.to_csv(folder / "runs.csv", index=False)
    run(f"fit {folder}/runs.csv --inputs 0:5 --outputs strength --log passes --out {folder}/model")
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_suggestions_can_be_run_and_say_why():
    said = run("suggest model --count 12 --out next.csv").stderr
    runs = pd.read_csv("next.csv")
    assert runs.eval("iron + nickel + chrome").to_numpy() == pytest.approx(1, abs=1e-9)
    assert runs["passes"].dtype == int and {*runs["passes"]} <= {2, 4, 6, 8}
    assert runs["heat"].between(0, 1).all() and fails(runs).sum() <= 1
    for note in ("passes at 2, 4, 6, 8", "chrome = 1 - iron - nickel", "depends on passes, heat"):
        assert note in said


def test_the_user_can_say_otherwise():
    run("suggest model --count 12 --step passes=0 --step heat=0.25 --independent --out next.csv")
    runs = pd.read_csv("next.csv")
    assert (runs["passes"] % 1).any() and {*runs["heat"]} <= {0.25, 0.5, 0.75}
    assert runs.eval("iron + nickel + chrome").std() > 0.1
    assert "bolts=2" in run("suggest model --count 1 --step passes --out next.csv", 2).stderr
    with pytest.raises(InputError, match="taken as they are"):
        pyro_ops.load("model").suggest(1, runs, independent=True)


def test_candidates_that_would_fail_are_taken_last_and_with_a_warning():
    posterior = pyro_ops.load("model")
    candidates = pd.DataFrame(
        {"iron": 0.3, "nickel": 0.3, "chrome": 0.4, "passes": 8, "heat": [0.1, 0.9, 0.2, 0.8]}
    )
    assert {*posterior.suggest(2, candidates)["heat"]} == {0.1, 0.2}
    with pytest.warns(ReliabilityWarning, match="1 of the 3 suggested runs lie near"):
        assert {*posterior.suggest(3, candidates)["passes"]} == {8}


def test_sensitivity_warns_of_dependent_inputs():
    result = run("sensitivity model --runs 32 --json")
    assert json.loads(result.stdout)["dependence"] == ["chrome = 1 - iron - nickel"]
    assert "not independent" in result.stderr
    run("report model runs.csv --inputs 0:5 --outputs strength --out report.html")
    assert "in the runs:</strong> chrome = 1 - iron - nickel" in Path("report.html").read_text("utf-8")


def test_functions_are_chosen_away_from_those_that_failed():
    random, x = np.random.default_rng(0), np.linspace(0, 1, 80)
    old, new = (random.uniform(0, 1, (runs, 2)) for runs in (60, 100))
    modes = np.stack([np.ones(80), np.sin(3 * x)])
    data = Data(old @ modes, outputs=np.where(old[:, :1] > 0.7, np.nan, old))
    posterior = pyro_ops.fit(pyro_ops.DeepONet(data, width=8), data, steps=20, progress=False)
    assert (posterior.suggest(10, new @ modes).iloc[:, 0] > 0.75).sum() == 0


def test_a_version_2_file_suggests_within_its_ranges_and_says_what_it_lacks():
    old = pyro_ops.load(FILES / "named-2-kernel.safetensors")
    runs = old.suggest(3)
    assert len(runs.drop_duplicates()) == 3 and "fit again" in runs.attrs["notes"][-1]
    for column, (low, high) in zip(
        old.model.signature.flat_inputs, old.domain.space.ranges.T.tolist(), strict=True
    ):
        inside = (
            runs[column.name].isin(column.categories)
            if column.categories
            else runs[column.name].between(low, high)
        )
        assert inside.all()
