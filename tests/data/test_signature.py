import json
from dataclasses import asdict

import numpy as np
import pytest
import torch

from pyro_ops import Data, InputError
from pyro_ops.data import Signature


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def conformed(training, data):
    shared = training.coords if training.coords.ndim == 2 else None
    signature = Signature.of(training)
    result = signature.conform(data, shared)
    assert signature.conform(result, shared) is result
    return result


TRAINING = Data(numbers(5, 4), numbers(6, 2), numbers(5, 6))
NAMED = Data({"a": numbers(5, 4), "b": numbers(5)}, numbers(6, 2), {"u": numbers(5, 6), "v": -numbers(5, 6)})
GRID = Data(numbers(5, 4), outputs=numbers(5, 3, 3, 2), grid_endpoint=True, channels_last=True)


@pytest.mark.parametrize("data", [TRAINING, NAMED, GRID])
def test_training_data_conforms_as_it_is_and_its_signature_survives_json(data):
    assert conformed(data, data) is data
    bare = data[1:].without_outputs()
    assert conformed(data, bare) is bare
    assert Signature.from_json(json.loads(json.dumps(asdict(Signature.of(data))))) == Signature.of(data)


def test_inputs_alone_get_the_training_points_and_shape():
    data = conformed(GRID, Data(numbers(2, 1, 4)))
    assert torch.equal(data.coords, GRID.coords)
    assert data.inputs.shape == (2, 4)
    assert data.unflatten(torch.zeros(2, 9, 2)).shape == (2, 3, 3, 2)


def test_outputs_without_coordinates_get_the_training_points():
    assert torch.equal(
        conformed(TRAINING, Data(numbers(2, 4), outputs=numbers(2, 6))).coords, TRAINING.coords
    )


def test_names_in_another_order_are_matched():
    inputs, outputs = {"b": numbers(5), "a": numbers(5, 4)}, {"v": -numbers(5, 6), "u": numbers(5, 6)}
    given = Data(inputs, numbers(6, 2), outputs)
    data = conformed(NAMED, given)
    assert torch.equal(data.values, NAMED.values) and torch.equal(data.fields[0], NAMED.fields[0])
    assert given.channel_names == ("v", "u")


def test_a_finer_grid_follows_the_models_conventions():
    outputs = numbers(2, 5, 5, 2)
    data = conformed(GRID, Data(numbers(2, 4), outputs=outputs))
    flagged = Data(numbers(2, 4), outputs=outputs, grid_endpoint=True, channels_last=True)
    assert torch.equal(data.coords, flagged.coords) and torch.equal(data.values, flagged.values)
    assert data.outputs.shape == outputs.shape


@pytest.mark.parametrize(
    ("training", "data", "message"),
    [
        (TRAINING, Data(numbers(2, 3)), "3 sensors.*fitted on 4"),
        (TRAINING, Data(numbers(2, 2, 2)), "2 × 2 sensors.*reshape"),
        (TRAINING, Data(numbers(4)), "even if there is only one"),
        (TRAINING, Data((numbers(2, 4), numbers(2))), "2 inputs.*fitted on 1"),
        (TRAINING, Data(numbers(2, 4), numbers(6, 3)), "3 dimensions.*fitted on 2"),
        (TRAINING, Data(numbers(2, 4), numbers(6, 2), numbers(2, 6, 3)), "3 output channels"),
        (TRAINING, Data(numbers(2, 4), outputs=numbers(2, 7)), "--coords"),
        (NAMED, Data({"b": numbers(5, 4), "c": numbers(5)}), r"\(b, c\).*\(a, b\)"),
        (GRID, Data(numbers(2, 4), outputs=numbers(2, 2, 2)), "1 output channels"),
        (
            Data(numbers(5, 4), numbers(5, 6, 2), numbers(5, 6)),
            Data(numbers(2, 4)),
            "no coordinates.*--coords",
        ),
        (Data(numbers(5, 4), outputs=numbers(5)), Data(numbers(2, 4), outputs=numbers(2, 3)), "3 values"),
    ],
)
def test_differences_are_refused(training, data, message):
    with pytest.raises(InputError, match=message):
        conformed(training, data)


@pytest.mark.parametrize(
    ("labels", "message"), [([0, 3], "label 3"), ([-1, 0], "label -1"), ([0.0, 1], "integer")]
)
def test_labels_must_be_among_the_classes(labels, message):
    training = Data(numbers(3, 4), outputs=[0, 1, 2])
    signature = Signature.of(training)
    signature.require_labels(training)
    with pytest.raises(InputError, match=message):
        signature.require_labels(Data(numbers(2, 4), outputs=labels))


@pytest.mark.parametrize(
    "change",
    [
        {"input_shapes": [[10**6, 10**6]]},
        {"input_shapes": [[-4]]},
        {"input_shapes": [[4.0]]},
        {"input_shapes": [4]},
        {"input_shapes": [[4], [4]]},
        {"input_shapes": None},
        {"input_names": [1]},
        {"channel_names": []},
        {"channel_names": "outputs"},
        {"dim": 10**9},
        {"dim": "2"},
        {"point_shape": [10**12]},
        {"point_shape": [10**7], "dim": 1000},
        {"classes": 10**9},
        {"shared_coords": "yes"},
        {"surprise": 1},
    ],
)
def test_a_malformed_or_absurd_signature_is_refused(change):
    with pytest.raises(InputError, match="malformed"):
        Signature.from_json(asdict(Signature.of(TRAINING)) | change)
