import math

import pytest
import torch

from pyro_ops.networks.dynamics import DenseDynamics, Dynamics
from pyro_ops.networks.dynamics_images import ImageDynamics, ImageStem
from pyro_ops.networks.mlp import MLP
from pyro_ops.paths.cuts import BASELINES, CUTS
from pyro_ops.paths.flow import Flow


class Clock(Dynamics):
    """dh = (1, 2t, w) dt"""

    matrices = ((1, 2),)

    def initial_weights(self):
        return torch.ones(2)

    def forward(self, weights, time, hidden):
        return torch.nn.functional.pad(weights[:, None, :1], (2, 0)) + torch.tensor([1, 2 * time, 0])


def dense(cut, **options):
    return Flow("path", MLP([2, 3]), DenseDynamics(3), cut, **options), torch.randn(4, 2)


def convolutional(cut, **options):
    return Flow("path", ImageStem((9, 14), 2, 4), ImageDynamics(4), cut, **options), torch.randn(3, 9, 14, 2)


def change(cut, depth, ratio=None):
    flow, x = Flow("path", MLP([1, 3]), Clock(), cut, ratio, depth), torch.zeros(1, 1)
    return (flow(flow.initial_value()[None], x) - flow.stem(flow.stem_weights[None], x)).flatten().detach()


@pytest.mark.parametrize("depth", [1, 7, 30, 50])
@pytest.mark.parametrize("cut", [*CUTS, *BASELINES, (0.13, 0.58)])
def test_integration_reaches_t_equal_to_one(cut, depth):
    torch.testing.assert_close(change(cut, depth)[:2], torch.ones(2))


def test_the_hidden_state_converges_to_the_continuous_solution():
    coarse, fine = (change("ode-first", depth)[2] - (1 - 1 / math.e) for depth in (20, 40))
    assert abs(fine) < 0.02
    assert coarse / fine == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("build", [dense, convolutional])
@pytest.mark.parametrize("cut", CUTS + BASELINES)
@pytest.mark.parametrize("solver", ["euler", "midpoint"])
def test_draws_and_rows_together_equal_each_alone(build, cut, solver):
    flow, x = build(cut, depth=4, solver=solver, prior_scale=0.2)
    values = flow.prior().sample((3,))
    together = flow(values, x)
    alone = torch.cat([flow(value[None], x[:1]) for value in values])
    torch.testing.assert_close(together[:, :1], alone, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(together[0], together[1], atol=1e-3)


def test_ode_first_computes_its_deterministic_part_once():
    flow, x = convolutional("ode-first")
    computed = []
    flow.dynamics.register_forward_hook(lambda *call: computed.append(len(call[-1])))
    flow(flow.prior().sample((16,)), x)
    assert computed == [1] * 9 + [16]


@pytest.mark.parametrize(("build", "solver"), [(dense, "euler"), (dense, "rk4"), (convolutional, "euler")])
@pytest.mark.parametrize("cut", CUTS)
def test_checkpointed_and_direct_gradients_agree(build, solver, cut):
    flow, x = build(cut, depth=4, solver=solver)
    value = flow.prior().sample((2,)).requires_grad_()
    gradients, saved = [], []
    for flow.checkpoint_depth in (False, True):
        saved.append([])
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved[-1].append(1) or t, lambda t: t):
            loss = flow(value, x).square().sum()
        gradients.append(torch.autograd.grad(loss, [value, *flow.parameters()]))
    torch.testing.assert_close(*gradients)
    assert all(gradient.any() for gradient in gradients[0])
    assert len(saved[1]) < len(saved[0])
