import csv
import os
import signal

import numpy as np
import pytest
from click.testing import CliRunner
from pyro.infer.autoguide import AutoDelta

import pyro_ops
from pyro_ops import DeepONet, FitError, InputError, sweep
from pyro_ops.cli import main
from pyro_ops.sweeping import trial
from pyro_ops.sweeping.choice import choose

pytestmark = pytest.mark.usefixtures("hasty_module")

QUICK = {"steps": 5, "guide": "mean-field", "progress": False}


@pytest.fixture
def problem(small_operator):
    data = small_operator(40)
    return DeepONet(data, width=4, depth=2, noise="learned"), data


@pytest.fixture
def fits(monkeypatch):
    """The posteriors fitted in this process."""
    made = []

    def fit(*arguments, **options):
        made.append(pyro_ops.fit(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(trial, "fit", fit)
    return made


def table(folder):
    with (folder / "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("separate", [False, True])
def test_seeds_share_one_split_and_the_best_model_is_kept(problem, small_operator, fits, tmp_path, separate):
    validation = small_operator(9, seed=1) if separate else 0.3
    options = QUICK | {"validation": validation, "metric": "nmse", "workers": 1}
    result = sweep(*problem, tmp_path, alphas=[2, 0.5], seeds=2, **options)
    assert all(posterior.data.values.equal(fits[0].data.values) for posterior in fits)
    rows = table(tmp_path)
    assert [(row["alpha"], row["seed"]) for row in rows] == [(a, s) for a in ("0.5", "2.0") for s in "01"]
    scores = np.array([float(row["nmse"]) for row in rows]).reshape(2, 2)
    assert scores[0, 0] != scores[0, 1]
    winner = scores.mean(1).argmin()
    best = pyro_ops.load(result.best).summary
    assert best["alpha"] == result.alpha == (0.5, 2)[winner]
    assert best["validation"]["nmse"] == scores[winner].min()


def test_an_interrupted_sweep_keeps_whole_runs_only_and_continues(problem, fits, tmp_path):
    calls = []

    def guide(model):
        calls.append(model)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
        return pyro_ops.guides.mean_field(model)

    options = QUICK | {"guide": guide, "alphas": [1], "seeds": 3, "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        sweep(*problem, tmp_path, **options)
    assert [row["seed"] for row in table(tmp_path)] == ["0"]
    assert [row["steps"] for row in sweep(*problem, tmp_path, **options).rows] == [5, 5, 5]
    assert [posterior.summary["seed"] for posterior in fits] == [0, 1, 1, 2]
    with pytest.raises(InputError, match="differs in its steps"):
        sweep(*problem, tmp_path, **options | {"steps": 6})
    with pytest.raises(InputError, match="differs in its data"):
        sweep(problem[0], problem[1][1:], tmp_path, **options)


def test_a_failed_run_is_a_row_of_text_and_is_tried_again(problem, monkeypatch, tmp_path):
    def fit(*arguments, alpha, **options):
        if alpha == 2:
            raise FitError('=1+1\n@x;"=2"')
        return pyro_ops.fit(*arguments, alpha=alpha, **options)

    options = QUICK | {"seeds": 1, "workers": 1}
    with monkeypatch.context() as patch:
        patch.setattr(trial, "fit", fit)
        with pytest.raises(FitError, match="no run has"):
            sweep(*problem, tmp_path, alphas=[2], **options)
        assert sweep(*problem, tmp_path, alphas=[1, 2], **options).alpha == 1
    failed = table(tmp_path)[1]
    assert (failed["status"], failed["message"]) == ("failed", 'FitError: =1+1 @x;"=2"')
    assert sweep(*problem, tmp_path, alphas=[1, 2], **options).rows[1]["status"] == "finished"


def test_workers_give_the_same_scores_and_outlive_one_that_dies(problem, tmp_path):
    fuse, parent = tmp_path / "fuse", os.getpid()
    fuse.touch()

    def guide(model):
        if os.getpid() != parent and fuse.exists():
            fuse.unlink(missing_ok=True)
            os._exit(1)
        return AutoDelta(model)

    options = QUICK | {"guide": guide, "alphas": [1], "seeds": 2}
    alone, shared = (sweep(*problem, tmp_path / str(n), workers=n, **options).rows for n in (1, 2))
    assert not fuse.exists()
    assert [row["nll"] for row in shared] == pytest.approx([row["nll"] for row in alone], rel=1e-4)


def test_a_classifier_is_chosen_by_nll(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    data = pyro_ops.Data(inputs, outputs=(inputs[:, 0] > 0).astype(int))
    model, options = pyro_ops.SDENet(data, width=3, depth=2), {"steps": 2, "seeds": 1, "workers": 1}
    with pytest.raises(InputError, match="metric must be one of nll"):
        sweep(model, data, tmp_path, metric="nmse", **options)
    sweep(model, data, tmp_path, alphas=[1], progress=False, **options)
    assert {"nll", "accuracy", "ece"} <= table(tmp_path)[0].keys() and "nmse" not in table(tmp_path)[0]


@pytest.mark.parametrize(("gap", "tied"), [(2.45, [1.0]), (2.55, [])])
def test_the_noise_between_seeds_is_tukeys(gap, tied):
    # Tables give q = 4.34 for 3 groups and 6 degrees of freedom: here a gap of 4.34 / √3 = 2.51.
    spread = np.array([-1.0, 0, 1])
    choice = choose({0.5: list(spread), 1.0: list(spread + gap), 2.0: list(spread + 9)}, "nll")
    assert (choice.alpha, choice.tied) == (0.5, tied)
    assert ("within the noise" in choice.verdict) == bool(tied)


def test_one_seed_or_equal_scores_decide_nothing():
    assert "one seed" in choose({1.0: [9.0], 2.0: [0.0]}, "nll").verdict
    assert choose({0.5: [1.0, 1.0], 1.0: [1.0, 1.0]}, "nll")[:2] == (1.0, [0.5])


@pytest.fixture
def command(problem, tmp_path):
    data = problem[1]
    np.savez(tmp_path / "data.npz", inputs=data.inputs, coords=data.coords, outputs=data.outputs)
    common = ["sweep", str(tmp_path / "data.npz"), "--out", str(tmp_path / "out"), "--workers", "1"]
    common += ["--width", "4", "--depth", "2", "--steps", "3", "--guide", "point", "--noise", "learned"]
    return lambda *more: CliRunner().invoke(main, [*common, *more], catch_exceptions=False)


def test_the_command_prints_its_choice(command, tmp_path):
    done = command("--alphas", "0.5", "--alpha", "1", "--seeds", "2")
    assert done.exit_code == 0 and "within the noise between seeds" in done.stdout
    assert len(table(tmp_path / "out")) == 4
    assert pyro_ops.load(tmp_path / "out" / "best.safetensors").summary["guide"] == "point"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--alphas 1,,2", "commas"),
        ("--alphas 1,nan", "alpha must be"),
        ("--seeds 0", "seeds must be"),
        ("--validation 0", "held out"),
        ("--steps 0", "steps must be"),
        ("--device cuda:99", "absent"),
        ("--ray auto", "own workers"),
    ],
)
def test_bad_options_exit_with_2(command, options, cause):
    done = command(*options.split())
    assert done.exit_code == 2 and cause in done.stderr
