from pathlib import Path

import h5py
import meshio
import numpy as np
import pandas as pd
import pytest
import torch
import xarray
from scipy.io import savemat

from pyro_ops import Data, InputError, ReliabilityWarning, read_data
from pyro_ops.data import Signature

pytestmark = [
    pytest.mark.usefixtures("scratch"),
    pytest.mark.filterwarnings("error::pyro_ops.ReliabilityWarning"),
]
same = np.testing.assert_allclose
random = np.random.default_rng(0)
MU, X, T = random.random((12, 2)), np.linspace(0, 1, 5), random.random((12, 5))


def assert_runs(data, order=slice(None)):
    same(torch.cat(data.fields, 1), MU[order])
    same(data.coords[:, 0], X)
    same(data.outputs, T[order])


def design(ids):
    pd.DataFrame({"id": ids, "a": MU[ids - 1, 0], "b": MU[ids - 1, 1]}).to_csv("design.csv", index=False)


def run_files():
    Path("runs").mkdir()
    for run, values in enumerate(T, 1):
        columns = {"x": X, "T": values} if run % 2 else {"T": values, "x": X}
        pd.DataFrame(columns).to_csv(
            f"runs/run_{run:02}.csv" if run < 3 else f"runs/run_{run}.csv", index=False
        )


@pytest.mark.parametrize(
    "names",
    [{"outputs": "runs"}, {"outputs": "runs/run_*.csv:T"}, {"coords": "runs:x", "outputs": "runs/*:T"}],
)
def test_a_file_for_each_run_is_joined_to_the_design(names):
    run_files()
    np.save("mu.npy", MU)
    assert_runs(read_data(inputs="mu.npy", **names))
    ids = random.permutation(12) + 1
    design(ids)
    assert_runs(read_data(inputs="design.csv", **names), ids - 1)


def test_a_missing_run_and_a_bad_file_are_named():
    run_files()
    design(np.arange(1, 13))
    Path("runs/run_7.csv").unlink()
    with pytest.warns(ReliabilityWarning, match="nothing for the id 7"):
        assert_runs(read_data(inputs="design.csv", outputs="runs"), np.arange(12) != 6)
    for text in ("", "x,p\n0.5,1.5\n", "x,T\n0.5,oops\n0.7,1.0\n"):
        Path("runs/run_7.csv").write_text(text)
        with pytest.raises(InputError, match=r"run_7\.csv"):
            read_data(inputs="design.csv", outputs="runs")


def test_tables_are_joined_on_their_ids():
    design(np.arange(1, 13))
    curves = pd.DataFrame(T, columns=[f"s{n}" for n in range(5)]).assign(run_id=range(1, 13))
    curves.sample(frac=1, random_state=0).to_csv("curves.csv", index=False)
    same(read_data(inputs="design.csv", outputs="curves.csv").outputs, T)
    curves.assign(run_id=[*range(1, 12), 40]).to_csv("curves.csv", index=False)
    with pytest.raises(InputError, match="id 40"):
        read_data(inputs="design.csv", outputs="curves.csv")
    long = pd.DataFrame({"id": np.arange(1, 13).repeat(5), "x": np.tile(X, 12), "T": T.ravel()})
    long.to_csv("long.csv", index=False)
    data = read_data(inputs="design.csv", coords="long.csv:x", outputs="long.csv:T")
    same(data.values[..., 0], T)
    same(data.inputs, MU)


def test_groups_structs_and_lists_of_dicts():
    runs = [{"a": mu[0], "b": mu[1], "x": X, "T": values} for mu, values in zip(MU, T, strict=True)]
    with h5py.File("runs.h5", "w") as file:
        for number, run in enumerate(runs):
            file.update({f"run{number}/{name}": run[name] for name in "axT"})
            file[f"run{number}"].attrs["b"] = run["b"]
    structs = np.array([tuple(run.values()) for run in runs], [(name, object) for name in runs[0]])
    savemat("runs.mat", {"s": structs.reshape(4, 3).T, "c": np.array(runs).reshape(4, 3).T})
    torch.save([{name: torch.tensor(value) for name, value in run.items()} for run in runs], "runs.pt")
    for file, at in (("runs.h5", "*/"), ("runs.mat", "s/"), ("runs.mat", "c/"), ("runs.pt", "")):
        assert_runs(read_data(file, inputs=[f"{at}a", f"{at}b"], coords=f"{at}x", outputs=f"{at}T"))


def test_whole_doubles_in_a_matlab_struct_are_not_labels():
    savemat("a.mat", {"s": {"u": MU, "y": np.arange(12, dtype=np.uint8)[:, None]}})
    as_uint8, as_double = (b"\6\0\0\0\10\0\0\0" + kind for kind in (b"\11", b"\6"))
    Path("b.mat").write_bytes(Path("a.mat").read_bytes().replace(as_uint8, as_double))
    assert read_data("a.mat", inputs="s/u", outputs="s/y").labels is not None
    assert read_data("b.mat", inputs="s/u", outputs="s/y").labels is None


@pytest.mark.parametrize("index", ["[:,0]", "[:, 1:]", "[...,::2]", "[:,-1,::-1]", "[:,[0,2]]"])
def test_slices_are_numpys(index):
    waves = random.random((6, 3, 4))
    np.save("w.npy", waves)
    with h5py.File("w.h5", "w") as file:
        file["u"] = waves
        file.update({f"runs/{n}": wave for n, wave in enumerate(waves)})
    each = index.replace("[:,", "[", 1)
    for name in (f"w.npy{index}", f"w.h5:u{index}", f"w.h5:runs/*{each}"):
        same(read_data(inputs=name, need_outputs=False).inputs, eval(f"waves{index}"))
    with pytest.raises(InputError, match="slice does not fit"):
        read_data(inputs="w.h5:u[:,3]", need_outputs=False)


def test_runs_in_columns():
    assert_runs(Data(MU.T, X, T.T, runs_last=True))
    assert_runs(Data(MU, X, T.T, runs_last=True))
    with pytest.warns(ReliabilityWarning, match="12 runs last"):
        assert_runs(Data(MU, X, T.T))
    same(Data(MU, np.stack([X, -X]), T).coords, np.stack([X, -X], 1))


def test_channels_first_is_remembered():
    fields = random.random((12, 2, 4, 3))
    data = Data(MU, outputs=fields, channels_first=True)
    same(data.outputs, np.moveaxis(fields, 1, -1))
    same(Signature.of(data).conform(Data(MU, outputs=fields), data.coords).outputs, data.outputs)


def test_times_and_a_mesh_in_any_order():
    t, xy = np.array([0.0, 1, 3]), random.random((7, 2))
    outputs = np.broadcast_to(100 * t[:, None] + xy @ [1, 10], (12, 3, 7))
    for coords, weights in (((t, xy), [100, 1, 10]), ((xy.T, t), [1, 10, 100]), ((*xy.T, t), [1, 10, 100])):
        data = Data(MU, coords, outputs)
        same(data.values[0, :, 0], data.coords.numpy() @ weights)
        assert data.outputs.shape == (12, 3, 7)
    same(Data(MU[:3], (t, xy)).coords, Data(MU, (t, xy), outputs).coords)


@pytest.mark.parametrize(("name", "engine"), [("a.nc", "scipy"), ("a.cdf", "scipy"), ("a.out", "h5netcdf")])
def test_netcdf_is_unpacked_and_its_axes_go_by_name(name, engine):
    pytest.importorskip(engine)
    t = 10 * X**2
    level = MU[:, :1] + X[:, None, None] + t
    level[0, 0, 0] = np.nan
    variables = {"mu": (("run", "k"), MU), "level": (("x", "run", "t"), level, {"units": "m"})}
    packing = {"dtype": "int16", "scale_factor": 1e-3, "add_offset": 5.0, "_FillValue": -9999}
    xarray.Dataset(variables, {"x": X, "t": t}).to_netcdf(name, engine=engine, encoding={"level": packing})
    data = read_data(name, inputs="mu", coords=["t", "x"], outputs="level")
    same(data.outputs, level.swapaxes(0, 1), atol=1e-3)
    same(data.values[1, :, 0], MU[1, 0] + data.coords.sum(1), atol=1e-3)
    same(data.coords[:5, 0], t)
    assert data.output_columns[0].label == "level (m)"


@pytest.mark.parametrize("suffix", ["vtu", "vtk"])
def test_meshes(suffix):
    points, cells = np.c_[X, X**2, 0 * X], np.array([[0, 1, 2], [2, 3, 4]])
    for run, values in enumerate(T):
        fields = {"point_data": {"T": values}, "cell_data": {"p": [values[:2]]}}
        meshio.Mesh(points, [("triangle", cells)], **fields).write(f"run{run}.{suffix}")
    np.save("mu.npy", MU)
    data = read_data(inputs="mu.npy", outputs=f"run*.{suffix}")
    assert_runs(data)
    same(Signature.of(data).mesh["0 triangle"], cells)
    same(read_data(inputs="mu.npy", outputs=f"run*.{suffix}:p").coords[:, 0], [0.25, 0.75])
    Path(f"run3.{suffix}").write_text("<damaged")
    with pytest.raises(InputError, match=f"run3.{suffix}: it is damaged"):
        read_data(inputs="mu.npy", outputs=f"run*.{suffix}")


def test_known_names_beside_an_extra_array():
    torch.save({"x": torch.tensor(T), "y": torch.tensor(-T), "visc": torch.tensor([0.01])}, "burgers.pt")
    same(read_data("burgers.pt").outputs, -T)
    np.savez("burgers.npz", x=T, y=-T, visc=MU[:, 0])
    with pytest.warns(ReliabilityWarning, match="visc is not read"):
        same(read_data("burgers.npz").outputs, -T)
    Path("one.csv").write_text("x,y,angle\n0.5,1.5,2.5\n".replace("y", "w"))
    same(read_data("one.csv", need_outputs=False).inputs, [[0.5, 1.5, 2.5]])


def test_ids_under_other_names_and_in_other_formats():
    order, words = random.permutation(12), np.array(list("lkjihgfedcba"))
    design(np.arange(1, 13))
    np.savez("a.npz", run=order + 1, T=T[order])
    torch.save([{"id": int(n) + 1, "T": torch.tensor(T[n])} for n in order], "a.pt")
    xarray.Dataset({"T": (("run", "x"), T[order])}, {"run": order + 1}).to_netcdf("a.nc", engine="scipy")
    for name in ("a.npz", "a.pt", "a.nc"):
        same(read_data(inputs="design.csv", outputs=f"{name}:T").outputs, T)
    pd.DataFrame({f"run {n + 1}": T[n] for n in order}).to_csv("columns.csv", index=False)
    same(read_data(inputs="design.csv", outputs="columns.csv", runs_last=True).outputs, T)
    pd.DataFrame({"blade": words, "a": MU[:, 0], "b": MU[:, 1]}).to_csv("design.csv", index=False)
    pd.DataFrame({"lift": T[order, 0], "blade": words[order]}).to_csv("lift.csv", index=False)
    data = read_data(inputs="design.csv", outputs="lift.csv")
    same(data.inputs, MU)
    same(data.outputs.flatten(), T[:, 0])


def test_files_that_are_not_numbered_in_turn_are_paired_with_a_warning():
    np.save("mu.npy", MU)
    for angle, values in enumerate(T, -5):
        np.save(f"angle_{angle}.npy", values)
    with pytest.warns(ReliabilityWarning, match="no id column"):
        read_data(inputs="mu.npy", outputs="angle_*.npy")


def test_a_runs_coordinates_are_found_as_paraview_writes_them():
    np.save("mu.npy", MU)
    for run, values in enumerate(T):
        columns = {"T (K)": values, "U:0": values, "U:1": -values, "Points:0": X, "Points:1": X**2}
        pd.DataFrame(columns).to_csv(f"run.{run}.csv", index=False)
    assert_runs(read_data(inputs="mu.npy", outputs="run.*.csv:T"))
    data = read_data(inputs="mu.npy", outputs="run.*.csv:U")
    same(data.coords, np.c_[X, X**2])
    same(data.outputs, np.stack([T, -T], -1))


def test_runs_agree_in_the_order_of_their_axes_and_in_units():
    np.save("mu.npy", MU)
    grids = [xarray.DataArray(np.outer(row, X), dims=("x", "y"), attrs={"units": "K"}) for row in T]
    for run, grid in enumerate(grids):
        (grid.T if run == 3 else grid).to_dataset(name="T").to_netcdf(f"{run}.nc", engine="scipy")
    same(read_data(inputs="mu.npy", outputs="*.nc:T").outputs, grids)
    grids[5].assign_attrs(units="degC").to_dataset(name="T").to_netcdf("5.nc", engine="scipy")
    with pytest.raises(InputError, match=r"5\.nc has degC"):
        read_data(inputs="mu.npy", outputs="*.nc:T")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.float32([0.1, 0.3, -5, 9]), {"valid_min": 0.1, "valid_max": 0.3}, [0.1, 0.3, np.nan, np.nan]),
        (
            np.int16([0, 10, 11, 4]),
            {"scale_factor": 0.5, "valid_range": np.int16([0, 10])},
            [0, 5, np.nan, 2],
        ),
        (np.int16([0, 10, 11, 4]), {"scale_factor": 0.5, "valid_range": [0.0, 5.0]}, [0, 5, np.nan, 2]),
        (np.int8([1, -6, -5, 2]), {"_Unsigned": "true", "valid_max": np.int8(-6)}, [1, 250, np.nan, 2]),
    ],
)
def test_values_outside_netcdfs_valid_range_are_not_observed(engine, stored, attributes, expected):
    pytest.importorskip(engine)
    level = (("run", "x"), np.tile(stored, (len(MU), 1)), attributes)
    xarray.Dataset({"mu": (("run", "k"), MU), "level": level}).to_netcdf("a.nc", engine=engine)
    with pytest.warns(ReliabilityWarning, match="level has .* values outside its valid range"):
        same(read_data("a.nc", inputs="mu", outputs="level").outputs[0], expected, rtol=1e-6)
