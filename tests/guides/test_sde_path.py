import copy

import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.optim import Adam
from torch import nn

from pyro_ops import Data, RenyiPriorELBO, SDEDeepONet, SDENet
from pyro_ops.fitting.svi import parameter_groups
from pyro_ops.guides import SDEPath
from pyro_ops.networks.part import Part
from pyro_ops.objective.divergence import site_divergence
from pyro_ops.paths.cuts import Cut
from pyro_ops.paths.weight_path import WeightPath

READING, NOISE = 1.0, 0.5


class OneWeight(Part):
    matrices = ((1, 1),)

    def initial_weights(self):
        return torch.zeros(1)


class LinearGaussian(nn.Module):
    """One noisy reading of the sum of w(1) over the paths."""

    def __init__(self, depth, sites=("path",)):
        super().__init__()
        self.paths = nn.ModuleList(
            WeightPath(site, OneWeight(), Cut(), depth, 1.0, depth, 1) for site in sites
        )

    def priors(self):
        return {path.site: path.prior() for path in self.paths}

    def end(self, latents):
        return sum(path(latents[path.site])[-1][:, 0] for path in self.paths)

    def forward(self):
        latents = {site: pyro.sample(site, prior) for site, prior in self.priors().items()}
        end = self.end({site: value.reshape(-1, *value.shape[-2:]) for site, value in latents.items()})
        pyro.sample("obs", dist.Normal(end, NOISE), obs=torch.tensor(READING))


def trained(model, steps):
    guide = SDEPath(model, stick_the_landing=True)
    objective = RenyiPriorELBO(num_particles=128, vectorize_particles=True, max_plate_nesting=0)
    optimiser = torch.optim.Adam(guide.parameters(), 0.03, betas=(0.8, 0.9))
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        objective.differentiable_loss(model, guide).backward()
        optimiser.step()
        decay.step()
    return model.end(guide.draw(20_000)).detach()


def exact_moments(depth, paths=1):
    # Each kick shrinks by 1 − dt in every later step.
    dt = 1 / depth
    prior = paths * sum(dt * (1 - dt) ** (2 * later) for later in range(depth))
    return READING * prior / (prior + NOISE**2), prior * NOISE**2 / (prior + NOISE**2)


def test_the_guide_finds_the_exact_mean_and_its_variance_converges():
    excess = []
    for depth in (2, 5, 12):
        end, (mean, variance) = trained(LinearGaussian(depth), 150), exact_moments(depth)
        assert end.mean() == pytest.approx(mean, abs=0.015)
        excess.append(end.var().item() / variance - 1)
    assert excess[0] > 2 * excess[1] > 4 * abs(excess[2])
    assert abs(excess[2]) < 0.35


def test_several_paths_are_served_together():
    end = trained(LinearGaussian(2, sites=("branch", "trunk")), 120)
    assert end.mean() == pytest.approx(exact_moments(2, paths=2)[0], abs=0.025)


@pytest.fixture
def data():
    x = torch.linspace(-1, 1, 12)[:, None]
    return Data(x, outputs=x[:, 0].square())


def drift_of(guide):
    return guide.narrowing.directions if guide.narrowing else guide.paths["path"].weights


def steered(model):
    guide = SDEPath(model)
    weights = drift_of(guide).data
    weights += 0.02 * torch.randn_like(weights)
    return guide


@pytest.mark.parametrize(("solver", "terms"), [("euler", 4), ("rk4", 9)])
def test_the_path_is_a_site_that_replay_and_predictive_use(data, solver, terms):
    model = SDENet(data, cut="full", width=3, depth=4, solver=solver)
    guide = steered(model)
    trace = poutine.trace(guide).get_trace(data)
    assert trace.nodes["path"]["value"].shape == (terms, 27)
    first, second = (poutine.replay(model, trace=trace)(data) for _ in range(2))
    assert torch.equal(first, second)
    for parallel in (False, True):
        predictive = Predictive(model, guide=guide, num_samples=5, parallel=parallel)
        means = predictive(data.without_outputs())["mean"].reshape(5, 12)
        assert (means.std(0) > 1e-4).all()


@pytest.mark.parametrize("solver", ["euler", "midpoint"])
def test_the_loss_is_stock_pyros_elbo(data, solver):
    model = SDENet(data, cut=(0.25, 0.75), width=3, depth=4, solver=solver, noise=1.0)
    guide = steered(model)
    options = {"num_particles": 3000, "vectorize_particles": True, "max_plate_nesting": 2}
    ours, stock = (elbo(**options).loss(model, guide, data) for elbo in (RenyiPriorELBO, Trace_ELBO))
    assert ours == pytest.approx(stock, abs=0.25)


@pytest.mark.parametrize("alpha", [0.5, 1.0, 2.0])
@pytest.mark.parametrize("solver", ["euler", "midpoint"])
def test_stock_svi_trains_model_and_guide_with_one_particle(data, alpha, solver):
    model = SDENet(data, width=3, depth=4, solver=solver, ratio=0.5)
    guide = SDEPath(model)
    before = copy.deepcopy([*model.parameters(), *guide.parameters()])
    svi = SVI(model, guide, Adam({"lr": 1e-2}), RenyiPriorELBO(alpha))
    for _ in range(3):
        svi.step(data)
    after = [*model.parameters(), *guide.parameters()]
    assert not any(torch.equal(old, new) for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize("solver", ["euler", "midpoint"])
def test_two_guides_share_nothing(data, solver):
    model = SDENet(data, width=3, solver=solver)
    guide = steered(model)
    guide(data)
    other = copy.deepcopy(guide)
    kept = drift_of(guide).clone()
    SVI(model, other, Adam({"lr": 1e-2}), RenyiPriorELBO()).step(data)
    assert torch.equal(drift_of(guide), kept)
    assert not torch.equal(drift_of(other), kept)


@pytest.mark.parametrize("solver", ["euler", "rk4"])
def test_every_network_weight_is_preconditioned(data, solver):
    model = SDENet(data, cut="horizontal", width=3, solver=solver, noise=0.1)
    groups = parameter_groups(model, [model, guide := SDEPath(model)], model.schedule(data))
    plain = [group.parameter for group in groups if not group.matrices]
    head = guide.narrowing.ordinary if guide.narrowing else guide.mean_field
    assert list(map(id, plain)) == list(map(id, head.scales.parameters()))


@pytest.mark.parametrize("build", [SDENet, SDEDeepONet])
@pytest.mark.parametrize(("options", "depends"), [({}, True), ({"cut": "ode-first"}, False)])
def test_the_divergence_depends_on_alpha_in_the_default_cut_but_not_in_one_step(build, options, depends):
    data = Data(torch.rand(5, 3), None if build is SDENet else torch.rand(4, 1), torch.rand(5, 4))
    model = build(data, width=2, solver="euler", **options)
    site = next(iter(model.weight_paths()))
    q = SDEPath(model, renyi_paths=1024).increments(site)
    with torch.no_grad():
        q.drift.unpacked(q.weights)[-1].normal_(0, 2.0)  # the feedback's last layer, which starts at zero
        small, large = (site_divergence(q, model.priors()[site], q.sample(), alpha) for alpha in (0.5, 3.0))
    assert large > 1.01 * small if depends else torch.isclose(large, small)


def test_small_networks_get_more_paths_for_the_divergence(data):
    small, large = (SDENet(data, width=width, solver="euler", noise=0.1) for width in (3, 128))
    guides = SDEPath(small), SDEPath(large), SDEPath(small, renyi_paths=5)
    assert [guide.increments("path").renyi_paths for guide in guides] == [512, 8, 5]
