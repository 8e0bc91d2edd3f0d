import json
import warnings

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops import Data, InputError, SDENet
from pyro_ops.cli.evaluate import evaluate
from pyro_ops.networks.dynamics import DenseDynamics, Dynamics
from pyro_ops.networks.mlp import MLP
from pyro_ops.paths.cuts import BASELINES, CUTS, even_steps
from pyro_ops.paths.flow import Flow
from pyro_ops.paths.motion import StepIncrements
from pyro_ops.paths.refinement import Refinement

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


class Integral(Dynamics):
    """dh = w dt"""

    matrices = ((1, 1),)

    def initial_weights(self):
        return torch.ones(1)

    def forward(self, weights, time, hidden):
        return weights[:, None] + 0 * hidden


def test_a_bridge_gives_brownian_increments_with_the_same_sums():
    coarse, motion = torch.randn(4000, 2, 1), StepIncrements(even_steps(0, 1, 2))
    fine, finer = (motion.divided(coarse, pieces) + motion.bridges(coarse, pieces, 3) for pieces in (3, 6))
    torch.testing.assert_close(fine.view(-1, 2, 3).sum(-1) / 3**0.5, coarse[..., 0], atol=1e-5, rtol=0)
    torch.testing.assert_close(finer.view(-1, 6, 2).sum(-1) / 2**0.5, fine[..., 0], atol=1e-4, rtol=0)
    torch.testing.assert_close(fine[..., 0].T.cov(), torch.eye(6), atol=0.08, rtol=0)


@pytest.mark.parametrize("solver", ["euler", "midpoint", "rk4"])
@pytest.mark.parametrize("refinement", [Refinement(8), Refinement(8, adaptive=True)])
def test_the_solution_has_the_moments_of_an_integrated_ornstein_uhlenbeck_process(refinement, solver):
    flow, x = (
        Flow("path", MLP([1, 1]), Integral(), "full", depth=2, prior_scale=1.0, solver=solver),
        torch.zeros(1, 1),
    )
    flow.refine(refinement)
    with torch.no_grad():
        change = flow(flow.prior().sample((20_000,)), x) - flow.stem(flow.stem_weights[None], x)
    assert change.mean() == pytest.approx(1 - np.exp(-1), abs=0.01)
    assert change.var() == pytest.approx(2 * np.exp(-1) - (1 + np.exp(-2)) / 2, rel=0.04)


def with_depth(flow, cut, depth):
    finer = Flow(
        "path", flow.stem, flow.dynamics, cut, None if cut in ("full", *BASELINES) else 0.5, depth, 0.2, 2
    )
    finer.load_state_dict(flow.state_dict())
    return finer


@torch.no_grad()
@pytest.mark.parametrize("cut", [*CUTS, *BASELINES])
def test_eulers_method_converges_at_first_order_to_torchsde_on_the_same_brownian_path(cut):
    ratio = None if cut in ("full", *BASELINES) else 0.5
    flow, x = Flow("path", MLP([2, 3]), DenseDynamics(3, 1.0), cut, ratio, 2, 0.2, 2), torch.randn(4, 2)
    if hasattr(flow.path, "drift"):  # a trend, which is the same function of t at any depth
        flow.path.drift_weights[: flow.path.drift.stretches * flow.path.drift.state_size].normal_(0, 0.2)
    coarse = flow.prior().sample((16,))
    if cut == "hyper-ode":
        coarse[:, 2 * flow.dynamics.size :] = 0

    def path(pieces):
        if cut in BASELINES:
            return coarse
        return flow.path.motion.divided(coarse, pieces) + flow.path.motion.bridges(coarse, pieces, 0)

    ours = [with_depth(flow, cut, 2 * pieces)(path(pieces), x) for pieces in (4, 16)]
    flow.refine(Refinement(64))
    errors = [(own - flow(path(64), x)).square().mean().sqrt() for own in ours]
    assert errors[1] < 0.03
    assert (errors[0] / errors[1]).log2() / 2 == pytest.approx(1, abs=0.15)


def curve(count=40):
    x = torch.linspace(-1, 1, count)[:, None]
    return Data(x, outputs=(3 * x[:, 0]).sin() + 0.01 * torch.randn(count))


def kinds_warned(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [getattr(warning.message, "kind", None) for warning in caught]


@pytest.mark.parametrize("guide", ["gauss-newton", "sde-path", "point"])
def test_a_coarse_fit_is_warned_of_and_the_adaptive_solve_agrees_with_a_fine_one(guide):
    data = curve()
    model = SDENet(data, cut="full", width=4, depth=2, solver="euler", noise=0.01, prior_scale=0.05)
    posterior = pyro_ops.fit(model, data, guide=guide, steps=30, validation=0, progress=False)
    before = posterior.predict(data)
    assert "solver" in kinds_warned(lambda: posterior.refined(2).predict(data))
    assert "solver" not in kinds_warned(lambda: posterior.predict(data))
    fine, adaptive = (posterior.refined(steps).predict(data, draws=16) for steps in (8, "adaptive"))
    np.testing.assert_allclose(adaptive.mean, fine.mean, atol=0.02)
    np.testing.assert_allclose(adaptive.epistemic_std, fine.epistemic_std, rtol=0.2, atol=1e-6)
    np.testing.assert_array_equal(posterior.predict(data).std, before.std)


def test_a_finely_stepped_model_is_not_warned_of():
    data = curve()
    model = SDENet(data, cut="full", width=3, depth=40, solver="euler", noise=0.3)
    posterior = pyro_ops.Posterior.from_guide(model, pyro_ops.guides.SDEPath(model), data)
    assert "solver" not in kinds_warned(lambda: posterior.refined(2).predict(data, draws=16))


@pytest.mark.parametrize("options", [{}, {"preset": "paper", "cut": (0.3, 0.6)}])
@pytest.mark.usefixtures("hasty")
def test_an_image_classifier_is_refined_from_the_command_line(options, tmp_path):
    images, labels = torch.rand(6, 12, 12), torch.arange(6) % 3
    data = Data(images, outputs=labels)
    model = SDENet(data, width=2, depth=7, **options)
    posterior = pyro_ops.fit(
        model, data, guide="sde-path" if options else "gauss-newton", steps=2, progress=False
    )
    posterior.save(tmp_path / "model")
    np.savez(tmp_path / "data.npz", inputs=images, outputs=labels)
    arguments = [str(tmp_path / "model"), str(tmp_path / "data.npz"), "--json", "--draws=2", "--refine=2"]
    scores = json.loads(CliRunner().invoke(evaluate, arguments, catch_exceptions=False).stdout)
    assert scores["nll"] == pytest.approx(posterior.refined(2).evaluate(data, draws=2)["nll"])
    assert scores["nll"] != posterior.evaluate(data, draws=2)["nll"]


@pytest.mark.usefixtures("hasty")
def test_an_operator_is_refined_and_other_models_are_refused(small_operator):
    data = small_operator(12, 5)
    model = pyro_ops.SDEDeepONet(data, width=3, depth=1, solver="midpoint")
    posterior = pyro_ops.fit(model, data, guide="gauss-newton", steps=3, progress=False)
    assert np.isfinite(posterior.refined(2).predict(data).std).all()
    for steps in (0, 1000, 1.5, "finer"):
        with pytest.raises(InputError, match="whole number"):
            posterior.refined(steps)
    model = pyro_ops.DeepONet(data, width=3)
    with pytest.raises(InputError, match="solves no equation"):
        pyro_ops.Posterior.from_guide(model, pyro_ops.guides.Point(model), data).refined(2)
