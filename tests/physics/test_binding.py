import numpy as np
import pytest
import torch

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, Residual
from pyro_ops.physics.binding import prepared

LINE = np.linspace(0, 1, 16)[:, None]
DATA = Data(inputs=np.random.default_rng(0).normal(size=(6, 2)), coords=LINE)


def value(u, inputs, points):
    return u.value


class BackwardOnly(torch.autograd.Function):
    forward = backward = staticmethod(lambda context, tensor: 2 * tensor)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([value], "must be a list of pyro_ops.Residual"),
        ([Residual(lambda u: u.value, LINE)], r"called as function\(u, inputs, points\)"),
        ([Residual(lambda u, a, x: u.value - x, LINE)], "u.value was"),
        ([Residual(lambda u, a, x: u.value.mean(), LINE)], r"gave shape \(\)"),
        ([Residual(lambda u, a, x: u.value.detach(), LINE)], "does not follow from u"),
        ([Residual(lambda u, a, x: u.value > 0, LINE)], "real numbers"),
        ([Residual(lambda u, a, x: BackwardOnly.apply(u.value), LINE)], "vmap"),
        ([Residual(lambda u, a, x: u.d(0) / u.value, LINE)], "not finite"),
        ([Residual(value, np.zeros((4, 2)))], "points of the residual value"),
        ([Residual(value, LINE, noise=[1.0, 2.0])], "1 equations, but its noise has 2"),
        ([Residual(value, LINE, name="weights")], "another name"),
        ([], "no outputs"),
    ],
)
def test_a_mistake_is_named_before_training(terms, message):
    with pytest.raises(InputError, match=message):
        pyro_ops.fit(DeepONet(DATA, width=4, depth=2), DATA, terms=terms, steps=1, progress=False)


def test_a_model_without_derivatives_is_refused():
    data = Data(
        np.random.default_rng(0).normal(size=(6, 16)), outputs=np.random.default_rng(1).random((6, 16))
    )
    with pytest.raises(InputError, match="FNO has no derivatives"):
        pyro_ops.fit(pyro_ops.FNO(data, width=4, depth=1), data, terms=[Residual(value, LINE)])


def test_the_solutions_level_and_size_are_read_from_the_equations():
    """The solution is 300 + a x / 1000."""
    terms = [
        Residual(lambda u, a, x: u.d(0) - 1e-3 * a[:, :1], LINE),
        Residual(lambda u, a, x: u.value - 300, LINE[:1]),
    ]
    model = DeepONet(DATA, width=4, depth=2)
    units = prepared(model, model.conform(DATA).with_gaps(), terms).scaling.outputs
    torch.testing.assert_close(units.shift, torch.tensor([300.0], dtype=torch.float64))
    assert 1e-4 < units.scale < 3e-3
