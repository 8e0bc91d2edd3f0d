import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyro_ops import Data, InputError

sizes = st.integers(2, 7)
few = st.integers(1, 3)


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def mesh(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def coords_of(data):
    return data.coords.expand(len(data), -1, -1).numpy()


@given(st.integers(1, 7), st.integers(1, 7), few, st.sampled_from([(), (1,), (2,), (3,)]), st.booleans())
def test_native_arrays_keep_their_meaning_whichever_sizes_coincide(functions, points, dim, channels, own):
    coords = numbers(functions, points, dim) if own else numbers(points, dim)
    outputs = numbers(functions, points, *channels, seed=1)
    data = Data(numbers(functions, 4), coords, outputs)
    np.testing.assert_array_equal(coords_of(data), np.broadcast_to(coords, (functions, points, dim)))
    np.testing.assert_array_equal(data.values, outputs.reshape(functions, points, -1))
    assert data.outputs.shape == outputs.shape


@given(sizes, sizes, sizes, st.booleans(), st.sampled_from(["mesh", "flat", "axes", "meshes", "each"]))
def test_every_way_to_give_a_grid_pairs_each_value_with_its_point(functions, height, width, channels, form):
    x, t = np.sort(numbers(height)), np.sort(numbers(width, seed=1))
    grid = mesh(x, t)
    coords = {
        "mesh": grid,
        "flat": grid.reshape(-1, 2),
        "axes": (x, t),
        "meshes": {"x": grid[..., 0], "t": grid[..., 1]},
        "each": np.broadcast_to(grid, (functions, *grid.shape)),
    }[form]
    outputs = np.broadcast_to(grid[..., 0] + 10 * grid[..., 1], (functions, height, width))
    outputs = np.stack([outputs, -outputs], -1) if channels else outputs
    data = Data(numbers(functions, 3), coords, outputs)
    assert data.coords.shape == (height * width, 2)
    np.testing.assert_allclose(data.values[-1, :, 0], data.coords.numpy() @ [1, 10])
    np.testing.assert_array_equal(data.outputs, outputs)


@given(
    st.lists(st.integers(2, 6), min_size=3, max_size=6), few, st.sampled_from([(), (1,), (2,)]), st.randoms()
)
def test_shuffled_rows_are_regrouped_and_come_back_in_their_own_order(counts, dim, channels, random):
    owner = np.repeat(np.arange(len(counts)), counts)
    random.shuffle(owner)
    inputs = numbers(len(counts), 4)[owner]
    coords, outputs = numbers(len(owner), dim), numbers(len(owner), *channels, seed=1)
    data = Data(inputs, coords, outputs)
    assert (len(data), data.points) == (len(counts), max(counts))
    assert data.coords.isfinite().all()
    np.testing.assert_array_equal(data.outputs, outputs)
    np.testing.assert_array_equal(data.unflatten(data.coords).reshape(coords.shape), coords)
    each = data.inputs[:, None].expand(2, -1, data.points, -1)
    np.testing.assert_array_equal(data.unflatten(each), np.stack([inputs, inputs]))
    np.testing.assert_array_equal(data[1:].outputs, outputs[owner != owner[0]])


@given(st.lists(st.integers(1, 6), min_size=2, max_size=5, unique=True), few)
def test_ragged_lists_equal_nan_padding(counts, dim):
    coords, outputs = numbers(len(counts), max(counts), dim), numbers(len(counts), max(counts))
    padding = np.arange(max(counts)) >= np.array(counts)[:, None]
    coords[padding] = outputs[padding] = np.nan
    lists = ([row[:count] for row, count in zip(array, counts, strict=True)] for array in (coords, outputs))
    for data in (Data(numbers(len(counts), 3), *lists), Data(numbers(len(counts), 3), coords, outputs)):
        np.testing.assert_array_equal(data.padding, padding)
        np.testing.assert_array_equal(data.coords[~padding], coords[~padding])
        assert data.coords.isfinite().all()
        np.testing.assert_array_equal(data.unflatten(data.values.nan_to_num()), outputs)


@given(sizes, sizes, few, st.integers(0, 100))
def test_a_batch_lists_the_points_of_its_functions(functions, points, dim, seed):
    coords = np.random.default_rng(seed).integers(0, 3, (functions, points, dim))
    data = Data(numbers(functions, 2), coords, numbers(functions, points))
    chosen = torch.tensor([1, 0])
    _, locations, index = data.batch(chosen, slice(1, None))
    found = locations.expand(2, -1, -1) if index is None else locations[index]
    np.testing.assert_array_equal(found, coords[chosen][:, 1:])


def test_grid_coordinates_line_up_with_a_finer_grid():
    coarse, fine = (Data(numbers(2, 3), outputs=numbers(2, n, n)) for n in (3, 6))
    assert torch.equal(fine.coords.view(6, 6, 2)[::2, ::2].flatten(0, 1), coarse.coords)
    ends = Data(numbers(2, 3), outputs=numbers(2, 3, 4), grid_endpoint=True, channels_last=True)
    assert ends.coords.tolist() == [[0], [0.5], [1]]
    assert ends.values.shape == (2, 3, 4)


@pytest.mark.parametrize("shape", [(5, 1, 6), (5, 6, 1), (5, 1, 6, 1)])
@pytest.mark.parametrize("coords", [None, (6,), (6, 1), (1, 6), (1, 6, 1), (5, 6)])
def test_axes_of_length_one_change_nothing_but_the_shape_of_predictions(shape, coords):
    data = Data(numbers(5, 1, 3), coords and numbers(*coords), numbers(*shape))
    assert (data.coords.shape[-2:], data.values.shape) == ((6, 1), (5, 6, 1))
    assert data.unflatten(torch.zeros(7, 5, 6, 1)).shape == (7, *shape)


def test_a_matlab_row_of_parameters_and_a_single_time():
    assert Data(numbers(1, 5), outputs=numbers(5, 6, 1)).inputs.shape == (5, 1)
    assert Data(numbers(3, 2), ([0.5], numbers(6))).point_shape == (6,)


def test_channels_before_the_points_are_moved_last():
    outputs = numbers(5, 2, 6)
    np.testing.assert_array_equal(Data(numbers(5, 3), numbers(6, 1), outputs).outputs, outputs.swapaxes(1, 2))


def test_rows_at_the_same_points_share_them():
    data = Data(numbers(4, 3).repeat(5, 0), np.tile(np.arange(5.0), 4), numbers(20))
    assert data.coords.tolist() == [[0], [1], [2], [3], [4]]


def test_rows_are_one_function_only_if_every_input_agrees():
    inputs = {"load": np.ones((6, 3)), "speed": np.array([1, 1, 1, 2, 2, 2])}
    assert len(Data(inputs, numbers(6, 1), numbers(6))) == 2


def test_without_outputs_only_repeats_or_the_option_make_a_table():
    assert Data(numbers(6, 3), numbers(6, 1)).points == 6
    assert Data(numbers(6, 3), numbers(6, 1), row_per_point=True).points == 1
    assert len(Data(numbers(2, 3).repeat(3, 0), numbers(6, 1))) == 2


def test_repeated_examples_without_coordinates_stay_apart():
    for outputs in (np.arange(6) % 2, np.arange(6)[:, None] % 2, np.arange(6) % 2 == 1):
        assert Data(np.ones((6, 3)), outputs=outputs).labels.tolist() == [0, 1] * 3
    for shape in ((6,), (6, 2)):
        data = Data(np.ones((6, 3)), outputs=numbers(*shape))
        assert data.labels is None and data.outputs.shape == shape


def test_several_inputs_and_outputs():
    load, speed = numbers(5, 4), numbers(5)
    outputs = {"u": numbers(5, 6, 2), "p": numbers(5, 6, 1)}
    for inputs in ({"load": load, "speed": speed}, (load, speed), [load, speed]):
        data = Data(inputs, numbers(6, 2), outputs)
        assert [field.shape for field in data.inputs] == [(5, 4), (5, 1)]
    assert data.channel_names == ("u0", "u1", "p")
    np.testing.assert_array_equal(data.outputs, np.concatenate(list(outputs.values()), -1))
    assert len(Data([load, load], outputs=speed).fields) == 2
    assert Data(list(load), outputs=speed).inputs.shape == (5, 4)


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (lambda a: a.astype(bool), torch.uint8),
        (lambda a: a.astype(np.uint8), torch.uint8),
        (lambda a: a.astype(np.uint16), torch.float64),
        (lambda a: a.astype(">i4"), torch.float64),
        (lambda a: a.astype(np.float16), torch.float32),
        (lambda a: a.astype(">f4"), torch.float32),
        (lambda a: a.astype(np.longdouble), torch.float64),
        (lambda a: a.astype(object), torch.float64),
        (lambda a: a[::-1, ::-1].copy()[::-1, ::-1], torch.float64),
        (lambda a: np.broadcast_to(a, a.shape), torch.float64),
        (lambda a: a.tolist(), torch.float64),
        (lambda a: torch.tensor(a, requires_grad=True), torch.float64),
        (lambda a: torch.tensor(a).bfloat16(), torch.float32),
        (lambda a: list(torch.tensor(a, requires_grad=True)), torch.float64),
    ],
)
@pytest.mark.filterwarnings("error")
def test_kinds_of_array(convert, dtype):
    array = np.array([[0.0, 1, 1], [1, 0, 0]])
    data = Data(convert(array), outputs=convert(array))
    assert data.inputs.dtype == dtype and not data.inputs.requires_grad
    assert data.inputs.tolist() == data.outputs.tolist() == array.tolist()


def test_a_reversed_axis_of_length_one():
    assert Data(np.arange(3.0)[:, None][:, ::-1]).inputs.tolist() == [[0], [1], [2]]


def test_float32_is_not_copied_and_masked_values_are_missing():
    inputs, outputs = numbers(3, 4).astype(np.float32), numbers(3, 5).astype(np.float32)
    data = Data(inputs, numbers(5, 1), outputs)
    assert np.shares_memory(data.inputs.numpy(), inputs) and np.shares_memory(data.values.numpy(), outputs)
    masked = Data(inputs, outputs=np.ma.masked_greater(outputs, 0))
    np.testing.assert_array_equal(masked.outputs.isnan(), outputs > 0)


@pytest.mark.gpu
def test_tensors_stay_on_their_device():
    data = Data(torch.ones(3, 4, device="cuda"), numbers(5, 1), numbers(3, 5))
    assert data.inputs.is_cuda and data.coords.is_cuda and data.outputs.is_cuda


def spoiled(shape, where, value):
    array = numbers(*shape)
    array[where] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": spoiled((5, 3), (2, 1), np.nan)}, r"inputs\[2, 1\] is NaN"),
        ({"coords": numbers(6, 1) * 1j}, "complex"),
        ({"inputs": np.full((5, 3), "a")}, "text"),
        ({"inputs": numbers(5, 0)}, "empty"),
        ({"inputs": []}, "empty"),
        ({"inputs": 3.0}, "single number"),
        ({"inputs": None}, "no inputs"),
        ({"inputs": [[1, 2], [1]] + [[1, 2]] * 3}, "same sensors"),
        ({"inputs": numbers(3, 4)}, "axis 0 of outputs has 5 functions, but inputs has 3.*--runs-last"),
        ({"inputs": {"a": numbers(5, 3), "b": numbers(4)}}, "b has 4 functions, but a has 5"),
        ({"coords": spoiled((6, 1), 2, np.inf)}, r"coords\[2, 0\] is infinite"),
        ({"coords": spoiled((6, 1), 2, np.nan)}, r"coords\[2, 0\] is NaN"),
        ({"coords": spoiled((5, 6, 1), (1, 2), np.nan)}, r"coords\[1, 2\] is NaN"),
        ({"coords": numbers(7, 1)}, "axis 1 of outputs has 6 points, but coords has 7"),
        ({"coords": numbers(5, 1)}, "6 points, but coords has 5.*--row-per-point"),
        ({"coords": numbers(4, 6, 1)}, "axis 0 of coords has 4 functions"),
        ({"coords": numbers(4, 6, 1), "outputs": None}, "axis 0 of coords has 4 functions"),
        ({"coords": numbers(4, 6, 2), "outputs": None}, "axis 0 of coords has 4 functions"),
        ({"coords": numbers(1, 7)}, "6 points, but coords has 7"),
        ({"coords": (numbers(6), numbers(6)), "outputs": None}, "axes of a grid or the columns"),
        ({"coords": mesh([0, 1], [0, 1, 2]).reshape(6, 2), "outputs": numbers(5, 3, 2)}, "row-major"),
        ({"outputs": spoiled((5, 6), (4, 5), -np.inf)}, r"outputs\[4, 5\] is infinite"),
        ({"outputs": np.full((5, 6), np.nan)}, "nothing was observed"),
        ({"outputs": {"u": numbers(5, 6), "v": np.full((5, 6), np.nan)}}, "v is NaN everywhere"),
        ({"coords": None, "outputs": (numbers(5, 6), numbers(5, 7))}, "share their points"),
        ({"outputs": [np.ones(n) for n in (6, 6, 6, 6, 2)]}, "different numbers of points"),
        (
            {
                "coords": [np.ones(n) for n in (6, 6, 6, 3, 2)],
                "outputs": [np.ones(n) for n in (6, 6, 6, 2, 2)],
            },
            r"outputs\[3\] has 2 points, but coords\[3\] has 3",
        ),
        ({"row_per_point": True}, "6 rows, but the inputs have 5"),
    ],
)
def test_refusals_name_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        Data(**{"inputs": numbers(5, 3), "coords": numbers(6, 1), "outputs": numbers(5, 6)} | change)


shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4)


@given(st.lists(st.tuples(st.none() | shapes, st.none() | shapes, st.booleans()), min_size=20, max_size=20))
def test_any_shapes_are_arranged_consistently_or_refused(cases):
    for coords, outputs, channels_last in cases:
        outputs = outputs and numbers(3, *outputs[1:])
        try:
            data = Data(numbers(3, 2), coords and numbers(*coords), outputs, channels_last=channels_last)
        except InputError:
            continue
        if outputs is not None:
            assert data.values.shape[:2] == (3, data.points) == (3, np.prod(data.point_shape))
            assert sorted(data.outputs.flatten().tolist()) == sorted(outputs.flat)
