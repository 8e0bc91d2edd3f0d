import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch

from pyro_ops import Data, InputError, ReliabilityWarning
from pyro_ops.data import Signature
from pyro_ops.data.columns import Column
from pyro_ops.spreadsheet import write_csv

DESIGN = pd.DataFrame(
    {"load (kN)": [1.0, 10, 100, 1000], "metal": ["steel", "brass", "steel", "tin"], "gap": [4.0, 3, 2, 1]}
)
RESULTS = pd.DataFrame({"force [N]": [1e5, 2e5, 3e5, 4e5], "leak": [1e-4, 1e-3, 1e-2, 1e-1]})
TRAINING = Data(DESIGN, outputs=RESULTS, log=["load", "leak"])
SIGNATURE = Signature.of(TRAINING)


def conform(data):
    return SIGNATURE.conform(data, TRAINING.coords)


@pytest.mark.parametrize(
    ("name", "unit"), [("k (W/(m*K))", "W/(m*K)"), ("T[K]", "K"), ("u[0]", ""), ("Iup(max)", "")]
)
def test_units_in_names(name, unit):
    assert Column.headed(name).unit == unit


def test_a_model_reads_logarithms_and_indicators_once():
    data = conform(TRAINING)
    np.testing.assert_allclose(data.inputs[1], [np.log(10), 1, 0, 0, 3])
    np.testing.assert_allclose(data.outputs[1], [2e5, np.log(1e-3)])
    assert conform(data) is data
    assert Signature.of(data[:1]) == SIGNATURE
    assert Signature.from_json(json.loads(json.dumps(asdict(SIGNATURE)))) == SIGNATURE
    np.testing.assert_allclose(SIGNATURE.restore(data).outputs, RESULTS)


def test_model_side_inputs_go_back_to_the_users_columns():
    fields = conform(TRAINING).fields
    pd.testing.assert_frame_equal(pd.DataFrame(SIGNATURE.input_table(fields)), DESIGN)
    torch.testing.assert_close(SIGNATURE.encode_inputs(SIGNATURE.decode_inputs(fields)), fields)


def test_columns_are_found_by_name_in_any_order_and_grouping():
    expected = conform(TRAINING)[2:]
    shuffled = DESIGN[["gap", "metal", "load (kN)"]].assign(note=1.0)[2:]
    for inputs in (shuffled, {name: shuffled[name].to_numpy() for name in DESIGN}):
        data = conform(Data(inputs, outputs=RESULTS[["leak", "force [N]"]][2:]))
        assert torch.equal(data.inputs, expected.inputs) and torch.equal(data.values, expected.values)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (DESIGN.rename(columns={"gap": "width"}), r"lack gap.*fitted on load \(kN\), metal, gap"),
        (DESIGN.rename(columns={"load (kN)": "load (N)"}), r"lack load \(kN\)"),
        (DESIGN.assign(metal="gold"), "gold.*brass, steel, tin"),
        (DESIGN.assign(metal=1.0), "holds numbers"),
        (DESIGN.assign(**{"load (kN)": 0.0}), "above 0"),
    ],
)
def test_other_columns_are_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        conform(Data(inputs))


def test_more_samples_of_a_curve_are_not_cut_down_to_the_models():
    frame = pd.DataFrame(np.eye(6), columns=[f"u{n}" for n in range(6)])
    training = Data(frame.iloc[:, :3], outputs=frame)
    assert training.channel_names == ("outputs0",)
    with pytest.raises(InputError, match="6 sensors"):
        Signature.of(training).conform(Data(frame), training.coords)


@pytest.mark.parametrize("coords", [np.logspace(0, 9, 200), np.r_[0, np.logspace(-12, 0, 13)]])
def test_coordinates_over_decades_stay_apart_in_single_precision(coords):
    data = Data(np.eye(3), coords, np.ones((3, len(coords))))
    signature = Signature.of(data)
    read = signature.conform(data, None)
    assert (read.coords / read.coords.max()).float().diff(dim=0).min() > 1e-3
    np.testing.assert_allclose(signature.restore(read).coords[:, 0], coords)


def test_rounding_error_about_zero_is_not_a_range_of_decades():
    coords = np.r_[np.arange(1, 21) * 1e-17, np.linspace(0.1, 1, 10)]
    assert not Signature.of(Data(np.eye(3), coords, np.ones((3, 30)))).coord_columns[0].transformed


def test_text_written_to_a_spreadsheet_stays_text(tmp_path):
    write_csv(tmp_path / "a.csv", {"=1+1": np.array([-1.5]), "a;@b": np.array(["-x"])})
    assert (tmp_path / "a.csv").read_text() == "'=1+1,a;'@b\n-1.5,'-x\n"


def test_a_table_with_none_of_the_models_names_is_taken_in_order():
    with pytest.warns(ReliabilityWarning, match="a, b, c are taken, in this order"):
        data = conform(Data(DESIGN.set_axis(list("abc"), axis=1)))
    assert torch.equal(data.inputs, conform(TRAINING).inputs)
