import meshio
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy.spatial import ConvexHull, Delaunay

import pyro_ops
from pyro_ops import Data, InputError, ShapeOperator
from pyro_ops.cli import main
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.layout import ONLY_MESHES
from pyro_ops.meshes.cells import centres
from pyro_ops.meshes.run_mesh import RunMesh
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.problems.shapes import plate_mesh

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
TINY = {"width": 8, "depth": 1, "modes": 6, "noise": "learned"}


def plate(seed, spacing=0.125, holes=1):
    """The field falls away from the hole, wherever that is."""
    random = np.random.default_rng(seed)
    centre, radius = random.uniform(0.4, 0.6, 2), random.uniform(0.1, 0.2)
    circles = [(centre, lambda a: radius + 0 * a), (np.full(2, 0.14), lambda a: 0.07 + 0 * a)]
    points, triangles = plate_mesh(circles[:holes], spacing, 0.5 * spacing)
    mesh = {"points": np.pad(points, [(0, 0), (0, 1)]), "0 triangle": triangles}
    return mesh, np.exp(-4 * (np.hypot(*(points - centre).T) - radius))


def on_meshes(runs, inputs=None, on_cells=False):
    meshes, values = zip(*runs, strict=True)
    places = [centres(mesh) if on_cells else mesh["points"] for mesh in meshes]
    places = [own if own[:, 2].any() else own[:, :2] for own in places]
    coords = Labelled(places, per_run=True, meshes=list(map(RunMesh, meshes)))
    return Data(
        inputs or {ONLY_MESHES: np.zeros((len(meshes), 1))}, coords, Labelled(list(values), per_run=True)
    )


def write(path, mesh, **fields):
    path.parent.mkdir(exist_ok=True)
    meshio.write_points_cells(path, mesh["points"], {"triangle": mesh["0 triangle"]}, **fields)


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def posterior():
    data = on_meshes(map(plate, range(60)))
    model = pyro_ops.model_for(data, quiet=True, **TINY)
    assert type(model) is ShapeOperator
    return pyro_ops.fit(model, data, steps=200, progress=False)


@pytest.fixture
def few_probes(monkeypatch):
    monkeypatch.setattr("pyro_ops.guides.curvature._AXIS_PROBES", 2)
    monkeypatch.setattr("pyro_ops.guides.curvature._PROBES", 3)


def test_new_shapes_are_predicted_and_covered(posterior):
    test = on_meshes(map(plate, range(100, 130)))
    scores = posterior.evaluate(test)
    assert scores["nmse"] < 2e-3 and 0.88 < scores["coverage"] < 0.995 and scores["novel_fraction"] < 0.15
    assert (np.isnan(posterior.mean(test)) == test.padding.numpy()).all()
    np.testing.assert_allclose(posterior.predict(test, reduce="max").mean, 1, atol=0.1)


def test_neither_the_nodes_order_nor_the_other_meshes_matter(posterior):
    mesh, values = plate(100)
    order = np.random.default_rng(0).permutation(len(values))
    shuffled = {
        "points": mesh["points"][order],
        "0 triangle": order.argsort()[mesh["0 triangle"]][::-1, ::-1],
    }
    alone = posterior.predict(on_meshes([(mesh, values)]))
    among = posterior.predict(on_meshes([plate(1, 0.1), (shuffled, values[order])]))
    np.testing.assert_allclose(among.upper[1, : len(order)], alone.upper[0, order], atol=1e-4)


def test_a_finer_mesh_is_familiar_and_another_topology_is_not(posterior):
    data = on_meshes([plate(100, 0.06), plate(100, holes=2)])
    with pytest.warns(pyro_ops.ReliabilityWarning, match="Euler characteristic"):
        prediction = posterior.predict(data, mean_only=True)
    assert prediction.novelty[0] < 1 < prediction.novelty[1]
    assert np.nanmean(abs(prediction.mean - data.outputs.numpy())[0]) < 0.04


def test_each_new_mesh_is_written_back_from_a_saved_model(posterior, tmp_path):
    runs = {"a": plate(100), "b": plate(101)}
    for name, (mesh, _) in runs.items():
        write(tmp_path / "new" / f"{name}.vtu", mesh)
    posterior.save(model := tmp_path / "model.safetensors")
    new = tmp_path / "new" / "*.vtu"
    assert run("predict", model, "--coords", new, "--out", tmp_path / "out" / "*.vtu").exit_code == 0
    for name, own in runs.items():
        written = meshio.read(tmp_path / "out" / f"{name}.vtu")
        np.testing.assert_array_equal(written.cells_dict["triangle"], own[0]["0 triangle"])
        np.testing.assert_allclose(
            written.point_data["upper"], posterior.predict(on_meshes([own])).upper[0], atol=1e-4
        )
    refused = run("predict", model, new, "--out", new)
    assert refused.exit_code == 2 and "would be lost" in refused.output


def test_cell_fields_and_a_table_in_another_order(tmp_path, few_probes):
    for number in range(12):
        mesh = plate(number)[0]
        write(tmp_path / "runs" / f"run{number}.vtu", mesh, cell_data={"p": [number + centres(mesh)[:, 0]]})
    (table := tmp_path / "loads.csv").write_text(
        "id,load\n" + "".join(f"{n},{n}.5\n" for n in range(11, -1, -1))
    )
    data = pyro_ops.read_data(inputs=table, outputs=f"{tmp_path}/runs/*.vtu:p")
    assert [own.path.stem for own in data.meshes] == [f"run{n}" for n in range(11, -1, -1)]
    fitted = pyro_ops.fit(ShapeOperator(data, **TINY), data, steps=60, guide="mean-field", progress=False)
    table.write_text("load\n5.5\n40\n")
    asked = pyro_ops.read_data(inputs=table, coords=tmp_path / "runs" / "run5.vtu", need_outputs=False)
    prediction = fitted.predict(asked)
    assert prediction.mean.shape == (2, len(plate(5)[0]["0 triangle"])) and prediction.novelty[1] > 1
    assert prediction.mean[0].mean() == pytest.approx(5.5, abs=1)
    with pytest.raises(InputError, match="also reads load"):
        fitted.predict(pyro_ops.read_data(coords=tmp_path / "runs" / "run5.vtu", need_outputs=False))


def test_input_fields_on_nodes_and_cells_are_read_from_the_meshes_files(tmp_path, few_probes):
    def save(path, number, load, density):
        mesh = plate(number)[0]
        loads = np.outer(1 + mesh["points"][:, 0], [load, 1])
        densities = [np.full(len(mesh["0 triangle"]), density)]
        write(
            path, mesh, point_data={"load": loads, "u": loads[:, 0] + density}, cell_data={"rho": densities}
        )
        return loads[:, 0] + density

    for number, (load, density) in enumerate(np.random.default_rng(0).random((24, 2))):
        save(tmp_path / "runs" / f"{number}.vtu", number, load, density)
    runs, new = f"{tmp_path}/runs/*.vtu", tmp_path / "new" / "a.vtu"
    data = pyro_ops.read_data(inputs=[f"{runs}:load", f"{runs}:rho"], outputs=f"{runs}:u")
    model = pyro_ops.model_for(data, quiet=True, **TINY)
    pyro_ops.fit(model, data, steps=120, progress=False).save(saved := tmp_path / "model.safetensors")
    truth, out = save(new, 100, 0.7, 0.3), tmp_path / "out.vtu"
    given = ["--inputs", f"{new}:rho", "--inputs", f"{new}:load"]
    assert run("predict", saved, "--coords", new, *given, "--out", out).exit_code == 0
    np.testing.assert_allclose(meshio.read(out).point_data["u_mean"], truth, atol=0.1)
    refused = run("predict", saved, "--coords", new, *given[:2], "--out", out)
    assert refused.exit_code == 2 and "also reads the field load" in refused.output
    save(tmp_path / "new" / "b.vtu", 101, 0.7, 2.0)
    both = f"{tmp_path}/new/*.vtu"
    asked = pyro_ops.read_data(inputs=[f"{both}:load", f"{both}:rho"], coords=both, need_outputs=False)
    with pytest.warns(pyro_ops.ReliabilityWarning, match="rho"):
        usual, dense = pyro_ops.load(saved).predict(asked, mean_only=True).novelty
    assert usual < 1 < dense
    with pytest.raises(InputError, match="use --model shape"):
        pyro_ops.DeepONet(data)


@pytest.mark.parametrize("most_whole", [10, 1000])
def test_the_written_out_expansion_is_the_networks_derivative(most_whole, monkeypatch):
    monkeypatch.setattr("pyro_ops.models.shape_frame.MAX_WHOLE", most_whole)
    monkeypatch.setattr("pyro_ops.models.shape_frame._BOXES", 12)
    monkeypatch.setattr("pyro_ops.networks.mesh_operator._AT_ONCE", {True: (50, 2)})
    model = ShapeOperator(data := on_meshes(map(plate, range(2))), **TINY | {"depth": 2})
    at, *steps = 0.3 * torch.randn(6, model.network.size, generator=torch.Generator().manual_seed(0))
    arguments = at, torch.stack(steps), model.encode(model.conform(data).batch())
    expected = Linearisable.expansion(model, *arguments)
    torch.testing.assert_close(model.expansion(*arguments), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["solid", "surface"])
def test_large_meshes_in_space_are_summed_in_boxes(kind, monkeypatch):
    def egg(seed):
        random = np.random.default_rng(seed)
        points = random.normal(size=(60 + seed, 3))
        points *= random.uniform(0.7, 1, 3) / np.linalg.norm(points, axis=1, keepdims=True)
        cells = {"0 tetra": Delaunay(points).simplices, "0 triangle": ConvexHull(points).simplices}
        return {"points": points} | dict([list(cells.items())[kind == "surface"]]), points[:, 0]

    monkeypatch.setattr("pyro_ops.models.shape_frame.MAX_WHOLE", 10)
    monkeypatch.setattr("pyro_ops.models.shape_frame._BOXES", 20)
    model = ShapeOperator(data := on_meshes(map(egg, range(2))), **TINY)
    data, latents = model.conform(data), {name: own[None] for name, own in model.initial_values().items()}
    assert model.frame.kind == kind and len(data.meshes[0].derived[model.frame].sources) < 60
    whole, some = (
        model.respond(latents, data.batch(points=points))[0] for points in (slice(None), slice(5, 9))
    )
    torch.testing.assert_close(some, whole[:, :, 5:9])
    with pytest.raises(InputError, match="is a plane mesh in x and y, but"):
        model.conform(on_meshes([plate(0)]))


def test_a_fit_to_sampled_points_of_large_meshes_learns(monkeypatch, few_probes):
    monkeypatch.setattr("pyro_ops.models.shape_frame.MAX_WHOLE", 10)
    monkeypatch.setattr("pyro_ops.models.shape_frame._BOXES", 30)
    monkeypatch.setattr("pyro_ops.models.shape._SAMPLED_POINTS", 40)
    monkeypatch.setattr("pyro_ops.models.shape._BLOCK_POINTS", 100)
    monkeypatch.setattr("pyro_ops.fitting.shapes._TRAINING_POINTS", 70)
    monkeypatch.setattr("pyro_ops.fitting.shapes._VALIDATION_POINTS", 60)
    data, test = on_meshes(map(plate, range(16))), on_meshes([plate(100, 0.06)])
    fitted = pyro_ops.fit(ShapeOperator(data, **TINY), data, steps=100, batch=3, progress=False)
    assert fitted.model.frame.sampled and fitted.evaluate(test)["nmse"] < 0.01


def test_what_needs_meshes_or_inputs_says_so(posterior):
    data = on_meshes(map(plate, range(3)))
    with pytest.raises(InputError, match="only --model shape"):
        pyro_ops.DeepONet(data)
    with pytest.raises(InputError, match="the same shape"):
        ShapeOperator(on_meshes([plate(0)] * 3))
    with pytest.raises(InputError, match="only for meshes"):
        posterior.predict(np.zeros((1, 1)), np.zeros((5, 2)))
