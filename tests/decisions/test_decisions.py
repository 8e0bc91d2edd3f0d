import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops import Data, InputError, KernelDeepONet, ReliabilityWarning
from pyro_ops.cli import main
from pyro_ops.decisions.suggestion import most_informative

X = np.linspace(0, 1, 21)
FACTORS = {"steel": 1.0, "brass": 2.0}
FILES = Path(__file__).parents[1] / "posterior" / "model_files"
pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def design(runs, seed=0):
    random = np.random.default_rng(seed)
    columns = {"load [N]": random.uniform(1, 3, runs), "metal": random.choice([*FACTORS], runs)}
    return pd.DataFrame(columns | {"idle": random.random(runs), "width": random.uniform(0.5, 1, runs)})


def solve(runs):
    """The peak is load × factor, whatever the width."""
    peak, width = runs["load [N]"] * runs["metal"].map(FACTORS), runs["width"].to_numpy()[:, None]
    return peak.to_numpy()[:, None] * np.exp(-(((X - 0.5) / (0.3 * width)) ** 2))


@pytest.fixture(scope="module")
def kernel():
    data = Data(design(40), X, solve(design(40)))
    return pyro_ops.fit(KernelDeepONet(data, readout=False), data, progress=False)


@pytest.fixture(scope="module")
def network():
    data = Data(design(120), X, solve(design(120)))
    return pyro_ops.fit(pyro_ops.DeepONet(data, width=16), data, steps=250, progress=False)


@pytest.fixture(params=["kernel", "network"])
def posterior(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("how", ["max", "min", "mean"])
def test_reductions_are_covered(posterior, how):
    new = design(200, 1)
    prediction, truth = posterior.predict(new, reduce=how, samples=3), getattr(np, how)(solve(new), 1)
    assert prediction.mean.shape == (200,) and prediction.samples.shape == (3, 200)
    assert np.abs(prediction.mean - truth).mean() < 0.06
    assert ((prediction.lower <= truth) & (truth <= prediction.upper)).mean() > 0.82
    assert np.linalg.norm(prediction.std) / np.linalg.norm(prediction.mean - truth) < 6


def test_the_probability_of_passing_a_limit(posterior):
    # Only brass passes 4.5, with a load above 2.25: a half of three eighths.
    new = design(1000, 1)
    probability = posterior.predict(new, reduce="max", above=4.5).probability
    assert probability.mean() == pytest.approx(3 / 16, abs=0.04)
    assert ((probability > 0.5) == (solve(new).max(1) > 4.5)).mean() > 0.97
    with pytest.raises(InputError, match="--reduce"):
        posterior.predict(new, above=4.5)


def test_sobol_indices_of_a_product(posterior):
    # Var(load) E[factor]² = 3/4, Var(factor) E[load]² = 1, and their interaction 1/12, of 11/6.
    indices = posterior.sensitivity("max", runs=256)
    assert list(indices["total"]) == ["load [N]", "metal", "idle", "width"]
    assert list(indices["total"].values()) == pytest.approx([10 / 22, 13 / 22, 0, 0], abs=0.05)
    assert list(indices["first"].values()) == pytest.approx([9 / 22, 12 / 22, 0, 0], abs=0.05)
    low, high = indices["total_interval"]["metal"]
    assert low < 13 / 22 < high < low + 0.3
    assert posterior.sensitivity("mean", runs=256)["total"]["width"] > 0.1


def test_a_batch_does_not_ask_the_same_question_twice():
    # The first two runs are twins, and each is less certain than the third.
    covariance = torch.tensor([[2.0, 1.99, 0], [1.99, 2.0, 0], [0, 0, 1.0]], dtype=torch.float64)
    assert most_informative(covariance, torch.ones(3, dtype=torch.float64), 2).tolist() in ([0, 2], [1, 2])


def test_suggestions_are_new_and_within_the_ranges(posterior):
    runs, known = posterior.suggest(8), design(len(posterior.domain.space.runs.unique(dim=0)))
    assert list(runs) == list(known) and len(runs.drop_duplicates()) == 8 and {*runs["metal"]} <= {*FACTORS}
    for name in ("load [N]", "idle", "width"):
        assert runs[name].between(known[name].min(), known[name].max()).all()
    fresh = design(3, 5)
    candidates = pd.concat([known.round(6), fresh, fresh], ignore_index=True)
    assert sorted(posterior.suggest(3, candidates)["idle"]) == pytest.approx(sorted(fresh["idle"]))
    with pytest.raises(InputError, match="only 3 runs"):
        posterior.suggest(4, candidates)


def test_the_best_design_under_a_limit_on_a_fields_peak(posterior, monkeypatch):
    monkeypatch.setattr("pyro_ops.decisions.search._EVEN", 32)
    monkeypatch.setattr("pyro_ops.decisions.search._CHILDREN", 16)
    # The mean grows with the peak and the width, so the best is the widest field whose peak is at the limit.
    name = posterior.model.signature.output_columns[0].name
    predicted = posterior.best(maximise=f"mean({name})", limits=[f"{name}<=4"])["predicted"]
    chosen = pd.DataFrame([predicted["inputs"]])
    assert 3.7 < solve(chosen).max() <= 4 and chosen["width"][0] > 0.95
    upper = posterior.predict(chosen, reduce="max").upper[0]
    assert predicted["results"][f"max({name})"]["upper"] == pytest.approx(upper, rel=1e-4)


def test_suggestions_go_where_the_model_is_unsure(kernel):
    suggested, random = (
        kernel.predict(runs).epistemic_std.mean() for runs in (kernel.suggest(5), design(100, 1))
    )
    assert suggested > 1.5 * random


def test_a_parameter_past_its_range_is_named(posterior):
    new = design(1, 1).assign(**{"load [N]": 3.4, "width": 0.75, "idle": 0.5})
    with pytest.warns(ReliabilityWarning, match=r"load \[N\] is outside.* reaches 3.4"):
        assert posterior.predict(new).novelty > 1
    assert (posterior.predict(design(300, 1)).novelty > 1).mean() < 0.05


def test_a_version_1_file_says_what_it_lacks():
    old = pyro_ops.load(FILES / "version-1-deeponet.safetensors")
    with pytest.warns(ReliabilityWarning, match="neither its runs nor their ranges"):
        assert len(old.suggest(2)) == 2
    with pytest.raises(InputError, match="classifier"):
        pyro_ops.load(FILES / "version-1-sde-net-images.safetensors").sensitivity()


def test_the_commands(kernel, tmp_path, monkeypatch):
    def run(command, status=0):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == status, result.output
        return result

    monkeypatch.chdir(tmp_path)
    kernel.save("model")
    assert json.loads(run("sensitivity model --runs 64 --json").stdout)["total"]["idle"] < 0.01
    assert run("sensitivity model --runs 64").stdout.splitlines()[2].startswith("metal")
    run("suggest model --count 5 --out next.csv")
    for out in ("peak.npz", "peak.csv"):
        run(f"predict model --inputs next.csv --reduce max --above 4 --out {out}")
    peaks = solve(suggested := pd.read_csv("next.csv")).max(1)
    assert np.load("peak.npz")["mean"] == pytest.approx(peaks, abs=0.1)
    assert pd.read_csv("peak.csv").filter(like="probability").iloc[:, 0].round().tolist() == list(peaks > 4)
    both = pd.concat([design(40), suggested])
    both.to_csv("design.csv", index=False)
    np.savez("results.npz", x=X, u=solve(both))
    data = "--inputs design.csv --coords results.npz:x --outputs results.npz:u"
    assert "45 functions" in run(f"fit {data} --start model --out later").stdout
    assert "only 0 runs" in run("suggest later --count 1 --candidates design.csv --out again.csv", 2).stderr
    assert "--width" in run(f"fit {data} --start model --width 8 --out later", 2).stderr
