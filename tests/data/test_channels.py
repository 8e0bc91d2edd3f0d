import numpy as np
import pandas as pd
import pytest

from pyro_ops import Data, ReliabilityWarning, read_data
from pyro_ops.data import Signature

pytestmark = pytest.mark.filterwarnings("error::pyro_ops.ReliabilityWarning")
INPUTS = 1 + np.random.default_rng(0).random((30, 6))
A, B = INPUTS[:, :1], INPUTS[:, 1:2]
X = np.linspace(0, 1, 9)


def numbered(values, pattern="response_fn_{}", **options):
    frame = pd.DataFrame(values, columns=[pattern.format(n + 1) for n in range(values.shape[1])])
    return Data(INPUTS, outputs=frame, **options)


@pytest.mark.parametrize(
    "values",
    [
        INPUTS * [0.01, 0.1, 2, 15, 200, 2000],
        INPUTS[:, :2] * [1e-12, 1e9],
        A * [1e-2, 1e7, 30],
        INPUTS * [1, 1, 1, 1, 1, 1e3],
    ],
)
def test_numbered_results_of_unlike_size_are_channels(values):
    with pytest.warns(ReliabilityWarning, match="--one-curve"):
        data = numbered(values)
    assert len(data.channel_names) == values.shape[1]
    curve = numbered(values, one_curve=True)
    assert curve.points == numbered(values, "{}00 nm").points == values.shape[1]
    for fitted, given in ((curve, data), (data, curve)):
        conformed = Signature.of(fitted).conform(given, fitted.coords)
        np.testing.assert_array_equal(conformed.values, fitted.values)


@pytest.mark.parametrize(
    "values",
    [
        A * np.sin(np.pi * X),
        np.exp(-30 * A * X),
        B * np.exp(-50 * A * (X - 0.5) ** 2),
        300 + A * X**4,
        INPUTS,
    ],
)
def test_a_curve_over_decades_stays_a_curve(values):
    assert numbered(values).points == values.shape[1]


def test_the_comment_above_an_ansys_table_gives_units_and_names(tmp_path):
    path, rows = tmp_path / "points.csv", "DP 0,1.5,2.5,3.5\nDP 1,1.25,2.25,3.25\n"
    path.write_text("# ,P1 - span [m],P2 - sag [mm],P3 - mass [kg]\nName,P1,P2,P3\n" + rows)
    data = read_data(path, inputs="span", outputs=["sag", "P3"])
    assert [column.label for column in data.output_columns] == ["P2 (mm)", "P3 (kg)"]
    assert data.inputs.flatten().tolist() == [1.5, 1.25]
