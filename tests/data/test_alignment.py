import numpy as np
import pandas as pd
import pytest

from pyro_ops import Data, ReliabilityWarning, read_data
from pyro_ops.data import Signature

pytestmark = [
    pytest.mark.usefixtures("scratch"),
    pytest.mark.filterwarnings("error::pyro_ops.ReliabilityWarning"),
]
same = np.testing.assert_allclose
random = np.random.default_rng(0)
GAIN, STEPS = 1 + random.random(6), np.arange(12.0)


def read(table_of, name="", **options):
    np.save("gain.npy", GAIN)
    for run, gain in enumerate(GAIN):
        pd.DataFrame(table_of(run, gain)).to_csv(f"run{run}.csv", index=False)
    return read_data(inputs="gain.npy", outputs=f"run*.csv{name}", **options)


@pytest.mark.parametrize("restarted", [[0], [3], range(6)])
@pytest.mark.parametrize("lost", [[5, 6, 7], [5], [5.2, 6.7], [5, 6, 7, 8, 9, 10, 11]])
def test_a_restart_replaces_the_rows_that_it_repeats(restarted, lost):
    def table(run, gain):
        wrong = np.array(lost if run in restarted else [])
        x = np.r_[gain * STEPS[:5], 99 + wrong, gain * STEPS[5:]]
        return {"Time": np.r_[STEPS[:5], wrong, STEPS[5:]], "x": x, "v": -x}

    with pytest.warns(ReliabilityWarning, match=f"Time repeats in run{restarted[0]}.csv.*from {lost[0]}"):
        data = read(table)
    same(data.coords[:, 0], STEPS)
    same(data.values[..., 0], np.outer(GAIN, STEPS))


def test_times_that_every_run_repeats_are_not_a_restart():
    with pytest.warns(ReliabilityWarning, match="share their Time"):
        data = read(lambda _, gain: {"Time": np.tile(STEPS, 2), "T": gain * np.arange(24)})
    assert data.points == 24


@pytest.mark.parametrize("name", ["", ":lift"])
@pytest.mark.parametrize("lacking", [lambda run: [run, run + 3], lambda run: range(run)])
def test_a_sweep_with_different_rows_missing(name, lacking):
    def table(run, gain):
        angles = np.delete(STEPS, lacking(run))
        return {"angle": angles, "lift": gain * angles}

    data = read(table, name)
    assert [column.name for column in data.coord_columns] == ["angle"] and data.channel_names == ("lift",)
    seen = ~data.values.isnan().numpy()
    same(data.values[seen], (GAIN[:, None, None] * data.coords.numpy())[seen])


def test_a_complete_even_sweep_stays_a_grid_and_an_uneven_one_has_coordinates():
    grid = read(lambda _, gain: {"angle": STEPS, "lift": gain * STEPS}, ":lift")
    uneven = read(lambda _, gain: {"angle": STEPS**2, "lift": gain * STEPS}, ":lift")
    assert grid.implied_grid
    same(uneven.coords[:, 0], STEPS**2)
    same(Signature.of(grid).conform(uneven, grid.coords).coords, grid.coords)


def test_a_first_column_that_rises_differently_in_each_run_stays_a_result():
    with pytest.warns(ReliabilityWarning, match="the runs differ in strain"):
        data = read(lambda _, gain: {"strain": gain * STEPS, "stress": gain * STEPS**2})
    assert data.channel_names == ("strain", "stress")


@pytest.mark.parametrize("with_positions", [True, False])
def test_nodes_in_another_order(with_positions, recwarn):
    x, y = random.random((2, 12))

    def table(run, gain):
        order = random.permutation(12) if run > 2 else np.arange(12)
        positions = {"x": x[order], "y": y[order]} if with_positions else {}
        return {"Node Number": order + 1, **positions, "T": (gain * x + y)[order]}

    data = read(table)
    assert data.channel_names == ("T",) and data.coords.ndim == 2
    same(data.values[..., 0], np.outer(GAIN, x) + y)


def test_a_mesh_that_moves_keeps_its_order():
    x = random.random(12)
    same(read(lambda _, gain: {"x": x**gain, "T": STEPS}).coords[..., 0], x ** GAIN[:, None])


def test_a_long_table_in_any_order_shares_its_points_and_gets_its_rows_back():
    order = random.permutation(72)
    gain, x = GAIN.repeat(12)[order], np.tile(STEPS, 6)[order]
    data = Data(gain, x, gain * x, row_per_point=True)
    same(data.values[..., 0], data.inputs * data.coords.T)
    same(data.outputs, gain * x)
