import numpy as np
import pytest
import torch

from pyro_ops import Data, DeepONet, InputError
from pyro_ops.physics import Solution
from pyro_ops.physics.derivatives import network_derivatives, network_values

X, T = 1000 + np.linspace(0, 50, 9), np.linspace(0, 0.02, 9)
POINTS = torch.tensor([[1003.0, 0.001], [1020.0, 0.013], [1047.0, 0.019]], dtype=torch.float64)
STEPS = torch.tensor([0.2, 8e-5], dtype=torch.float64)


def solution(log=(), **options):
    generator = np.random.default_rng(0)
    coords = {"x": np.repeat(X, 9), "t": np.tile(T, 9)}
    data = Data(generator.normal(size=(5, 3)), coords, 300 + 40 * generator.random((5, 81, 2)), log=log)
    model = DeepONet(data, width=16, depth=3, trunk="mlp", **options)
    fields = model.conform(data).fields
    latents = {name: own + 0.2 * torch.randn(2, *own.shape) for name, own in model.initial_values().items()}
    u = Solution(model.signature, lambda points: network_derivatives(model, latents, fields, points), POINTS)
    return u, lambda points: network_values(model, latents, fields, points)


@pytest.mark.parametrize("options", [{}, {"periodic": {0: 200.0}}, {"preset": "paper"}, {"log": "outputs"}])
def test_each_derivative_is_the_slope_of_the_one_below_in_the_users_units(options):
    u, values = solution(**options)
    torch.testing.assert_close(u.value, values(POINTS), rtol=1e-5, atol=0)
    for *lower, axis in [(0,), (1,), (0, 0), (0, 1), (1, 1), *([] if options else [(0, 0, 0)])]:
        step = STEPS * (torch.arange(2) == axis)
        slope = (u.at(POINTS + step).d(*lower) - u.at(POINTS - step).d(*lower)) / (2 * STEPS[axis])
        assert (u.d(*lower, axis) - slope).norm() < 0.01 * slope.norm()


def test_the_slope_at_the_edge_of_the_domain_is_the_one_from_inside():
    u = solution()[0]
    edges = torch.tensor([[1000.0, 0.0], [1050.0, 0.02]], dtype=torch.float64)
    inside = edges + 1e-3 * STEPS * torch.tensor([[1], [-1]])
    for axis in (0, 1):
        assert (u.at(edges).d(axis) - u.at(inside).d(axis)).norm() < 1e-3 * u.at(inside).d(axis).norm()


def test_coordinates_answer_to_their_names():
    u = solution()[0]
    assert torch.equal(u.d("t", "x"), u.d(0, 1))
    with pytest.raises(InputError, match="0 or 'x', 1 or 't'"):
        u.d("y")
