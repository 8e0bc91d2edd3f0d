"""Commands that would lose a file, or do something other than what was asked."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops.cli import main

pytestmark = pytest.mark.usefixtures("hasty_module")

INPUTS = 1 + np.random.default_rng(0).random((20, 2))
PREDICT = "predict model design.csv --inputs 0:2"


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, (a, b) = tmp_path_factory.mktemp("mistakes"), INPUTS.T
    table = {"a": a, "b": b, "T (K)": 300 + 10 * a, "p (Pa)": 1e5 * b, "notes": "fine"}
    pd.DataFrame(table).to_csv(folder / "design.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, run("fit design.csv --inputs 0:2 --outputs 2: --out model")


@pytest.fixture(autouse=True)
def in_folder(fitted, monkeypatch):
    monkeypatch.chdir(fitted[0])


def test_fit_says_how_it_read_the_data(fitted):
    for line in ("20 rows from line 2", "not data: notes", "inputs      a, b\n", "outputs     T (K) from 31"):
        assert line in fitted[1].stderr


@pytest.mark.parametrize("name", ["other.safetensors", "other", "other.npz"])
def test_nothing_but_a_model_replaces_a_model(name):
    Path(name).write_bytes(saved := Path("model").read_bytes())
    for command in (PREDICT, "report model design.csv --inputs 0:2 --outputs 2:", "export model"):
        result = run(f"{command} --out {name}")
        assert result.exit_code == 2 and f"{name} holds a model" in result.stderr
    with pytest.raises(pyro_ops.InputError):
        pyro_ops.load("model").predict(INPUTS).save(name)
    assert Path(name).read_bytes() == saved


def test_a_model_does_not_replace_data():
    Path("results.csv").write_text("1,2\n")
    assert "not a model" in run("fit design.csv --inputs 0:2 --outputs 2: --out results.csv").stderr
    assert Path("results.csv").read_text() == "1,2\n"


@pytest.mark.parametrize("name", ["p.parquet", "p.tsv", "new.safetensors"])
def test_predictions_do_not_pass_for_another_format(name):
    result = run(f"{PREDICT} --out {name}")
    assert result.exit_code == 2 and ".npz, .csv or .vtu" in result.stderr and not Path(name).exists()


def test_a_failed_write_names_the_file(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    result = run(f"{PREDICT} --out full.npz")
    assert result.exit_code == 1 and "full.npz: it could not be written (No space" in result.stderr


@pytest.mark.filterwarnings("default")
def test_each_channel_has_its_own_limit():
    result = run(f"{PREDICT} --reduce max --above T=315 --above p=1.5e5 --out p.npz")
    np.testing.assert_allclose(np.load("p.npz")["probability"], INPUTS > 1.5, atol=0.01)
    assert f"p (Pa) exceeds 150000 with probability {(INPUTS[:, 1] > 1.5).mean():.3g}" in result.stderr
    run(f"{PREDICT} --reduce max --above T=315 --out p.npz")
    assert np.isnan(np.load("p.npz")["probability"]).all(0).tolist() == [False, True]
    assert "all compared with 315" in run(f"{PREDICT} --reduce max --above 315 --out p.npz").stderr
    assert "channels are T (K), p (Pa)" in run(f"{PREDICT} --reduce max --above q=1 --out p.npz").stderr


def test_options_without_effect_are_named():
    with pytest.warns(pyro_ops.ReliabilityWarning, match="--level has no effect"):
        pyro_ops.load("model").predict(INPUTS, mean_only=True, level=0.9)
    images = np.random.default_rng(0).random((12, 16, 16))
    with pytest.warns(pyro_ops.ReliabilityWarning, match="--components"):
        pyro_ops.DeepONet(pyro_ops.Data(images, outputs=images[:, 0]), branch="conv", components=3, width=4)


def test_labels_that_would_be_fitted_as_a_regression_are_pointed_out():
    images = np.random.default_rng(0).random((12, 8, 8))
    with pytest.warns(pyro_ops.ReliabilityWarning, match="--model sde-net"):
        pyro_ops.model_for(pyro_ops.Data(images, outputs=np.arange(12) % 3), quiet=True)


def test_help_lists_every_command_under_its_job():
    shown = run("--help").stdout
    assert all(shown.count(f"\n  {name} ") == 1 for name in main.commands)
    assert shown.index("Fit a model") < shown.index("\n  fit ") < shown.index("Predict with it")
