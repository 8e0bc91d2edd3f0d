import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import integrate, stats

import pyro_ops
from pyro_ops import Data, InputError, KernelDeepONet, ReliabilityWarning
from pyro_ops.cli import main
from pyro_ops.decisions.best import trade_off
from pyro_ops.decisions.forecast import Forecast
from pyro_ops.decisions.improvement import Improvement, log_expected_excess

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
DENSITY, STRENGTH = {"steel": 2.0, "alloy": 1.0}, {"steel": 1.5, "alloy": 1.0}
GOAL = {"minimise": "mass", "limits": ["stress<=50"]}
# Alloy is the lighter for its strength, and the fewest ribs are the lightest, so its width is 100 / (2 × 50).
LIGHTEST = 1.0 * 2**1.5


def design(runs):
    random = np.random.default_rng(0)
    columns = {"width [mm]": random.uniform(0.6, 2, runs), "ribs": random.integers(2, 6, runs)}
    return pd.DataFrame(columns | {"metal": random.choice([*DENSITY], runs)})


def solve(runs):
    width, ribs, metal = runs["width [mm]"], runs["ribs"], runs["metal"]
    mass, stress = metal.map(DENSITY) * width * ribs**1.5, 100 / (metal.map(STRENGTH) * width * ribs)
    return pd.DataFrame({"mass [kg]": mass, "stress": stress})


@pytest.fixture(autouse=True)
def _small_search(monkeypatch):
    monkeypatch.setattr("pyro_ops.decisions.search._EVEN", 64)
    monkeypatch.setattr("pyro_ops.decisions.search._CHILDREN", 32)


@pytest.fixture(scope="module")
def bracket():
    results = solve(design(30))
    results.iloc[1] = np.nan
    data = Data(design(30), outputs=results)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyro_ops.networks.kernel_posterior.STEPS", 14)
        patch.setattr("pyro_ops.models.kernel._KERNEL_DRAWS", (4, 4))
        return pyro_ops.fit(KernelDeepONet(data), data, progress=False)


@pytest.mark.parametrize("z", [-2000.0, -30.0, -2.0, 0.0, 3.0])
def test_the_expected_excess_against_quadrature(z):
    # With φ(z) taken out, the integrand is u exp(z u − u² / 2), which does not underflow.
    scaled = integrate.quad(lambda u: u * np.exp(z * u - u**2 / 2), 0, 40 / max(1, -z))[0]
    assert log_expected_excess(np.array(z)) == pytest.approx(stats.norm.logpdf(z) + np.log(scaled), abs=1e-4)


def test_the_gain_of_a_second_run_against_simulation():
    mean, std, correlations = (
        np.array([[0.0, -0.5], [0.2, 0.1]]),
        np.array([[1.0, 1.0], [1.5, 0.5]]),
        (0.8, 0.3),
    )
    directions = np.array([[[1.0, 0], [1, 0]], [[r, (1 - r**2) ** 0.5] for r in correlations]])
    runs, random = Forecast(mean, std, np.zeros((2, 2)), directions), np.random.default_rng(0)
    draws = mean[..., None] + std[..., None] * directions @ random.standard_normal((2, 400_000))
    draws[:, 1] = mean[:, 1:] + std[:, 1:] * directions[:, 1] @ random.standard_normal((2, 400_000))
    gains = np.where(draws[:, 1] <= 0.3, (0.5 - draws[:, 0]).clip(min=0), 0)
    first = Improvement.of(np.array([0.3]), 0.5, 2)
    assert np.exp(first.log_gain(runs)) == pytest.approx(gains.mean(1), rel=0.01)
    second = np.mean([np.exp(first.after(runs.of_runs([0]), random).log_gain(runs)) for _ in range(30)], 0)
    assert second == pytest.approx([0, (gains.max(0) - gains[0]).mean()], abs=0.01)


def test_suggestions_improve_on_the_best_run_and_can_be_run(bracket):
    runs, known = bracket.suggest(3, **GOAL), solve(design(30))
    found = solve(runs).query("stress <= 50")["mass [kg]"].min()
    assert found < min(1.03 * LIGHTEST, known.query("stress <= 50")["mass [kg]"].min())
    assert runs["ribs"].dtype.kind == "i" and len(runs.drop_duplicates()) == 3


def test_the_best_design_is_safe_and_its_interval_is_that_of_predict(bracket):
    answer = bracket.best(**GOAL)
    predicted, simulated = answer["predicted"], answer["simulated"]
    mass, stress = solve(chosen := pd.DataFrame([predicted["inputs"]])).iloc[0]
    assert stress <= 50 and LIGHTEST <= mass < 1.15 * LIGHTEST
    assert predicted["results"]["stress"]["upper"] == pytest.approx(50, abs=0.1)
    assert bracket.predict(chosen).upper[0, 1] == pytest.approx(
        predicted["results"]["stress"]["upper"], rel=1e-4
    )
    assert "Confirm it with a run" in answer["notes"][0]
    known = solve(design(30)).drop(1).query("stress <= 50")
    assert simulated["index"] == known["mass [kg]"].idxmin()
    assert simulated["results"] == pytest.approx(known.loc[simulated["index"]].to_dict())
    assert simulated["inputs"] == pytest.approx(design(30).loc[simulated["index"]].to_dict())


def test_bounds_hold_an_input_or_widen_it(bracket):
    answer = bracket.best(maximise="width", limits=["mass<=12"], bounds={"metal": "steel", "ribs": (3, 4)})
    assert answer["predicted"]["inputs"] == pytest.approx(
        {"width [mm]": 6 / 3**1.5, "ribs": 3, "metal": "steel"}, abs=0.03
    )
    assert answer["simulated"]["inputs"]["metal"] == "steel"
    with pytest.warns(ReliabilityWarning, match="width .* is outside its training range"):
        answer = bracket.best(minimise="mass", bounds={"width": (0.3, 2)})
    assert answer["predicted"]["inputs"]["width [mm]"] == 0.3
    assert any("range: ribs." in note for note in answer["notes"])
    assert bracket.suggest(3, bounds={"ribs": (7, 8)})["ribs"].isin([7, 8]).all()


def test_the_trade_off_follows_the_true_front(bracket):
    problem = bracket.optimisation(**GOAL)
    limits, masses = trade_off(problem.search(0), problem.goal, 0, 0.95)
    shown = (limits > 35) & (limits < 60)
    ratios = masses[shown] / (LIGHTEST * 50 / limits[shown])
    assert shown.sum() > 5 and (ratios > 1).all() and (ratios < 1.3).all()


def test_an_input_may_be_the_objective_and_may_lie_on_its_limit(bracket):
    goal = {"minimise": "width", "limits": ["ribs<=3", "stress<=30"]}
    # Steel with three ribs needs a width of 100 / (1.5 × 3 × 30).
    for found in (bracket.best(**goal)["predicted"]["inputs"], bracket.suggest(1, **goal).iloc[0]):
        assert (found["ribs"], found["metal"]) == (3, "steel") and 0.7 < found["width [mm]"] < 0.9


def test_a_limit_that_nothing_meets(bracket):
    goal = {"minimise": "mass", "limits": ["stress<=1"]}
    answer = bracket.best(**goal)
    assert answer["predicted"] is answer["simulated"] is None and "No design" in answer["notes"][0]
    assert "No run so far meets the limits" in " ".join(bracket.suggest(1, **goal).attrs["notes"])


def test_candidates_are_ranked_as_they_are(bracket):
    candidates = pd.DataFrame({"width [mm]": [0.9, 1.08, 1.5], "ribs": 2, "metal": "alloy"})
    predicted = bracket.best(candidates, **GOAL)["predicted"]
    assert (predicted["candidate"], predicted["inputs"]["width [mm]"]) == (1, 1.08)
    assert bracket.suggest(1, candidates, **GOAL)["width [mm]"][0] == 1.08


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": ["stress<=50"]}, "either --minimise"),
        ({"minimise": "mass", "maximise": "stress"}, "either --minimise"),
        ({"minimise": "weight"}, r"the results are mass \[kg\], stress"),
        ({"minimise": "metal"}, "nothing numeric"),
        ({"minimise": "mass", "limits": ["stress"]}, "in quotes"),
        ({"minimise": "mass", "limits": ["stress<=nan"]}, "in quotes"),
        ({"minimise": "mass", "limits": ["1<stress<5"]}, "nothing numeric"),
        ({"minimise": "mass", "bounds": {"width": (2, 1)}}, "a low and a high"),
        ({"minimise": "mass", "bounds": {"ribs": (2.2, 2.8)}}, "leaves no value"),
        ({"minimise": "mass", "bounds": {"metal": "tin"}}, "one of"),
    ],
)
def test_mistakes(bracket, options, message):
    with pytest.raises(InputError, match=message):
        bracket.suggest(1, **options)


def test_a_file_without_its_runs_results_says_so():
    old = pyro_ops.load(Path(__file__).parents[1] / "posterior/model_files/version-2-kernel.safetensors")
    answer = old.best(minimise=old.model.signature.output_columns[0].name)
    assert answer["predicted"] and not answer["simulated"] and "does not hold" in " ".join(answer["notes"])


def test_the_commands(bracket, tmp_path, monkeypatch):
    def run(command, status=0):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == status, result.output
        return result

    monkeypatch.chdir(tmp_path)
    bracket.save("model")
    run("suggest model --minimize mass --limit stress<=50 --bounds metal=steel --count 1 --out next.csv")
    assert pd.read_csv("next.csv")["metal"].tolist() == ["steel"]
    answer = json.loads(run("best model --minimise mass --limit stress<=50 --json --out best.csv").stdout)
    assert pd.read_csv("best.csv").iloc[0].to_dict() == answer["predicted"]["inputs"]
    shown = run("best model --minimise mass --limit stress<=50").stdout
    assert f"Best simulated (index {answer['simulated']['index']}," in shown and "Confirm it" in shown
    assert "one objective" in run("best model --minimise mass --minimise stress", 2).stderr
