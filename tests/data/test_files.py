import gzip
import io
import pickle
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from scipy.io import savemat

from pyro_ops import Data, InputError, read_data
from pyro_ops.data import write

random = np.random.default_rng(0)
U, Y, S = random.random((5, 4)), random.random((6, 2)), random.random((5, 6))
NATIVE = {"inputs": U, "coords": Y, "outputs": S}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_matlab_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")


def save_torch(path, arrays):
    torch.save({name: torch.tensor(array) for name, array in arrays.items()}, path)


SAVERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "v5.mat": savemat,
    "v73.mat": save_matlab_73,
    "data.h5": save_hdf5,
    "data.pt": save_torch,
}


def objects(*items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def assert_native(data):
    for found, expected in zip((data.inputs, data.coords, data.outputs), NATIVE.values(), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_whole_and_damaged(name):
    SAVERS[name](name, NATIVE)
    assert_native(read_data(name))
    whole = Path(name).read_bytes()
    for damaged in (whole[: len(whole) * 9 // 10], b"not what the name says" * 20, b""):
        Path(name).write_bytes(damaged)
        with pytest.raises(InputError, match=name):
            read_data(name)


def test_files_of_their_own():
    np.save("u.npy", U)
    torch.save(torch.tensor(Y), "y.pt")
    save_hdf5("s.h5", {"run/s": S, "run/other": U})
    assert_native(read_data(inputs=Path("u.npy"), coords="y.pt", outputs="s.h5:run/s"))
    assert_native(read_data("u.npy", coords="y.pt", outputs="s.h5:run/s"))
    assert read_data("u.npy", need_outputs=False).values is None
    with pytest.raises(InputError, match=r"(?s)s.h5:NAME.*run/s +\(5, 6\)"):
        read_data("u.npy", outputs="s.h5")
    with pytest.raises(InputError, match=r"(?s)u.npy: no outputs.*--outputs"):
        read_data("u.npy")


def test_deepxde_names():
    np.savez("rows.npz", X_train0=U.repeat(6, 0), X_train1=np.tile(Y, (5, 1)), y_train=S.reshape(-1, 1))
    np.testing.assert_array_equal(read_data("rows.npz").values[..., 0], S)
    np.savez("aligned.npz", X=objects(U, Y), y=S)
    assert_native(read_data("aligned.npz", allow_pickle=True))


class Marks:
    """Makes a file when it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_pickle_is_not_loaded_without_leave():
    np.savez("aligned.npz", X=objects(Marks(), Y), y=S)
    np.save("dict.npy", {"inputs": Marks()})
    for name in ("aligned.npz", "dict.npy"):
        with pytest.raises(InputError, match="--allow-pickle"):
            read_data(name)
    torch.save({"x": Marks()}, "objects.pt")
    Path("plain.pt").write_bytes(pickle.dumps(Marks()))
    for name in ("objects.pt", "plain.pt"):
        with pytest.raises(InputError, match="other than tensors"):
            read_data(name, allow_pickle=True)
    np.savez("extra.npz", **NATIVE, notes=objects(Marks()))
    assert_native(read_data("extra.npz"))
    assert not Path("unpickled").exists()
    np.save("dict.npy", NATIVE)
    assert_native(read_data("dict.npy", allow_pickle=True))


def test_unknown_names_are_listed_and_never_guessed():
    np.savez("data.npz", x=U, y=S, t=Y)
    with pytest.raises(InputError, match=r"(?s)data.npz.*--inputs.*x +\(5, 4\).*t +\(6, 2\)"):
        read_data("data.npz")
    assert_native(read_data("data.npz", coords="t"))
    with pytest.raises(InputError, match=r"(?s)--outputs z is neither.*y +\(5, 6\)"):
        read_data("data.npz", inputs="x", outputs="z")


def test_matlab_structs_cells_and_row_vectors():
    counts = (3, 6, 4, 6, 2)
    coords = objects(*(Y[:count] for count in counts))
    outputs = objects(*(row[:count] for row, count in zip(S, counts, strict=True)))
    savemat("data.mat", {"run": {"u": U}, "gain": U[:, 0], "y": coords, "s": outputs, "note": "text"})
    with h5py.File("new.mat", "w") as file:
        file.update({"run/u": U.T, "gain": U[:, :1]})
        for name, cells in (("y", coords), ("s", outputs)):
            stored = [
                file.create_dataset(f"#refs#/{name}{n}", data=np.atleast_2d(c).T) for n, c in enumerate(cells)
            ]
            file.create_dataset(name, data=[[cell.ref for cell in stored]], dtype=h5py.ref_dtype)
    for name in ("data.mat", "new.mat"):
        data = read_data(name, inputs=["run/u", "gain"], coords="y", outputs="s")
        assert (~data.padding).sum(1).tolist() == list(counts)
        np.testing.assert_array_equal(data.outputs[~data.padding], S[~data.padding])
        np.testing.assert_array_equal(data.fields[1], U[:, :1])


@pytest.mark.parametrize("name", ["v5.mat", "data.h5", "data.pt"])
def test_complex_outputs_are_two_channels(name):
    SAVERS[name](name, NATIVE | {"outputs": S * (1 + 2j)})
    np.testing.assert_array_equal(read_data(name).outputs, np.stack([S, 2 * S], -1))


def test_select_counts_functions_not_rows():
    np.savez("rows.npz", inputs=U.repeat(6, 0), coords=np.tile(Y, (5, 1)), outputs=S.ravel())
    for select, kept in (("1:3", S[1:3]), ("-2:", S[-2:]), (slice(2), S[:2])):
        np.testing.assert_array_equal(read_data("rows.npz", select=select).outputs, kept.ravel())
    for select in ("3", "a:b", "3:3", "0:6", "0:4:2"):
        with pytest.raises(InputError, match="--select"):
            read_data("rows.npz", select=select)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_files(suffix, pack):
    images, labels = random.integers(0, 256, (3, 5, 4), np.uint8), np.array([7, 0, 2], np.uint8)
    path = Path(f"train-images-idx3-ubyte{suffix}")
    path.write_bytes(pack(idx(images)))
    Path(f"train-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(labels)))
    for data in (read_data(path), read_data(".")):
        assert torch.equal(data.inputs, torch.tensor(images)) and data.labels.tolist() == [7, 0, 2]
    path.write_bytes(pack(idx(images)[:-1]))
    with pytest.raises(InputError, match=f"{path}: it is damaged"):
        read_data(path)


def test_cifar_files():
    for label, name in enumerate(("data_batch_1.bin", "data_batch_2.bin", "test_batch.bin")):
        record = bytearray(3073)
        record[0], record[1 + 1024 + 3 * 32 + 5] = label, 200  # green, row 3, column 5
        Path(name).write_bytes(record * 2)
    data = read_data(".", inputs="x_train")
    assert data.labels.tolist() == [0, 0, 1, 1] and data.inputs.dtype == torch.uint8
    assert data.inputs[3].nonzero().tolist() == [[3, 5, 1]]
    assert read_data("test_batch.bin").labels.tolist() == [2, 2]
    Path("test_batch.bin").write_bytes(bytes(3074))
    with pytest.raises(InputError, match="whole number of CIFAR-10 records"):
        read_data("test_batch.bin")


def test_a_folder_of_npy_files():
    np.save("fog.npy", np.zeros((4, 32, 32, 3), np.uint8))
    np.save("labels.npy", np.array([3, 1, 4, 1], np.uint8))
    assert read_data(".", inputs="fog", outputs="labels", select="2:4").labels.tolist() == [4, 1]


def test_a_huge_declared_size_is_refused_from_the_header():
    shape = (10**7, 10**7)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    Path("huge.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("inputs.npy", header.getvalue())
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("inputs", shape, float, chunks=(10, 10))
    torch.save(torch.zeros(1).expand(shape), "huge.pt")
    Path("huge-ubyte").write_bytes(struct.pack(">HBB2I", 0, 8, 2, *shape))
    savemat("huge.mat", {"inputs": U})
    Path("huge.mat").write_bytes(
        Path("huge.mat").read_bytes().replace(struct.pack("=2i", 5, 4), struct.pack("=2i", *shape))
    )
    for name in ("huge.npy", "huge.npz", "huge.h5", "huge.pt", "huge-ubyte", "huge.mat"):
        with pytest.raises(InputError, match=f"{name}: it declares .* limit of 4 GB.*--max-gb"):
            read_data(name, need_outputs=False)


def test_the_limit_is_on_all_arrays_together():
    np.savez("data.npz", **NATIVE)
    size = sum(array.nbytes for array in NATIVE.values())
    assert_native(read_data("data.npz", max_gb=(size + 1) / 1e9))
    with pytest.raises(InputError, match="limit"):
        read_data("data.npz", max_gb=(size - 1) / 1e9)


def test_hdf5_values_kept_in_other_files_are_not_read():
    Path("other").write_bytes(U.tobytes())
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("inputs", U.shape, float, external="other")
    with pytest.raises(InputError, match="stored in other files"):
        read_data("data.h5", need_outputs=False)


@pytest.mark.parametrize(
    ("name", "message"), [("absent.npz", "no such file"), ("book.doc", "known format"), (".", "folder")]
)
def test_paths_that_are_not_data(name, message):
    Path("book.doc").write_text("text")
    with pytest.raises(InputError, match=message):
        read_data(name)


@pytest.mark.parametrize(
    "data",
    [
        Data(U, Y, S),
        Data(U, Y),
        Data({"load": U, "gain": U[:, 0]}, Y, (S, -S)),
        Data(U, [Y[:n] for n in range(2, 7)], [S[0, :n] for n in range(2, 7)]),
        Data(U[[0, 1, 0, 1, 0, 0]], Y, S[0]),
        Data(U, outputs=S.reshape(5, 2, 3)),
        Data(U, outputs=S.reshape(5, 2, 3), grid_endpoint=True, channels_last=True),
        Data(U, outputs=np.arange(5)),
    ],
)
def test_what_is_written_is_read_back(data):
    write("data.npz", data)
    again = read_data("data.npz", need_outputs=False)
    assert again.input_names == data.input_names
    for name in ("fields", "coords", "values", "labels", "padding"):
        torch.testing.assert_close(getattr(again, name), getattr(data, name), rtol=0, atol=0, equal_nan=True)


def test_public_files(public_data):
    aligned = read_data(public_data / "antiderivative/antiderivative_aligned_train.npz", allow_pickle=True)
    assert (aligned.inputs.shape, aligned.coords.shape, aligned.outputs.shape) == (
        (150, 100),
        (100, 1),
        (150, 100),
    )
    darcy = read_data(public_data / "darcy/darcy_test_32.pt")
    assert darcy.inputs.shape == darcy.outputs.shape == (50, 32, 32)
    names = {"inputs": "F", "coords": "X", "outputs": ["Ux", "Uy"], "select": "0:80"}
    assert read_data(public_data / "elasticity/linear_elastic_data.mat", **names).outputs.shape == (
        80,
        1048,
        2,
    )
    mnist = read_data(public_data / "mnist/mnist.npz", inputs="x_test", outputs="y_test")
    assert mnist.labels[:5].tolist() == [7, 2, 1, 0, 4]
