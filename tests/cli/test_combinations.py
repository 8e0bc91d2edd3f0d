"""Options and commands that meet."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.posterior.cautions import of_inputs

pytestmark = pytest.mark.usefixtures("hasty_module")

X = np.arange(16) / 16


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = np.random.default_rng(0).uniform(0.5, 1.5, (6, 2))
    np.savez("study.npz", inputs=a, outputs=a[:, :1] + np.tanh(a[:, 1:] * X))
    np.savez("runs.npz", outputs=a[:, :1, None] * np.sin(2 * np.pi * (X - np.arange(4)[:, None] / 20)))


def run(command, status=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_a_model_of_steps_continues_and_predicts_on_whole_runs():
    run("fit runs.npz --trajectories --modes 2 --width 2 --depth 1 --steps 5 --out first")
    run("fit runs.npz --start first --steps 5 --out second")
    assert json.loads(run("evaluate second runs.npz --json").stdout)["functions"] == 18
    assert "pyro-ops rollout" in run("predict second runs.npz --out next.npz", 2).stderr
    run("predict second runs.npz --trajectories --out next.npz")
    assert np.load("next.npz")["mean"].shape == (18, 16)


def test_a_continued_fit_refuses_a_new_logarithm():
    run("fit study.npz --log inputs --out first")
    run("fit study.npz --log inputs --start first --out second")
    refused = run("fit study.npz --log outputs --start first --out second", 2)
    assert "without the logarithm of outputs" in refused.stderr


def test_modes_select_the_fno_in_a_comparison(monkeypatch):
    def name_the_model(model, *_, **__):
        raise pyro_ops.InputError(f"comparing {model.kind}")

    monkeypatch.setattr(pyro_ops, "compare", name_the_model)
    assert "comparing fno" in run("compare runs.npz --trajectories --modes 2 --out folder", 2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ratio 0.5", "or use --model sde-net or sde-deeponet"),
        ("--model kernel --guide mean-field", "the kernel model's guide must be"),
    ],
)
def test_an_option_of_another_model_is_explained(options, message):
    assert message in run(f"fit study.npz {options} --out model", 2).stderr


def test_with_no_new_run_left_suggest_asks_for_candidates():
    run("fit study.npz --select 0:1 --out model")
    assert "--candidates" in run("suggest model --count 1 --out next.csv", 2).stderr


def test_a_constant_channel_is_centred_without_rounding():
    a = np.random.default_rng(0).random((23, 2))
    data = pyro_ops.Data(a, X, np.stack([a[:, :1] * X, np.full((23, 16), 0.1), np.full((23, 16), 0.7)], -1))
    assert pyro_ops.DeepONet(data).scaling.outputs.shift[1:].tolist() == [0.1, 0.7]


def test_novelty_just_above_one_is_not_printed_as_one():
    (caution,) = of_inputs(torch.tensor([0.5, 1.001]))
    assert "up to 1.01," in caution.detail


def test_an_option_without_effect_is_refused_or_named():
    assert "batch does not apply" in run("fit study.npz --model kernel --batch 4 --out m", 2).stderr
    said = run("fit study.npz --steps 5 --learning-rate 0.1 --out m").stderr
    assert "--steps had no effect" in said and "--learning-rate had no" in said and "--max-s" not in said
    said = run("fit study.npz --guide point --width 2 --steps 1 --alpha 2 --particles 2 --out m").stderr
    assert "--particles had no effect" in said and said.count("had no effect") == 1
