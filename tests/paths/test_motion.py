import math

import numpy as np
import pytest
import torch
import torchsde
from scipy.integrate import quad
from scipy.special import eval_legendre
from torch.nn import functional

from pyro_ops.networks.dynamics import DenseDynamics
from pyro_ops.networks.mlp import MLP
from pyro_ops.paths.cuts import BASELINES, CUTS, even_steps
from pyro_ops.paths.flow import Flow
from pyro_ops.paths.motion import LegendreCoefficients
from pyro_ops.paths.refinement import Refinement
from pyro_ops.paths.solvers import SOLVERS


def motion_of(start, depth, solver="rk4"):
    return LegendreCoefficients(even_steps(start, 1.0, depth), SOLVERS[solver])


def polynomial(degree, time, duration):
    return math.sqrt((2 * degree + 1) / duration) * eval_legendre(degree, 2 * time / duration - 1)


def test_the_weights_solve_the_ornstein_uhlenbeck_equation_exactly():
    motion = motion_of(0.4, 5)
    passages = motion(torch.full((1, 1), 2.0), torch.eye(motion.terms)[:, :, None], 0.5)
    for time, passage in zip((0.2, 0.4, 0.6), passages, strict=True):
        responses = [
            quad(lambda s, k, t: math.exp(s - t) * polynomial(k, s, 0.6), 0, time, (degree, time))[0]
            for degree in range(motion.terms)
        ]
        np.testing.assert_allclose(
            passage.end[:, 0], 2 * math.exp(-time) + 0.5 * np.array(responses), atol=1e-6
        )


def test_three_coefficients_hold_the_variance_of_the_weights_and_of_their_integral():
    (passage,) = motion_of(0.0, 1)(torch.zeros(1, 1), torch.eye(3)[:, :, None], 1.0)
    integral = sum(share * stage for share, stage in zip(SOLVERS["rk4"].shares, passage.stages, strict=True))
    assert passage.end.square().sum() == pytest.approx((1 - math.e**-2) / 2, rel=1e-4)
    assert integral.square().sum() == pytest.approx(2 / math.e - (1 + math.e**-2) / 2, rel=1e-4)


def test_torchsde_gets_the_increment_and_the_area_of_the_same_motion():
    motion, pieces = motion_of(0.4, 5), 2
    found = motion.forcing(torch.zeros(1, pieces * motion.terms, 1), 1).integrals(0.5, 1.75)
    unit = 0.2 / pieces
    start, end = 0.2 + 0.5 * unit, 0.2 + 1.75 * unit
    for degree, (increment, area) in enumerate(found.T):
        exact = quad(lambda s, k: polynomial(k, s, 0.6), start, end, (degree,))[0]
        assert increment == pytest.approx(exact / unit**0.5, abs=1e-9)
        exact = quad(lambda s, k: (end - s) * polynomial(k, s, 0.6), start, end, (degree,))[0]
        assert area == pytest.approx(exact / unit**1.5, abs=1e-9)


def test_a_finer_motion_keeps_the_coarser_ones_coefficients_and_is_standard_normal():
    motion, coarse = motion_of(0.0, 1), torch.randn(4000, 3, 1, generator=torch.Generator().manual_seed(3))
    fine, finer = (motion.divided(coarse, pieces) + motion.bridges(coarse, pieces, 3) for pieces in (2, 4))
    assert torch.equal(fine[:, :3], coarse) and torch.equal(finer[:, :6], fine)
    torch.testing.assert_close(finer[..., 0].T.cov(), torch.eye(12), atol=0.08, rtol=0)


def flow_of(cut, depth, solver, like=None, scale=0.2):
    ratio = None if cut in ("full", *BASELINES) else 0.5
    flow = Flow(
        "path", MLP([2, 3]), DenseDynamics(3, 2.0), cut, ratio, depth, scale, 2, solver=solver
    ).double()
    if like:
        flow.load_state_dict(like.state_dict())
    elif hasattr(flow.path, "drift"):
        flow.path.drift_weights.data += 0.1 * torch.randn_like(flow.path.drift_weights)
    return flow


@torch.no_grad()
@pytest.mark.parametrize(("solver", "order"), [("midpoint", 2), ("rk4", 4)])
@pytest.mark.parametrize("cut", [*CUTS, *BASELINES])
def test_each_solver_converges_at_its_order_to_torchsde_on_the_same_motion(cut, solver, order):
    reference, x = flow_of(cut, 2, "rk4"), torch.randn(4, 2).double()
    # Little noise, since torchsde's own error is of the second order in that part.
    value = reference.prior().sample((4,)) * (1 if cut == "ode" else 0.2)

    def solved(flow):
        if cut in BASELINES:
            return flow(value, x)
        return flow(functional.pad(value[:, :2], (0, 0, 0, flow.prior().event_shape[0] - 2)), x)

    ours = [solved(flow_of(cut, depth, solver, reference)) for depth in (2, 4)]
    reference.refine(Refinement(32 if order == 4 else 8))
    exact = solved(reference)
    errors = [(own - exact).square().mean().sqrt() for own in ours]
    assert (errors[0] / errors[1]).log2() == pytest.approx(order, abs=0.6)


class Joint:
    """The weights and the hidden state of a flow whose whole depth is random."""

    noise_type, sde_type = "diagonal", "stratonovich"

    def __init__(self, flow):
        self.dynamics, self.size, self.scale = flow.dynamics, flow.dynamics.size, flow.path.scale

    def f(self, time, state):
        weights, hidden = state[:, : self.size], state[:, None, self.size :]
        return torch.cat([-weights, self.dynamics(weights, float(time), hidden)[:, 0]], 1)

    def g(self, time, state):
        return functional.pad(torch.full_like(state[:, : self.size], self.scale), (0, 3))


@torch.no_grad()
def test_on_torchsdes_own_brownian_motion_the_strong_order_is_one_and_the_error_far_below_eulers():
    flow, x, count = flow_of("full", 2, "rk4"), torch.randn(1, 2).double(), 256
    start = torch.cat([flow.path.start, flow.stem(flow.stem_weights[None], x)[0, 0]]).expand(32, -1)
    brownian = torchsde.BrownianInterval(size=start.shape, dtype=start.dtype, entropy=0, dt=1 / count)
    exact = torchsde.sdeint(Joint(flow), start, [0.0, 1.0], brownian, "midpoint", 1 / count)[-1, :, -3:]
    increments = torch.stack([brownian(k / count, (k + 1) / count)[:, :-3] for k in range(count)], 1)

    def error(depth, solver):
        own, middles = flow_of("full", depth, solver, flow), (np.arange(count) + 0.5) / count
        if solver == "euler":
            value = increments.unflatten(1, (depth, -1)).sum(2) * depth**0.5
        else:
            value = (
                torch.tensor(np.stack([polynomial(k, middles, 1) for k in range(2 * depth + 1)])) @ increments
            )
        return (own(value, x)[:, 0] - exact).square().mean().sqrt()

    assert error(8, "rk4") < error(2, "rk4") / 3
    assert error(8, "rk4") < error(32, "euler") / 5
