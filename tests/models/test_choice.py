import numpy as np
import pytest

from pyro_ops import FNO, Data, DeepONet, InputError, model_for
from pyro_ops.problems import GRID_PROBLEMS, PROBLEMS


@pytest.fixture(scope="module")
def burgers():
    return Data(**GRID_PROBLEMS["burgers"].sample(functions=60, points=32))


def test_a_nonlinear_map_between_fields_gets_an_fno_and_a_reason(burgers, capsys):
    assert type(model_for(burgers, noise=0.1)) is FNO
    assert "fno: inputs and outputs are fields on one grid of 32 points" in capsys.readouterr().err


@pytest.mark.parametrize("name", PROBLEMS)
def test_scattered_points_get_a_deeponet(name):
    assert type(model_for(PROBLEMS[name].sample(functions=300), quiet=True)) is DeepONet


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_linear_map_gets_a_deeponet(noise):
    data = PROBLEMS["antiderivative"].sample("test", 300)
    outputs = data.outputs.numpy() + noise * np.random.default_rng(0).normal(size=data.outputs.shape)
    assert type(model_for(Data(data.inputs, data.coords, outputs), quiet=True)) is DeepONet


def test_a_list_of_parameters_is_no_field():
    inputs = np.random.default_rng(0).normal(size=(500, 40))
    assert type(model_for(Data(inputs, outputs=inputs[:, ::-1] ** 2), quiet=True)) is not FNO


def test_an_option_of_one_model_selects_it(burgers):
    assert type(model_for(burgers, width=8)) is DeepONet
    assert model_for(burgers, width=8, modes=4).network.modes == [4]
    with pytest.raises(InputError, match="--trunk does not apply to --model fno"):
        model_for(burgers, modes=4, trunk="pod")
