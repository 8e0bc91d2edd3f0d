import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("hasty_module")

TINY = ["--width", "8", "--depth", "2", "--steps", "20"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    assert run("data", "antiderivative", "--out", folder, "--train", 130, "--test", 9).exit_code == 0
    assert run("fit", folder / "train.npz", "--out", folder / "model", "--alpha", 1.25, *TINY).exit_code == 0
    return folder


def test_a_fresh_process_predicts_what_this_one_does(folder):
    command = [
        "predict",
        folder / "model",
        folder / "test.npz",
        "--out",
        folder / "pred.npz",
        "--samples",
        "3",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pyro_ops", *command], capture_output=True, text=True, check=True
    )
    assert not done.stdout and "Warning" not in done.stderr
    expected = pyro_ops.load(folder / "model").predict(pyro_ops.read_data(folder / "test.npz"), samples=3)
    with np.load(folder / "pred.npz") as written:
        assert written.keys() == vars(expected).keys()
        for name, array in written.items():
            np.testing.assert_allclose(array, getattr(expected, name), rtol=1e-4, atol=1e-6)
    assert not (folder / "model.checkpoint").exists()


def test_evaluate_prints_one_json_object_or_a_table(folder):
    command = ["evaluate", folder / "model", folder / "test.npz"]
    scores = json.loads(run(*command, "--json", "--shifted", folder / "ood-rough.npz").stdout)
    assert scores["functions"] == 9 and scores["novelty_auroc"] > 0.95
    assert f"{scores['nmse']:.4g}" in run(*command).stdout


def test_fit_says_when_ridge_does_as_well(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(50, 6))
    np.savez(tmp_path / "linear.npz", inputs=inputs, outputs=inputs.cumsum(1))
    assert (
        "Ridge regression does as well"
        in run("fit", tmp_path / "linear.npz", "--out", tmp_path / "model", *TINY).stdout
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit missing.npz --out new", "missing.npz"),
        ("fit train.npz --out train.npz", "would be lost"),
        ("fit train.npz --out train.npz/new", "cannot be written"),
        ("fit train.npz --out new --alpha 0", "alpha"),
        ("fit train.npz --out new --noise loud", "noise"),
        ("fit train.npz --out new --cut full", "--cut does not apply"),
        ("fit train.npz --out new --periodic 1", "AXIS:PERIOD"),
        ("fit train.npz --out new --device cuda:99", "absent"),
        ("predict train.npz test.npz --out new", "train.npz is damaged, or is not a model"),
        ("predict model narrow.npz --out new", "narrow.npz: inputs has 7 sensors"),
        ("data heat --out new", "antiderivative"),
    ],
)
def test_bad_input_is_status_two_with_its_cause(folder, monkeypatch, command, cause):
    monkeypatch.chdir(folder)
    np.savez("narrow.npz", inputs=np.ones((3, 7)), coords=np.ones((4, 1)))
    result = run(*command.split())
    assert result.exit_code == 2 and cause in result.stderr and not (folder / "new").exists()


def test_help_does_not_import_torch():
    script = "import sys, pyro_ops.cli; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_interrupted_fit_leaves_a_finished_model_alone(folder, tmp_path, monkeypatch):
    out = tmp_path / "model.safetensors"
    out.write_bytes(finished := (folder / "model").read_bytes())
    monkeypatch.setattr(Trainer, "_take_step", lambda *_: signal.raise_signal(signal.SIGINT))
    assert run("fit", folder / "train.npz", "--out", out, *TINY).exit_code == 130
    assert out.read_bytes() == finished
    assert pyro_ops.load(tmp_path / "model.interrupted.safetensors").summary["interrupted"]


def test_fit_says_which_alpha_it_chose_and_the_report_draws_it(folder, tmp_path):
    done = run("fit", folder / "train.npz", "--out", tmp_path / "model", "--alpha", "auto", *TINY)
    assert f"Chose α = {pyro_ops.load(tmp_path / 'model').summary['alpha']:g}" in done.output
    assert "Calibration multiplies" in done.output
    run("report", tmp_path / "model", folder / "test.npz", "--out", tmp_path / "page.html")
    assert "held-out coverage against α" in (tmp_path / "page.html").read_text("utf-8")
