import json

import arviz
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.inference.readings import Readings

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
NAMES = ["slope [m]", "<b>bend", "idle", "load"]
LOADS, NOISE = np.linspace(1, 2, 9), 0.02


def simulator(slope, bend, load):
    return {"sag [mm]": slope * load + bend, "strain": bend * load**2}


@pytest.fixture(scope="module")
def posterior():
    runs = pd.DataFrame(1 + np.random.default_rng(0).random((30, 4)), columns=NAMES)
    results = pd.DataFrame(simulator(*runs.to_numpy().T[[0, 1, 3]]))
    data = pyro_ops.Data(runs, outputs=results, channels_last=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyro_ops.networks.kernel_posterior.STEPS", 1)
        patch.setattr("pyro_ops.models.kernel._KERNEL_DRAWS", (2, 2))
        return pyro_ops.fit(pyro_ops.KernelDeepONet(data), data, progress=False)


def readings(effect=0.0):
    errors = NOISE * np.random.default_rng(1).normal(size=(2, 9))
    sag, strain = np.array([*simulator(1.3, 1.6, LOADS).values()]) + errors
    return {"load": LOADS, "sag": sag, "strain": strain + effect * np.sin(7 * LOADS)}


def test_the_command_agrees_with_least_squares_and_writes_its_files(posterior, tmp_path, monkeypatch):
    monkeypatch.setattr("pyro_ops.report.page._DOTS_PER_INCH", 20)
    monkeypatch.chdir(tmp_path)
    posterior.save("model.safetensors")
    table = pd.DataFrame(readings())
    table.to_csv("rig.csv", sep=";", decimal=",", index=False)
    result = CliRunner().invoke(main, f"infer model.safetensors rig.csv --noise {NOISE} --out found --json")
    assert result.exit_code == 0, result.output
    summary = json.loads(result.stdout)

    design = np.vstack([np.column_stack([LOADS, np.ones(9)]), np.column_stack([np.zeros(9), LOADS**2])])
    best = np.linalg.lstsq(design, np.concatenate([table["sag"], table["strain"]]))[0]
    stds = NOISE * np.linalg.inv(design.T @ design).diagonal() ** 0.5
    for name, value, std in zip(NAMES, best, stds, strict=False):
        name = next(own for own in summary["mean"] if name.startswith(own))
        assert summary["mean"][name] == pytest.approx(value, abs=std / 2)
        assert 0.85 < (summary["upper"][name] - summary["lower"][name]) / (3.92 * std) < 1.4
    assert summary["consistent"] and summary["nuts"]["converged"] and summary["undetermined"] == ["idle"]

    draws = arviz.from_netcdf("found/posterior.nc").posterior
    assert float(draws["idle"].mean()) == pytest.approx(summary["mean"]["idle"])
    assert pd.read_csv("found/draws.csv")["idle"].mean() == pytest.approx(summary["mean"]["idle"])
    page = (tmp_path / "found/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;bend" in page and "<b>bend" not in page and page.count("data:image/png") == 3


def test_a_missing_effect_is_noticed_and_a_discrepancy_allows_for_it(posterior):
    options = {"noise": NOISE, "known": {"idle": 1.5}, "draws": 20}
    with pytest.warns(pyro_ops.ReliabilityWarning, match="no values of the inputs explain"):
        assert not posterior.infer(readings(7 * NOISE), **options).consistent
    allowed = posterior.infer(readings(7 * NOISE), discrepancy=True, **options)
    assert allowed.consistent and 2 < allowed.summary["discrepancy"]["median"] < 15
    assert allowed.lower["<b>bend"] < 1.6 < allowed.upper["<b>bend"] < allowed.lower["<b>bend"] + 0.3


def test_gaps_repeats_and_each_way_to_state_the_noise(posterior):
    table = {"Load": [1, 2, 1], "strain": [4, np.nan, 5], "sag [mm]": [10, 20, 30], "error": [0.1, 0.2, 0.3]}
    found = Readings.of(posterior.model, table, {"sag": "10%", "strain": "error"}, {"idle": "1.5"})
    assert found.values.tolist() == [10, 4, 20, 30, 5] and found.result.tolist() == [0, 1, 0, 0, 1]
    assert found.noise == pytest.approx([1, 0.1, 2, 3, 0.3])
    assert found.known.tolist() == [[1.5, 1], [1.5, 2]] and found.test.tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"sag [in]": [3]}, {}, "is in in, but the model's is in mm"),
        ({"height": [3]}, {}, "at least one of sag"),
        ({"sag": ["3", "broken"]}, {}, "row 2 has 'broken'"),
        ({"sag": [3], "load": [np.nan]}, {}, "row 1 has no load"),
        ({"sag": [3], "load": [1]}, {"known": {"load": 1}}, "leave it out of --known"),
        ({"sag": [3]}, {"known": {"lode": 1}}, "names lode"),
        ({"sag": [3]}, {"noise": -1}, "noise cannot be -1"),
        ({"sag": [0]}, {"noise": "2%"}, "row 1 has a noise of 0"),
        ({"sag": [3]}, {"noise": {"strain": 1}}, "readings but no noise"),
        ({"sag": [3]}, {"bounds": {"idle": (2, 1)}}, "rising order"),
        ({"sag": [3]}, {"known": dict.fromkeys(NAMES, 1)}, "every input is known"),
    ],
)
def test_a_mistake_is_named(posterior, table, options, message):
    with pytest.raises(pyro_ops.InputError, match=message):
        posterior.infer(table, **{"noise": 1} | options)
