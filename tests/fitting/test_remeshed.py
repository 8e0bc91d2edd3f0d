"""A design study with a table of parameters, and a mesh of its own for each run."""

import numpy as np
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops import Data, ReliabilityWarning
from pyro_ops.cli import main
from pyro_ops.data.labelled import Labelled
from pyro_ops.meshes.run_mesh import RunMesh
from pyro_ops.problems.shapes import plate_mesh

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
GRID = np.indices((15, 15)).reshape(2, -1).T / 14
RADII = np.hypot(*(GRID - 0.5).T)


def study(runs, seed, tabled=2):
    """The field peaks on a hole's rim, at load + 5 · radius, and would grow without bound inside it."""
    design = np.random.default_rng(seed).uniform((1, 0.15), (2, 0.35), (runs, 2))
    meshes = [plate_mesh([(np.full(2, 0.5), lambda a, r=r: r + 0 * a)], 0.125, 0.08) for r in design[:, 1]]
    fields = [
        (load + 5 * r) * r / np.hypot(*(points - 0.5).T)
        for (load, r), (points, _) in zip(design, meshes, strict=True)
    ]
    cells = [RunMesh({"points": np.pad(p, [(0, 0), (0, 1)]), "0 triangle": t}) for p, t in meshes]
    coords = Labelled([p for p, _ in meshes], per_run=True, meshes=cells if tabled < 2 else [])
    return design, Data(design[:, :tabled], coords, Labelled(fields, per_run=True))


def fitted(data, steps, path):
    constants = {"models.shape._WIDTH": 12, "models.shape._DEPTH": 1, "fitting.folds.FOLDS": 2}
    constants |= {"fitting.alpha._MAX_TRIALS": 2, "guides.curvature._PROBES": 3}
    constants |= {"fitting.material._EXAMPLES": 2**14}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in constants.items():
            patch.setattr(f"pyro_ops.{name}", value)
        model = pyro_ops.model_for(data, quiet=True, noise=0.02)
        pyro_ops.fit(model, data, steps=steps, batch=4, progress=False).save(path)
    return pyro_ops.load(path)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("remeshed") / "model"


@pytest.fixture(scope="module")
def posterior(brief_kernels, path):
    return fitted(study(24, 0)[1], 150, path)


def test_every_run_trains_and_the_band_is_finite(posterior):
    assert posterior.summary["functions"]["train"] == posterior.summary["validation"]["functions"] == 24
    new = study(12, 1)[1]
    prediction, real = posterior.predict(new), ~new.padding.numpy()
    assert np.isfinite(prediction.band_upper[real]).all()
    assert 0.88 < posterior.evaluate(new)["coverage"] < 0.999


def test_peaks_are_those_of_the_rim_wherever_they_are_asked_for(posterior):
    design, new = study(6, 1)
    for asked in ((new,), (design,), (design, GRID)):
        assert np.allclose(posterior.predict(*asked, reduce="max").mean, design @ [1, 5], atol=0.03)


def test_the_peak_of_a_part_is_not_that_of_the_whole(posterior):
    design = np.array([[1.5, 0.2], [1.5, 0.2]])
    peaks = posterior.predict(design, [GRID, GRID[RADII > 0.5]], reduce="max", samples=3)
    assert np.allclose(peaks.mean, [2.5, 2.5 * 0.2 / 0.5], atol=0.2)
    assert np.allclose(peaks.samples.mean(0), peaks.mean, atol=0.3)


def test_points_in_the_hole_have_no_answer(posterior):
    with pytest.warns(ReliabilityWarning, match="outside the material"):
        blank = np.isnan(posterior.predict(design := np.array([[1.5, 0.33]]), GRID).mean[0])
    assert blank[RADII < 0.15].all() and not blank[RADII >= 0.33].any()
    assert (np.isnan(posterior.mean(design, GRID)[0]) == blank).all()


def test_decisions_are_about_the_material_alone(posterior):
    """Both terms of the peak have a range of 1, so each input has half of its variance."""
    low, high = posterior.domain.space.ranges.numpy()
    shares = np.square((high - low) * [1, 5])
    assert np.allclose([*posterior.sensitivity(runs=128)["total"].values()], shares / shares.sum(), atol=0.04)
    (name,), candidates = posterior.model.signature.channel_names, np.array([[1.2, 0.3], [1.6, 0.18]])
    (peak,) = posterior.best(candidates, minimise=name)["predicted"]["results"].values()
    assert peak["mean"] == pytest.approx(2.5, abs=0.03)


def test_the_command_predicts_peaks_from_the_table_alone(posterior, path):
    np.save(table := path.with_name("new.npy"), [[1.5, 0.2], [1.2, 0.3]])
    out = path.with_name("peaks.npz")
    words = ["predict", path, "--inputs", table, "--reduce", "max", "--out", out]
    assert CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).exit_code == 0
    assert np.allclose(np.load(out)["mean"], [2.5, 2.7], atol=0.03)


def test_the_shape_model_is_chosen_where_the_table_leaves_the_shape_out(brief_kernels, tmp_path):
    posterior = fitted(study(20, 0, tabled=1)[1], 60, tmp_path / "model")
    assert posterior.summary["shape_or_readout"]["chosen"] == "shape"
    design, new = study(8, 1, tabled=1)
    on_meshes, on_points = (posterior.evaluate(own)["nmse"] for own in (new, new.replace(meshes=None)))
    assert on_meshes < 0.3 * on_points
    errors = [posterior.predict(own, reduce="max").mean - design @ [1, 5] for own in (new, design[:, :1])]
    assert errors[0].std() < 0.6 * errors[1].std()  # so few steps leave the network an offset
