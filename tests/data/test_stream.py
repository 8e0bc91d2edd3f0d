import h5py
import numpy as np
import pytest
import torch

from pyro_ops import InputError, read_data, stream_data

pytestmark = pytest.mark.usefixtures("scratch")
COUNT, POINTS = 60, 17  # a buffer of 16 and one extra function are as many as the points
GENERATOR = np.random.default_rng(0)
INPUTS, X = GENERATOR.normal(size=(COUNT, 3)), np.linspace(0, 1, POINTS)
OUTPUTS = INPUTS @ np.stack([X, X**2, np.cos(X)])
TINY = {"buffer_mb": 1e-3, "progress": False}


def hdf5(**arrays):
    with h5py.File("all.h5", "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")
    return {"path": "all.h5"}


def npy_files(outputs=OUTPUTS, inputs=INPUTS):
    np.save("a.npy", inputs)
    np.save("u.npy", outputs)
    return {"inputs": "a.npy", "outputs": "u.npy"}


def groups():
    arrays = {f"run{n}/{name}": own[n] for n in range(COUNT) for name, own in (("a", INPUTS), ("u", OUTPUTS))}
    return hdf5(**arrays) | {"inputs": "run*/a", "outputs": "run*/u"}


def ragged_files():
    for n in range(COUNT):
        np.savez(f"run{n}.npz", inputs=INPUTS[n], coords=X[n % 5 :], outputs=OUTPUTS[n, n % 5 :])
    return {"path": "run*.npz"}


def tables_joined_by_id():
    lines = [f"{n},{','.join(map(str, INPUTS[n]))}" for n in GENERATOR.permutation(COUNT)]
    with open("design.csv", "w") as file:  # noqa: PTH123
        file.write("\n".join(["run_id,a,b,c", *lines]))
    for n in range(COUNT):
        np.savetxt(f"run{n}.csv", np.c_[X, OUTPUTS[n]], delimiter=",", header="time,u", comments="")
    return {"inputs": "design.csv", "outputs": "run*.csv:u", "coords": "run*.csv:time", "buffer_mb": 1}


LAYOUTS = {
    "shared points": lambda: hdf5(inputs=INPUTS, coords=X, outputs=OUTPUTS),
    "own points": lambda: hdf5(inputs=INPUTS, coords=X + INPUTS[:, :1], outputs=OUTPUTS),
    "slices": lambda: (
        hdf5(u=np.stack([OUTPUTS, -OUTPUTS], 1)) | {"inputs": "u[4:,0,::-2]", "outputs": "u[:-4,1,...]"}
    ),
    "npy": lambda: npy_files(np.asfortranarray(OUTPUTS)) | {"select": "5:50"},
    "groups": groups,
    "ragged files": ragged_files,
    "joined tables": tables_joined_by_id,
}


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_range_is_that_of_the_whole_data(layout):
    where = LAYOUTS[layout]()
    stream = stream_data(**TINY | where)
    whole = read_data(**{name: value for name, value in where.items() if name != "buffer_mb"})
    assert len(stream) == len(whole)
    for part in (slice(20, 36), slice(3, None, 7), slice(9, 10)):
        found, expected = stream[part], whole[part]
        assert found.columns == expected.columns
        for name in ("inputs", "coords", "outputs"):
            torch.testing.assert_close(getattr(found, name), getattr(expected, name), equal_nan=True)


def test_a_pass_has_each_function_once_in_buffers_of_the_stated_size():
    stream = stream_data(**npy_files(), buffer_mb=20.5 * (3 + POINTS) * 8e-6)
    buffers = stream.shuffled(1)
    assert list(map(len, buffers)) == [20] * 3 and len(stream.sample) == 20
    assert sorted(np.concatenate(buffers)) == list(range(COUNT))
    assert not np.array_equal(buffers[0], stream.shuffled(2)[0])


def test_failed_runs_and_markers_are_found_outside_the_sample():
    outputs = OUTPUTS.copy()
    outputs[7], outputs[30], outputs[41, 2] = np.nan, 1e12 * outputs[30], -9999
    stream = stream_data(**npy_files(outputs), **TINY)
    data = stream[:]
    assert set(map(str, range(COUNT))) - set(data.ids) == {"7", "30"} and len(stream.cautions) == 3
    assert data.outputs.isnan().nonzero().tolist() == [[39, 2]]


def test_copies_of_a_function_leave_with_it():
    stream = stream_data(**npy_files(inputs=INPUTS[np.arange(COUNT) % 20]), **TINY)
    assert set(stream.rows) - set(stream.without(np.array(["3"])).rows) == {3, 23, 43}


def test_a_bad_value_is_refused_on_opening_by_its_place_in_the_file():
    inputs = INPUTS.copy()
    inputs[53, 1] = np.inf
    with pytest.raises(InputError, match="53"):
        stream_data(**npy_files(inputs=inputs), **TINY)


def test_what_cannot_be_streamed_is_refused():
    np.savez("all.npz", inputs=INPUTS, outputs=OUTPUTS)
    with pytest.raises(InputError, match="can only be read whole"):
        stream_data("all.npz", **TINY)
    with pytest.raises(InputError, match="axis 0 must count"):
        stream_data(**npy_files(OUTPUTS.T), **TINY)
    with pytest.raises(InputError, match="--trajectories"):
        stream_data(**npy_files(), trajectories=True)
