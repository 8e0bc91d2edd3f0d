import json
import warnings

import meshio
import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy.stats import qmc

import pyro_ops
from pyro_ops import Data, InputError, MultiFidelity, ReliabilityWarning
from pyro_ops.cli import main

pytestmark = [
    pytest.mark.usefixtures("brief_kernels", "brief_corrections"),
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
]
NEW = pd.DataFrame(qmc.LatinHypercube(2, seed=9).random(100), columns=["a", "b"])


def exact(runs):
    return np.sin(6 * runs.a) + np.cos(5 * runs.b) * runs.a


def coarse(runs):
    return 0.7 * exact(runs) + 0.1 * np.sin(3 * runs.b) - 3


def study(**levels):
    """Each level is given as its number of runs and its solver."""
    parts = []
    for seed, (level, (count, solver)) in enumerate(levels.items()):
        runs = pd.DataFrame(qmc.LatinHypercube(2, seed=seed).random(count), columns=["a", "b"])
        parts.append(runs.assign(mesh=level, y=solver(runs)))
    return pd.concat(parts, ignore_index=True)[["a", "mesh", "b", "y"]]


def data_of(table):
    return Data(table.drop(columns="y"), outputs=table[["y"]])


def fit(table, fidelity="mesh:fine"):
    data = data_of(table)
    return pyro_ops.fit(pyro_ops.model_for(data, fidelity=fidelity, quiet=True), data, progress=False)


def error(posterior):
    return float(np.sqrt(np.mean((posterior.mean(NEW).ravel() - exact(NEW)) ** 2)))


def run(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def table():
    return study(coarse=(40, coarse), fine=(8, exact))


@pytest.fixture(scope="module")
def posterior(table):
    return fit(table)


@pytest.fixture(scope="module")
def alone(table):
    data = data_of(table[table.mesh == "fine"].drop(columns="mesh"))
    return pyro_ops.fit(pyro_ops.KernelDeepONet(data), data, progress=False)


def test_cheap_runs_cut_the_error_and_the_intervals_hold(posterior, alone):
    assert error(posterior) < 0.2 * error(alone)
    prediction = posterior.predict(NEW)
    scores = (prediction.mean.ravel() - exact(NEW)) / prediction.std.ravel()
    assert (scores.abs() < 1.96).mean() > 0.88 and (scores.abs() < 0.3).mean() < 0.88
    assert posterior.summary["fidelity"]["levels"]["fine"]["helps"]["y"] > 0.95


def test_cheap_runs_that_mislead_are_found_out_and_do_no_harm(alone):
    with pytest.warns(ReliabilityWarning, match="coarse runs do not seem to predict the fine ones"):
        misled = fit(study(coarse=(40, lambda runs: np.sin(9 * runs.b + 4 * runs.a**2)), fine=(8, exact)))
    assert error(misled) < 1.2 * error(alone)


def test_each_run_is_predicted_and_scored_at_its_own_level(posterior):
    mixed = NEW.assign(mesh=["fine", "coarse", "coarse", "coarse"] * 25)
    mixed["y"] = np.where(mixed.mesh == "fine", exact(mixed), coarse(mixed))
    prediction, scores = posterior.predict(data_of(mixed), samples=2), posterior.evaluate(data_of(mixed))
    errors = prediction.mean.ravel() - mixed.y
    assert errors.abs().max() < 0.5 and np.abs(prediction.samples - prediction.mean).max() < 0.5
    for level, own in errors.groupby(mixed.mesh):
        assert scores["fidelities"][level]["rmse"] == pytest.approx(np.sqrt(np.mean(own**2)), rel=1e-3)
    assert (scores["fidelity"], scores["functions"]) == ("fine", 25)
    with pytest.raises(InputError, match="knows only coarse, fine"):
        posterior.predict(NEW.assign(mesh="medium"))
    with pytest.raises(InputError, match="mean is of the best level"):
        posterior.mean(mixed.drop(columns="y"))


def test_only_the_best_level_calibrates(posterior, table):
    assert len(posterior.error_model.calibration.worst) == posterior.summary["validation"]["functions"] == 8
    again = posterior.with_parts()
    again.calibrate(data_of(table.iloc[30:45]))
    assert len(again.error_model.calibration.worst) == 5


def test_the_draws_have_the_stated_variance_and_the_mean_its_gradient(posterior):
    prediction = posterior.predict(NEW[:3], samples=2000)
    np.testing.assert_allclose(prediction.samples.std(0), prediction.epistemic_std, rtol=0.1)
    at = torch.tensor([[0.4, 0.5]], requires_grad=True)
    posterior.mean(at).sum().backward()
    np.testing.assert_allclose(at.grad[0], [6 * np.cos(2.4) + np.cos(2.5), -2 * np.sin(2.5)], atol=0.4)


def test_decisions_are_about_the_best_level(posterior, table, monkeypatch):
    monkeypatch.setattr("pyro_ops.decisions.suggestion._CANDIDATES", 32)
    simulated = posterior.best(NEW[:5], minimise="y")["simulated"]
    assert table.y.idxmin() < 40 and simulated["index"] == table.y[40:].idxmin()
    assert simulated["inputs"]["mesh"] == "fine"
    for goal in ({}, {"minimise": "y", "candidates": NEW[:20]}):
        for cost, level in ((1e-4, "coarse"), (1, "fine")):
            assert posterior.suggest(1, costs={"coarse": cost, "fine": 1}, **goal).mesh.tolist() == [level]
    # A design that has a coarse run may be given a fine one, but not a second coarse one.
    again = posterior.suggest(2, table[["a", "b"]][:2], costs={"coarse": 1e-9, "fine": 1})
    assert again.mesh.tolist() == ["fine", "fine"]


def test_three_levels_pass_over_one_that_misleads_and_survive_a_file(tmp_path):
    table = study(low=(30, coarse), middle=(10, lambda runs: np.sin(9 * runs.b)), high=(7, exact))
    fitted = fit(table.assign(mesh=table.mesh.map({"low": 8, "middle": 16.0, "high": 32})), "mesh:32.0")
    assert fitted.summary["fidelity"]["levels"]["32"]["corrects"] == "8" and error(fitted) < 0.2
    fitted.save(tmp_path / "model")
    asked, loaded = NEW[:6].assign(mesh=[8, 16, 32] * 2), pyro_ops.load(tmp_path / "model")
    for name, array in vars(fitted.predict(asked, samples=2)).items():
        np.testing.assert_array_equal(getattr(loaded.predict(asked, samples=2), name), array)
    runs = loaded.suggest(1, NEW[:9], costs={8: 1e-5, 16: 1e-9, 32: 1})
    assert runs.mesh.tolist() == [8] and "16 do not inform 32" in runs.attrs["notes"][-1]


def test_fields_on_different_meshes_from_the_command_line(tmp_path, monkeypatch):
    def field(run, x):
        return np.sin(3 * x + run.a) * (1 + run.b) * (1 if run.mesh == "fine" else 0.8 - 0.1 * x)

    monkeypatch.chdir(tmp_path)
    table = study(coarse=(14, exact), fine=(6, exact)).drop(columns="y")
    table.to_csv("design.csv", index=False)
    for row in table.itertuples():
        x = np.linspace(0, 1, 120 if row.mesh == "fine" else 12)
        cells = [("line", np.arange(len(x) - 1)[:, None] + [0, 1])]
        meshio.write_points_cells(f"run{row.Index}.vtu", np.outer(x, [1, 0, 0]), cells, {"T": field(row, x)})
    files = ["--inputs", "design.csv", "--outputs", "run*.vtu:T"]
    said = run("fit", *files, "--fidelity", "mesh:fine", "--steps", 2, "--out", "model").stdout
    assert "On the 14 runs where mesh is coarse" in said and "On the 6 runs where mesh is fine" in said

    NEW[:1].to_csv("new.csv", index=False)
    run("predict", "model", "new.csv", "--out", "new.vtu")
    written, truth = meshio.read("new.vtu"), field(NEW.assign(mesh="fine").iloc[0], np.linspace(0, 1, 120))
    assert written.cells[0].type == "line"
    np.testing.assert_allclose(written.point_data["T_mean"].ravel(), truth, atol=0.03)

    data, loaded = pyro_ops.read_data(inputs="design.csv", outputs="run*.vtu:T"), pyro_ops.load("model")
    np.testing.assert_allclose(loaded.predict(data).mean, data.outputs, atol=0.01)  # with NaN alike
    np.testing.assert_allclose(loaded.predict(data, reduce="max").mean, np.nanmax(data.outputs, 1), atol=0.02)
    some = np.outer([0.123, 0.5], [1, 0, 0])[:, : loaded.model.signature.dim]
    np.testing.assert_allclose(loaded.mean(NEW[:1], some)[0], np.interp(some[:, 0], x, truth), atol=0.03)
    assert json.loads(run("evaluate", "model", *files, "--json").stdout)["fidelities"].keys() == {
        "coarse",
        "fine",
    }


def test_levels_in_separate_files_keep_the_best_one_s_grid(tmp_path):
    for name, runs, side, gain in (("best", NEW[:6], 4, 1), ("rough", NEW[6:18], 3, 0.5)):
        grid = np.add.outer(np.linspace(0, 1, side), np.linspace(1, 3, side))
        np.savez(
            tmp_path / name,
            inputs=runs,
            outputs=gain * (runs.a + 2 * runs.b).to_numpy()[:, None, None] * grid,
        )
    files = [tmp_path / "best.npz", "--grid-endpoint", "--cheaper", tmp_path / "rough.npz"]
    said = run("fit", *files, "--out", tmp_path / "model").stdout
    assert (
        "On the 12 runs where fidelity is rough" in said and "rough runs help with probability 1.00" in said
    )
    truth = 1.5 * np.add.outer(np.linspace(0, 1, 4), np.linspace(1, 3, 4))
    np.testing.assert_allclose(pyro_ops.load(tmp_path / "model").mean([[0.5, 0.5]])[0], truth, rtol=0.01)
    assert "choose another" in run("fit", *files, "--out", files[-1], status=2).stderr


@pytest.mark.parametrize(
    ("fidelity", "rows", "message"),
    [
        ("mesh", slice(None), "as in mesh:fine"),
        ("grid:fine", slice(None), "the inputs are a, mesh, b"),
        ("mesh:Fine", slice(None), "one of coarse, fine"),
        ("mesh:fine", slice(40, None), "every run has mesh = fine"),
        ("mesh:fine", slice(42), "fine in 2 distinct runs"),
        ("a:0.5", slice(None), "no run has a = 0.5"),
    ],
)
def test_mistakes_are_named(table, fidelity, rows, message):
    with pytest.raises(InputError, match=message):
        MultiFidelity(data_of(table[rows]), fidelity=fidelity)


def test_costs_need_levels(alone):
    with pytest.raises(InputError, match="fit with --fidelity"):
        alone.suggest(1, costs={"coarse": 1, "fine": 2})


def test_a_failed_run_keeps_its_number_and_crowded_fine_runs_are_doubted(table):
    table = table.copy()
    table.loc[40:, "a"] *= 0.2
    table.loc[40:, "y"] = exact(table[40:])
    table.loc[41, "y"] = np.nan
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = fit(table)
    said = "\n".join(str(warning.message) for warning in caught)
    assert "nothing was observed in the run with id 41" in said and "little of the range of a;" in said
    assert fitted.domain.simulated.index.tolist() == [40, *range(42, 48)]
