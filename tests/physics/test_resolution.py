import numpy as np
import pytest
import torch

from pyro_ops import Data, DeepONet, Residual
from pyro_ops.physics.binding import with_residuals
from pyro_ops.physics.resolution import jumps


@pytest.mark.parametrize(("points", "least", "most"), [(10, 1.85, 2), (2000, 0, 0.01)])
def test_a_step_between_two_points_is_found(points, least, most):
    """The network is tanh(50 x) on [−1, 1]. With few points its values are ±1, and its slopes are 0."""
    line = np.linspace(-1, 1, points)[:, None]
    data = Data(np.array([[0.0], [1.0]]), line).with_gaps()
    model = DeepONet(data, width=1, depth=2, noise=1.0, preset="paper")
    model = with_residuals(model, data, [Residual(lambda u, inputs, points: u.d(0), line)])
    model.scaling.varies = torch.ones(1)
    branch, trunk, bias = [0.0, 0, 0, 1], [50.0, 0, 1, 0], [0.0]
    assert least <= jumps(model, {"weights": torch.tensor([branch + trunk + bias])}, data.fields) <= most
