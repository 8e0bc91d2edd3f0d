"""Transforms are undone, and names kept, in everything that a posterior gives."""

import meshio
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats

import pyro_ops
from pyro_ops import Data, ReliabilityWarning
from pyro_ops.metrics import RegressionScores

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]
same = np.testing.assert_allclose
random = np.random.default_rng(0)
DESIGN = pd.DataFrame({"k (W)": 10 ** random.uniform(0, 3, 40), "metal": random.choice(["tin", "zinc"], 40)})
X = np.logspace(0, 8, 6)
DECAY = DESIGN["k (W)"].to_numpy()[:, None] / X


def fitted(data, path=None):
    posterior = pyro_ops.fit(pyro_ops.DeepONet(data, width=8, depth=2), data, steps=5, progress=False)
    if path is None:
        return posterior
    posterior.save(path)
    return pyro_ops.load(path)


@pytest.fixture(scope="module")
def logarithmic(tmp_path_factory):
    data = Data(DESIGN, {"w": X}, {"=c": DECAY, "d": -DECAY[:, ::-1]}, log=["k", "=c"])
    return fitted(data, tmp_path_factory.mktemp("model") / "m.safetensors"), data


def test_a_logarithm_is_undone_in_predictions_and_scores(logarithmic):
    posterior, data = logarithmic
    found = posterior.predict(DESIGN[["metal", "k (W)"]], samples=200)
    same(posterior.predict(data, X).mean, found.mean, rtol=1e-4)
    mean, lower, upper = found.mean[..., 0], found.lower[..., 0], found.upper[..., 0]
    assert (lower > 0).all() and (found.samples[..., 0] > 0).all()
    same(lower * upper, mean**2, rtol=1e-6)
    scores = posterior.evaluate(data)["channels"]["=c"]
    same(scores["rmse"], np.sqrt(np.mean((mean - DECAY) ** 2)), rtol=1e-4)
    same(scores["coverage"], np.mean((lower <= DECAY) & (upper >= DECAY)), atol=0.01)
    same(scores["nll"], -stats.lognorm.logpdf(DECAY, found.std[..., 0] / mean, scale=mean).mean(), rtol=1e-4)


def test_the_lognormal_crps():
    scores, one = RegressionScores(torch.tensor([True])), torch.ones(1, 1, 1, dtype=torch.float64)
    scores.add(one * np.log(3), one * 0.5, one * 0.7, one[0, 0], 1, 1)
    law = stats.lognorm(0.7, scale=np.exp(0.5))
    expected = (
        integrate.quad(lambda x: law.cdf(x) ** 2, 0, 3)[0]
        + integrate.quad(lambda x: law.sf(x) ** 2, 3, 300)[0]
    )
    same(scores.summary(("c",))["crps"], expected, rtol=1e-6)


def test_an_embedding_and_arviz_are_in_the_users_units(logarithmic):
    posterior, data = logarithmic
    same(posterior.embed()(data.inputs[:3]).mean, posterior.predict(data[:3]).mean.reshape(3, -1), rtol=1e-3)
    groups = posterior.to_arviz(data, draws=8)
    same(groups["observed_data"]["obs"][..., 0], DECAY)
    same(groups["constant_data"]["coords"][:, 0], X)
    assert (groups["posterior_predictive"]["obs"][..., 0] > 0).all()


def test_a_table_of_predictions(logarithmic, tmp_path):
    posterior, data = logarithmic
    found = posterior.predict(data)
    found.save(tmp_path / "p.csv", posterior.model, data)
    table = pd.read_csv(tmp_path / "p.csv")
    same(table["'=c_upper"], found.upper[..., 0].ravel())
    same(table["d_mean"], found.mean[..., 1].ravel())
    same(table["w"], np.tile(X, 40))
    assert list(table["metal"][::6]) == list(DESIGN["metal"])


def test_complex_outputs_come_back_complex(tmp_path):
    data = Data(DESIGN, np.arange(6), 1000 + random.random((40, 6)) * (1 + 1j) - 50j)
    posterior = fitted(data, tmp_path / "m.safetensors")
    found = posterior.predict(DESIGN, samples=2)
    assert found.samples.shape == (2, 40, 6)
    same(found.mean, np.full((40, 6), 1000.5 - 49.5j), atol=1)
    found.save(tmp_path / "p.csv", posterior.model, data)
    same(pd.read_csv(tmp_path / "p.csv")["outputs0.imag_mean"], found.mean.imag.ravel())


@pytest.mark.parametrize("place", ["point_data", "cell_data"])
def test_the_training_mesh_reaches_paraview(place, tmp_path):
    points, cells = random.random((5, 3)), np.array([[0, 1, 2], [2, 3, 4], [0, 2, 4]])
    for run in range(12):
        values = random.random(5) if place == "point_data" else [random.random(3)]
        meshio.Mesh(points, [("triangle", cells)], **{place: {"T&amp;": values}}).write(
            tmp_path / f"{run}.vtu"
        )
    np.save(tmp_path / "mu.npy", random.random((12, 2)))
    data = pyro_ops.read_data(inputs=tmp_path / "mu.npy", outputs=tmp_path / "*.vtu")
    posterior, new = fitted(data, tmp_path / "m.safetensors"), Data(random.random((2, 2)))
    found = posterior.predict(new)
    found.save(tmp_path / "p.vtu", posterior.model, new)
    mesh = meshio.read(tmp_path / "p.vtu")
    same(mesh.points, points)
    same(mesh.cells[0].data, cells)
    same(np.ravel(getattr(mesh, place)["T&_mean run 1"]), found.mean[1])


def test_fit_leaves_a_diverged_run_out():
    outputs = random.random((40, 6))
    outputs[7] = 1e30
    data = Data(DESIGN, outputs=outputs)
    assert pyro_ops.DeepONet(data).scaling.outputs.scale < 1
    with pytest.warns(ReliabilityWarning, match="index 7"):
        posterior = fitted(data)
    assert np.abs(posterior.predict(DESIGN).upper).max() < 100
    with pytest.warns(ReliabilityWarning, match="index 7"):
        assert posterior.evaluate(data)["rmse"] < 1
