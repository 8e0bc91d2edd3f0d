import numpy as np
import pandas as pd
import pytest

from pyro_ops import InputError, read_data, records

LOAD = np.sin(np.arange(40.0))
RAGGED = np.where(np.arange(40) < [[40], [25], [30]], LOAD, np.nan)


@pytest.mark.parametrize(
    "one", [LOAD, LOAD[None], LOAD[:, None], LOAD[None, :, None], [LOAD], pd.Series(LOAD)]
)
def test_one_record_is_the_same_in_every_form(one):
    np.testing.assert_array_equal(records(one, one).signals, LOAD[None, :, None])


def test_a_list_is_the_same_as_an_array_that_is_filled_out():
    listed, filled = records([LOAD, LOAD[:25], LOAD[:30]], parameters=[1, 2, 3]), records(RAGGED)
    assert listed.lengths.tolist() == filled.lengths.tolist() == [40, 25, 30]
    np.testing.assert_array_equal(listed.signals, filled.signals)
    assert listed.parameters.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"inputs": np.where(np.arange(40) == 7, np.nan, LOAD)}, "nan at sample 7"),
        ({"inputs": RAGGED, "outputs": np.ones((3, 40))}, "nan at sample 25 of record 1"),
        ({"inputs": LOAD, "outputs": LOAD[:30]}, "30 samples"),
        ({"inputs": RAGGED, "parameters": [1, 2]}, "3 records"),
        ({"inputs": LOAD, "times": np.delete(np.arange(41.0), 20)}, "moves by 2 after sample 19"),
        ({"inputs": LOAD, "times": -np.arange(40.0)}, "does not rise evenly"),
        ({"inputs": RAGGED, "times": np.arange(40) * np.array([[1], [1], [2]])}, "does not rise evenly"),
    ],
)
def test_what_would_be_misread_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        records(**given)


@pytest.mark.parametrize("named", [{"inputs": "u"}, {"inputs": "u", "coords": "time (s)"}, {"inputs": "0:2"}])
def test_a_tables_time_is_found_whether_or_not_it_is_named(tmp_path, named):
    table = pd.DataFrame({"time (s)": np.arange(40) / 8, "u": LOAD, "y": 2 * LOAD})
    table.to_csv(path := tmp_path / "rig.csv", index=False)
    data = read_data(path, outputs="y", records=True, **named)
    assert data.step == 0.125 and data.signals.shape == data.values.shape == (1, 40, 1)
    assert read_data(path, outputs="y", records=True, select=slice(0, 40, 2), **named).step == 0.25
    table.drop(11).to_csv(path, index=False)
    with pytest.raises(InputError, match="does not rise evenly"):
        read_data(path, outputs="y", records=True, **named)


def test_parameters_are_told_from_loads_by_their_shape(tmp_path):
    np.savez(path := tmp_path / "runs.npz", load=RAGGED, p=np.eye(3, 2), u=RAGGED, t=np.arange(40) / 2)
    for outputs in ("u", ()):
        data = read_data(path, inputs=["load", "p"], outputs=outputs, records=True, need_outputs=False)
        assert data.signals.shape == (3, 40, 1) and data.parameters.shape == (3, 2) and data.step == 0.5


def test_a_file_for_each_record_is_joined_to_its_parameters(tmp_path):
    for name, length in (("a", 40), ("b", 25)):
        table = pd.DataFrame({"t": np.arange(length) / 4, "u": LOAD[:length], "y": LOAD[:length] + length})
        table.to_csv(tmp_path / f"run_{name}.csv", index=False)
    (tmp_path / "design.csv").write_text("id,mass\nb,25\na,40\n")
    data = read_data(tmp_path / "run_*.csv", inputs=["u", tmp_path / "design.csv"], outputs="y", records=True)
    assert data.lengths.tolist() == data.parameters[:, 0].tolist() == data.values[:, 0, 0].tolist()
    assert data.step == 0.25


def test_a_table_of_several_records_is_split_by_its_ids(tmp_path):
    table = pd.DataFrame({"run_id": [1] * 22 + [2] * 18, "u": LOAD, "y": LOAD})
    table.to_csv(path := tmp_path / "rig.csv", index=False)
    assert read_data(path, inputs="u", outputs="y", records=True).lengths.tolist() == [22, 18]
