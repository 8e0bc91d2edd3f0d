from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyro_ops import InputError, ReliabilityWarning, read_data
from pyro_ops.data import write

pytestmark = pytest.mark.usefixtures("scratch")
same = np.testing.assert_allclose
VALUES = np.random.default_rng(0).random((6, 4))


def read(text, name="table.csv", **options):
    Path(name).write_text(text, encoding="utf-8")
    return read_data(name, **{"need_outputs": False} | options)


def names(data):
    return [column.label for column in data.input_columns[0]]


def test_a_range_counts_the_listed_columns():
    text = pd.DataFrame(VALUES, columns=["a", "b", "peak", "area"]).to_csv()
    data = read(text, inputs="0:2", outputs="2:")
    assert (names(data), data.channel_names) == (["a", "b"], ("peak", "area"))
    same(data.outputs, VALUES[:, 2:])
    with pytest.warns(ReliabilityWarning, match="does not count the index"):
        read(text, inputs="1:3", outputs="3:")


@pytest.mark.parametrize(
    ("header", "channels"),
    [
        ("s0,s1,s2,s3", 1),
        ("t=-0.1,t=0,t=0.1,t=1e3", 1),
        ("400 nm,450 nm,500 nm,550 nm", 1),
        ("T_0.5m,T_1m,T_2m,T_10m", 1),
        ("lift,drag,T1,T2", 4),
    ],
)
def test_samples_of_one_curve_stay_a_curve(header, channels):
    np.save("mu.npy", VALUES)
    np.savetxt("results.csv", VALUES, delimiter=",", header=header, comments="")
    data = read_data(inputs="mu.npy", outputs="results.csv")
    assert len(data.channel_names) == channels
    same(data.outputs, VALUES)


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("other_has_header", [True, False])
def test_the_other_table_settles_whether_a_short_row_of_numbers_is_a_header(width, other_has_header):
    pd.DataFrame(VALUES[:, :width]).to_csv("a.csv", index=False)
    pd.DataFrame(VALUES).to_csv("b.csv", index=False, header=other_has_header)
    same(read_data(inputs="a.csv", outputs="b.csv").inputs, VALUES[:, :width])
    np.save("longer.npy", np.ones((7, 3)))
    assert len(read_data(inputs="a.csv", outputs="longer.npy")) == 7


def test_a_header_that_was_asked_for_is_not_cut_from_the_tables_without_one():
    points, curves = np.linspace(0, 1, 7), np.outer(VALUES[:, 0], np.arange(7))
    for name, table in {"mu": VALUES, "x": points, "T": np.vstack([points, curves])}.items():
        np.savetxt(f"{name}.csv", table, delimiter=",")
    data = read_data(inputs="mu.csv", coords="x.csv", outputs="T.csv", header=True)
    for found, expected in ((data.inputs, VALUES), (data.coords[:, 0], points), (data.outputs, curves)):
        same(found, expected)


def test_words_units_and_complex_cells():
    data = read("L,coat,H\nmm,-,Pa\n1.5,none,1-2i\n2.5,zinc,(3+4.5j)\n", inputs="0:2", outputs="H")
    assert names(data)[0] == "L (mm)" and data.input_columns[0][1].categories == ("none", "zinc")
    same(data.outputs, [[1, -2], [3, 4.5]])
    for text, message in (("5 mm\n2.5,10 mm", "'5 mm'"), ("Steel\n2.5,steel", "one category")):
        with pytest.raises(InputError, match=message):
            read(f"a,b\n1.5,{text}\n")


@pytest.mark.parametrize("gap", [" ", "    ", ","])
def test_a_comsol_sweep_has_a_run_in_each_column(gap):
    rows = [["% x", "T (K) @ k=0.5", "T (K) @ k=2", "T (K) @ k=3"], *VALUES.astype(str)]
    data = read("% Model: rod.mph\n% Nodes: 6\n" + "\n".join(map(gap.join, rows)), "sweep.txt")
    same(data.inputs[:, 0], [0.5, 2, 3])
    same(data.coords, VALUES[:, :1])
    same(data.outputs, VALUES[:, 1:].T)
    assert data.channel_names == ("T (K)",)


def test_openfoam_tables():
    probes = "# Probe 0 (0.5 0 0)\n#  Probe 0\n#  Time\n  0.1   (0.5 -2e-05 0)\n  0.2   (1.5 2 0)\n"
    data = read(probes, "U", inputs="0:")
    assert names(data) == ["Time", "probe0_x", "probe0_y", "probe0_z"]
    same(data.inputs, [[0.1, 0.5, -2e-5, 0], [0.2, 1.5, 2, 0]])
    forces = "# Force\n# CofR : (0 0 0)\n# Time \t(total_x total_y total_z)\n1\t(0.5 1.5 2.5)\n2\t(1 2 3)\n"
    same(read(forces, "force.dat", inputs="total_y").inputs, [[1.5], [2]])


def test_a_workbook_reads_as_a_csv_file_does():
    frame = pd.DataFrame(VALUES, columns=["a", "b (m)", "c", "d"])
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        frame.to_excel(book, sheet_name="Design", startrow=2, startcol=1)
        (-frame).to_excel(book, sheet_name="Results", index=False)
    data = read_data("book.xlsx", inputs="0:", outputs="Results/b")
    assert names(data) == list(frame)
    same(data.inputs, VALUES)
    same(data.outputs, -VALUES[:, 1])


def test_ranges_that_fit_only_with_the_index_counted():
    text = pd.DataFrame(VALUES, columns=["a", "b", "c", "area"]).to_csv()
    for outputs in ("4:", "4:5"):
        data = read(text, inputs="1:4", outputs=outputs)
        same(data.inputs, VALUES[:, :3])
        same(data.outputs, VALUES[:, 3])
    with pytest.raises(InputError, match="within 0:4"):
        read(text, inputs="0:4", outputs="4:5")


def test_an_inner_diameter_is_not_an_id():
    assert names(read("a,ID,b\n0.5,20,1\n0.7,25,2\n0.9,20,3\n")) == ["a", "ID", "b"]


@pytest.mark.filterwarnings("ignore:.*read as one curve")
@pytest.mark.parametrize(("samples", "channels"), [(6, 12), (70, 1)])
def test_a_table_of_several_curves_keeps_its_shape(samples, channels):
    curves = np.random.default_rng(0).random((6, 2 * samples))
    pd.DataFrame(curves, columns=[f"{c}{n}" for c in "uv" for n in range(samples)]).to_csv("curves.csv")
    np.save("mu.npy", VALUES)
    data = read_data(inputs="mu.npy", outputs="curves.csv")
    same(data.outputs, curves)
    assert len(data.channel_names) == channels
    named = read_data(inputs="mu.npy", outputs=["curves.csv:u", "curves.csv:v"])
    same(named.outputs, np.stack(np.split(curves, 2, 1), -1))


def test_the_native_file_keeps_names_words_and_ids():
    text = "id,L (mm),metal,sag [m],H\nb7,1.5,tin,0.1,1+2j\na2,2.5,zinc,0.3,3-1j\n"
    data = read(text, inputs="0:2", outputs="2:")
    write("a.npz", data)
    again = read_data("a.npz")
    assert (again.columns, again.ids.tolist()) == (data.columns, ["b7", "a2"])
    same(again.inputs, [[1.5, 0], [2.5, 1]])
    same(again.outputs, [[0.1, 1, 2], [0.3, 3, -1]])


def test_fractional_ids_join_tables_or_are_named_in_a_warning():
    Path("results.csv").write_text("run_id,peak\n2,40\n1.2,20\n1.1,10\n1.25,30\n")
    design = "run_id,a,b\n1.1,1,5\n1.2,2,6\n1.25,3,8\n2.0,4,7\n"
    data = read(design, outputs="results.csv:peak")
    assert names(data) == ["a", "b"] and data.ids.tolist() == ["1.1", "1.2", "1.25", "2"]
    same(data.outputs.flatten(), [10, 20, 30, 40])
    for name in ("ID", "case"):
        with pytest.warns(ReliabilityWarning, match=f"{name} holds fractions"):
            assert names(read(design.replace("run_id", name))) == [name, "a", "b"]
