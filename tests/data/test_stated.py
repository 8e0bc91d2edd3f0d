"""What a file says of itself: its coordinates, its counters and its columns' names."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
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
MU, TABLES = random.random((6, 2)), random.random((6, 5, 7))
STEPS = np.array([0.5, 1, 2, 4, 8])


def runs(top, rows, name="", suffix="dat", bottom="", **options):
    np.save("mu.npy", MU)
    for run, table in enumerate(TABLES):
        Path(f"run{run}.{suffix}").write_text(top + "\n".join(rows(table)) + "\n" + bottom)
    return read_data(inputs="mu.npy", outputs=f"run*.{suffix}{name}", **options)


def spaced(*columns):
    return [" ".join(map(str, row)) for row in zip(*columns, strict=True)]


def labels(columns):
    return [column.label for column in columns]


@pytest.mark.parametrize(
    ("top", "bottom"),
    [
        ('TITLE = "a plate"\nVARIABLES = "X", "Y", "Wall T"\nZONE T="top", I=5, F=POINT\n', ""),
        (
            'variables = "X"\n"Y"\n"Wall T"\nZONE T="a block"\n I = 5, J = 1\n DT=(SINGLE SINGLE SINGLE )\n',
            "",
        ),
        ('VARIABLES=X,Y,"Wall T"\nZONE N=5, E=2, F=FEPOINT, ET=TRIANGLE\n', "1 2 3\n3 4 5\n"),
    ],
)
def test_tecplot(top, bottom):
    data = runs(top, lambda table: spaced(STEPS, -STEPS, table[:, 0]), bottom=bottom)
    assert (labels(data.coord_columns), data.channel_names) == (["X", "Y"], ("Wall T",))
    same(data.coords, np.c_[STEPS, -STEPS])
    same(data.values[..., 0], TABLES[..., 0])


@pytest.mark.parametrize(
    ("zone", "bottom", "message"),
    [("F=BLOCK", "", "BLOCK format"), ("", "ZONE I=1\n1 2\n", "second .* zone")],
)
def test_tecplot_files_that_are_not_one_table_are_refused(zone, bottom, message):
    with pytest.raises(InputError, match=message):
        runs(f"VARIABLES = X T\nZONE I=5 {zone}\n", lambda table: spaced(STEPS, table[:, 0]), bottom=bottom)


def test_openfoam_forces_have_a_name_for_each_vector():
    def rows(table):
        return ["{} (({} {} {}) ({} {} {}))".format(t, *row) for t, row in zip(STEPS, table, strict=True)]

    data = runs("# Forces\n# Time forces(pressure viscous)\n", rows)
    same(data.coords[:, 0], STEPS)
    same(data.values, TABLES[..., :6])
    assert data.channel_names[4] == "forces_viscous_y"
    same(runs("# Time forces moments\n", rows).values, TABLES[..., :6])


def test_a_probe_outside_the_mesh_is_left_out():
    top = "# Probe 0 (0 0 0)\n# Probe 1 (9 0 0)  # Not Found\n# Probe 2 (1 0 0)\n# Time\n"
    with pytest.warns(ReliabilityWarning, match=r"probe1 is -1e\+300"):
        data = runs(top, lambda table: spaced(STEPS, table[:, 0], [-1e300] * 5, table[:, 2]))
    assert data.channel_names == ("probe0", "probe2")
    same(data.values, TABLES[..., [0, 2]])


@pytest.mark.parametrize(
    ("header", "coordinates"),
    [
        ("r z T", ["r", "z"]),
        ("r theta T", ["r", "theta"]),
        ("z r T", ["z"]),  # as along a jet, whose radius is a result
        ("Time (s)  Tip force (N)  T", ["Time (s)"]),
        ('("Time" "tip force" "T")', ["Time"]),
    ],
)
def test_coordinates_by_name(header, coordinates):
    data = runs(header + "\n", lambda table: spaced(STEPS, -STEPS, table[:, 0]))
    assert labels(data.coord_columns) == coordinates
    same(data.values[..., -1], TABLES[..., 0])


@pytest.mark.parametrize(
    ("name", "written", "date_format"),
    [
        ("when", "%Y-%m-%dT%H:%M:%S", None),
        ("time", "%Y-%m-%d %H:%M", None),
        ("Date/Time", " %m/%d  %H:%M:%S", None),
        ("Date", "%d/%m/%Y %H:%M", "%d/%m/%Y %H:%M"),
    ],
)
def test_dates_are_hours_from_the_first_row(name, written, date_format):
    dates = (pd.Timestamp("2024-01-31 22:00") + pd.to_timedelta(STEPS, "h")).strftime(written)
    dates = [date.replace("02/01  00:00", "01/31  24:00") for date in dates]

    def read(**options):
        return runs(f"{name},T\n", lambda t: map("{},{}".format, dates, t[:, 0]), suffix="csv", **options)

    if date_format:
        with pytest.raises(InputError, match=r"holds dates.*--date-format"):
            read()
    data = read(date_format=date_format)
    same(data.coords[:, 0], STEPS - 0.5)
    same(data.values[..., 0], TABLES[..., 0])


def test_a_day_and_a_clock_time_in_two_columns():
    dates = (pd.Timestamp("2024-01-31 22:00") + pd.to_timedelta(STEPS, "h")).strftime("%Y-%m-%d,%H:%M:%S")
    data = runs("Date,Time,T\n", lambda table: map("{},{}".format, dates, table[:, 0]), suffix="csv")
    same(data.coords[:, 0], STEPS - 0.5)
    assert data.channel_names == ("T",)


@pytest.mark.parametrize(
    ("form", "pair"), [("MA", "0.1 90"), ("DB", "-20 90"), ("RI", "0 0.1"), ("", "0.1 90 ! a remark")]
)
def test_touchstone(form, pair):
    def rows(_):
        return [f"{frequency} 0 0 {pair}\n 0 0 0 0" for frequency in STEPS]

    data = runs(f"! two ports\n# MHz S {form} R 50\n", rows, ":S21", "s2p")
    same(data.coords[:, 0], STEPS * 1e6)
    same(data.values[0], [[0, 0.1]] * 5, atol=1e-12)


def test_counters_and_remarks_are_counted_by_a_range_but_are_not_data():
    rows = (f"{run + 1} NO_ID {a} {b} {a * b} ok\n" for run, (a, b) in enumerate(MU))
    Path("study.dat").write_text("%eval_id interface a b area notes\n" + "".join(rows))
    for inputs in ("0:4", "2:4"):
        data = read_data("study.dat", inputs=inputs, outputs="4:")
        same(data.inputs, MU)
        assert (data.ids.tolist(), data.channel_names) == (list("123456"), ("area",))
    with pytest.raises(InputError, match="only label the rows"):
        read_data("study.dat", inputs="0:2", outputs="area")


def test_a_model_that_was_fitted_on_a_counter_still_gets_it():
    frame = pd.DataFrame({"eval_id": range(1, 7), "interface": "NO_ID", "a": MU[:, 0]})
    frame.to_csv("study.csv", index=False)
    training = Data(frame, outputs=MU[:, 1])
    data = read_data("study.csv", inputs="0:3", select="2:", need_outputs=False)
    same(Signature.of(training).conform(data, training.coords).inputs, np.c_[3:7, np.ones(4), MU[2:, 0]])


def test_a_model_that_was_fitted_on_replaced_bytes_still_finds_its_columns():
    Path("new.csv").write_bytes("b,T (°C),grade\n2.5,20.5,Süd\n".encode("cp1252"))
    frame = pd.DataFrame({"T (\ufffdC)": [1.0, 2], "b": [3.0, 4], "grade": ["Nord", "S\ufffdd"]})
    training, data = (
        Data(frame, outputs=[1.0, 2]),
        read_data("new.csv", encoding="cp1252", need_outputs=False),
    )
    same(Signature.of(training).conform(data, training.coords).inputs, [[20.5, 2.5, 0, 1]])


def test_a_counter_of_another_name_is_pointed_out():
    pd.DataFrame({"shot": range(6), "a": MU[:, 0], "T": MU[:, 1]}).to_csv("study.csv", index=False)
    with pytest.warns(ReliabilityWarning, match="shot counts the rows"):
        assert read_data("study.csv", inputs="0:2", outputs="T").inputs.shape == (6, 2)


@pytest.mark.parametrize("name", ["run", "case", "id", "run_id"])
def test_ids_with_a_decimal_point(name):
    ids = np.arange(6.0)
    pd.DataFrame({name: ids, "a": MU[:, 0], "b": MU[:, 1]}).to_csv("design.csv", index=False)
    pd.DataFrame({name: ids, "T": TABLES[:, 0, 0]})[::-1].to_csv("results.csv", index=False)
    data = read_data(inputs="design.csv", outputs="results.csv")
    same(data.inputs, MU)
    same(data.outputs.flatten(), TABLES[:, 0, 0])


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_coordinate_variables(engine):
    pytest.importorskip(engine)
    coords = {"depth": ("depth", STEPS, {"units": "m"}), "x": np.arange(7.0) * 10}
    variables = {"mu": (("run", "k"), MU), "T": (("run", "depth", "x"), TABLES)}
    xarray.Dataset(variables, coords).to_netcdf("a.nc", engine=engine)
    data = read_data("a.nc", inputs="mu", outputs="T[:,1:,::3]")
    assert labels(data.coord_columns) == ["depth (m)", "x"]
    same(data.coords, [[depth, x] for depth in STEPS[1:] for x in (0, 30, 60)])
    same(read_data("a.nc", inputs="mu", outputs="T", channels_last=True).coords[:, 0], STEPS)
    same(read_data("a.nc", outputs="T", trajectories=True).coords[:, 0], coords["x"])
    assert read_data("a.nc", inputs="mu", outputs="T", grid_endpoint=True).implied_grid
    # A model of the plain grid must not be asked for the file's positions.
    plain = Data(MU, outputs=TABLES[:, 1:, ::3])
    same(Signature.of(plain).conform(data, plain.coords).coords, plain.coords)


def test_netcdf_runs_at_other_depths_are_pointed_out():
    np.save("mu.npy", MU)
    for run, table in enumerate(TABLES):
        xarray.Dataset({"T": ("z", table[:, 0])}, {"z": STEPS + run}).to_netcdf(f"{run}.nc", engine="scipy")
    with pytest.warns(ReliabilityWarning, match="the runs differ in z"):
        read_data(inputs="mu.npy", outputs="*.nc:T")


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdfs_default_fill_value(engine):
    pytest.importorskip(engine)
    level = (("run", "x"), np.tile(np.int16([2, -32767, 6]), (6, 1)), {"scale_factor": 0.5})
    xarray.Dataset({"mu": (("run", "k"), MU), "level": level}).to_netcdf("a.nc", engine=engine)
    with pytest.warns(ReliabilityWarning, match="6 of 18 values that were never written"):
        same(read_data("a.nc", inputs="mu", outputs="level").outputs[0], [1, np.nan, 3])


def test_a_matlab_string_does_not_hide_the_arrays():
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def flags(matlab_class):
        return element(6, struct.pack("<II", matlab_class, 0))

    shape, reference = element(5, struct.pack("<ii", 6, 1)), struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1)
    inner = element(14, flags(13) + shape + element(1, b"") + element(6, reference))
    string = element(14, flags(17) + b"".join(element(1, s) for s in (b"title", b"MCOS", b"string")) + inner)
    savemat("a.mat", {"inputs": MU, "outputs": TABLES})
    saved = Path("a.mat").read_bytes()
    Path("a.mat").write_bytes(saved[:128] + string + saved[128:])
    with pytest.warns(ReliabilityWarning, match="MATLAB objects"):
        same(read_data("a.mat").outputs, TABLES)


def test_one_run_of_a_field_could_be_runs_behind_an_axis_of_one():
    np.savez("a.npz", u=TABLES[None])
    with pytest.warns(ReliabilityWarning, match=r"one run.*NAME\[0\]"):
        read_data("a.npz", outputs="u", trajectories=True)
    assert len(read_data("a.npz", outputs="u[0]", trajectories=True)) == 6 * 4
