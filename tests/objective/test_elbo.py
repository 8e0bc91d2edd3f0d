from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import SVI, RenyiELBO, Trace_ELBO
from pyro.infer.autoguide import (
    AutoDelta,
    AutoDiagonalNormal,
    AutoLowRankMultivariateNormal,
    AutoMultivariateNormal,
    AutoNormal,
    AutoNormalizingFlow,
    init_to_value,
)
from pyro.optim import ClippedAdam
from scipy.linalg import block_diag

import pyro_ops
from pyro_ops import InputError, ReliabilityWarning, RenyiPriorELBO

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot detect an infinite")
# D_α(N(0.7, 0.4²) ‖ N(−0.2, 1.5²)) by quadrature.
QUADRATURE = {0.5: 1.730710, 2.0: 0.589960}


def multivariate(mean_q, cov_q, mean_p, cov_p, alpha):
    blend, shift = alpha * cov_p + (1 - alpha) * cov_q, mean_q - mean_p
    spread = np.linalg.slogdet([blend, cov_q, cov_p])[1] @ [1, alpha - 1, -alpha] / (2 * alpha * (1 - alpha))
    return shift @ np.linalg.solve(blend, shift) / 2 + spread


def prior():
    pyro.sample("z", dist.Normal(-0.2, 1.5))


def shifted():
    pyro.sample("z", dist.Normal(0.7, 0.4))


def two_levels():
    pyro.sample("b", dist.Normal(pyro.sample("a", dist.Normal(0.0, 1.0)), 1.0))


def two_sites():
    pyro.sample("a", dist.Normal(0.5, 0.6))
    pyro.sample("b", dist.Normal(-0.3, 0.5))


def many(alpha, particles=200_000, **options):
    return RenyiPriorELBO(alpha, particles, vectorize_particles=True, **options)


@pytest.mark.parametrize("alpha", QUADRATURE)
@pytest.mark.parametrize(("particles", "vectorised"), [(1, False), (3, False), (3, True)])
def test_autonormal_gets_the_closed_form(alpha, particles, vectorised):
    guide = AutoNormal(prior, init_loc_fn=init_to_value(values={"z": torch.tensor(0.7)}), init_scale=0.4)
    objective = RenyiPriorELBO(alpha, particles, vectorize_particles=vectorised, prior_weight=3)
    assert objective.loss(prior, guide) == pytest.approx(3 * QUADRATURE[alpha], rel=1e-5)


@pytest.mark.parametrize("alpha", [0.5, 2.0])
def test_dependent_sites_get_the_joint_divergence(alpha):
    moments = np.array([0.5, -0.3]), np.diag([0.36, 0.25]), np.zeros(2), np.array([[1.0, 1], [1, 2]])
    assert many(alpha).loss(two_levels, two_sites) == pytest.approx(multivariate(*moments, alpha), rel=0.02)


def test_an_independent_site_is_added_to_the_estimate_for_the_rest():
    def model():
        two_levels()
        prior()

    def guide():
        two_sites()
        shifted()

    pyro.set_rng_seed(1)
    rest = many(0.5, 50, max_plate_nesting=0).loss(two_levels, two_sites)
    pyro.set_rng_seed(1)
    assert many(0.5, 50, max_plate_nesting=0).loss(model, guide) == pytest.approx(
        rest + QUADRATURE[0.5], rel=1e-5
    )


def three_gaussians(covariance):
    pyro.sample("z", dist.Normal(-0.2, 1.5))
    with pyro.plate("rows", 2):
        pyro.sample(
            "matrix", dist.Normal(torch.arange(6.0).view(2, 3), torch.tensor([1.0, 2, 3])).to_event(1)
        )
    pair = dist.MultivariateNormal(torch.ones(2), covariance)
    pyro.sample("a", pair if covariance[0, 1] else dist.Normal(pair.loc, pair.stddev).to_event(1))


@pytest.mark.parametrize("make", [AutoDiagonalNormal, AutoLowRankMultivariateNormal, AutoMultivariateNormal])
@pytest.mark.parametrize(
    ("alpha", "vectorised", "correlation"), [(0.5, False, 0), (2, True, 0), (0.5, True, 0.6)]
)
def test_one_gaussian_over_several_sites_gets_the_closed_form(make, alpha, vectorised, correlation):
    covariance, guide = torch.tensor([[1.0, correlation], [correlation, 2.0]]), make(three_gaussians)
    guide(covariance)
    for parameter in guide.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    q = guide.get_posterior()
    cov_q = q.variance.diag() if make is AutoDiagonalNormal else q.covariance_matrix
    cov_p = block_diag(np.diag([2.25, 1, 4, 9, 1, 4, 9]), covariance)
    moments = q.mean.detach().numpy(), cov_q.detach().double().numpy(), np.r_[-0.2, 0:6, 1, 1], cov_p
    objective = RenyiPriorELBO(alpha, 3 if vectorised else 1, vectorize_particles=vectorised)
    assert objective.loss(three_gaussians, guide, covariance) == pytest.approx(
        multivariate(*moments, alpha), rel=1e-5
    )


def test_a_joint_guide_over_dependent_or_transformed_sites_is_estimated_with_a_warning():
    def positive():
        pyro.sample("weights", dist.Normal(torch.zeros(30), 1.0).to_event(1))
        pyro.sample("scale", dist.HalfNormal(1.0))

    with pytest.raises(InputError, match="several particles"):
        RenyiPriorELBO(0.5).loss(two_levels, AutoLowRankMultivariateNormal(two_levels))
    pyro.clear_param_store()
    with pytest.warns(ReliabilityWarning, match="biased in 31 dimensions"):
        RenyiPriorELBO(0.5, 4).loss(positive, AutoLowRankMultivariateNormal(positive))


def test_a_low_rank_guide_over_a_network_and_its_noise_needs_one_particle(small_operator):
    data = small_operator(functions=8)
    model = pyro_ops.DeepONet(data, width=4, depth=1)
    guide = AutoLowRankMultivariateNormal(model, rank=3)
    guide(data)
    losses = []
    for weight in (0, 1):
        pyro.set_rng_seed(0)
        losses.append(RenyiPriorELBO(0.5, prior_weight=weight).loss(model, guide, data))
    q, priors = guide.get_posterior(), [model.priors()[name] for name in guide._unconstrained_shapes]
    mean, variance = (torch.cat([getattr(prior, name) for prior in priors]) for name in ("mean", "variance"))
    moments = (
        part.detach().double().numpy() for part in (q.mean, q.covariance_matrix, mean, variance.diag())
    )
    assert len(priors) > 1 and losses[1] - losses[0] == pytest.approx(multivariate(*moments, 0.5), rel=1e-3)


def through_a_zero_weight():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    pyro.sample("b", dist.Normal(pyro.param("slope", torch.tensor(0.0)) * a, 1.0))


def through_a_branch():
    a = pyro.sample("a", dist.Normal(0.0, 1.0))
    pyro.sample("b", dist.Normal(1.0 if a > 0 else -1.0, 1.0))


def through_assignment():
    loc = torch.zeros(2)
    loc[0] = pyro.sample("a", dist.Normal(0.0, 1.0))
    pyro.sample("b", dist.Normal(loc.sum(), 1.0))


@pytest.mark.parametrize(
    "dependent", [two_levels, through_a_zero_weight, through_a_branch, through_assignment]
)
def test_dependence_is_found_in_the_model_and_in_the_guide(dependent):
    for model, guide in ((dependent, two_sites), (two_sites, dependent)):
        with pytest.raises(InputError, match="a, b is a Monte Carlo estimate, which needs several particles"):
            RenyiPriorELBO(0.5).loss(model, guide)


@pytest.mark.parametrize("alpha", [0.25, 2.0])
@pytest.mark.parametrize("vectorised", [False, True])
def test_with_nothing_observed_it_is_pyros_objective_over_alpha(alpha, vectorised):
    options = {"num_particles": 25, "vectorize_particles": vectorised, "max_plate_nesting": 0}
    pyro.set_rng_seed(2)
    stock = RenyiELBO(alpha, **options).loss(prior, shifted)
    pyro.set_rng_seed(2)
    assert RenyiPriorELBO(alpha, monte_carlo=True, **options).loss(prior, shifted) == pytest.approx(
        stock / alpha, rel=1e-4
    )


def test_a_transformed_site_is_estimated_and_at_one_is_the_elbo():
    def model():
        pyro.sample(
            "obs", dist.Normal(0.0, pyro.sample("scale", dist.Gamma(2.0, 2.0))), obs=torch.tensor(0.3)
        )

    guide = AutoNormal(model)
    guide()
    pyro.set_rng_seed(3)
    stock = Trace_ELBO(num_particles=4).loss(model, guide)
    pyro.set_rng_seed(3)
    assert RenyiPriorELBO(1, 4).loss(model, guide) == pytest.approx(stock, rel=1e-5)
    with pytest.warns(ReliabilityWarning, match="cannot detect an infinite divergence"):
        RenyiPriorELBO(2, 4).loss(model, guide)


def test_stock_svi_finds_a_conjugate_posterior():
    seen = torch.tensor([1.0, 2.0, 0.5, 1.5])

    def model():
        mean = pyro.sample("mean", dist.Normal(0.0, 2.0))
        with pyro.plate("data", 4):
            pyro.sample("obs", dist.Normal(mean, 1.0), obs=seen)

    guide = AutoNormal(model)
    svi = SVI(model, guide, ClippedAdam({"lr": 0.1, "lrd": 0.985}), many(1, 1024))
    for _ in range(250):
        svi.step()
    assert guide.locs.mean.item() == pytest.approx(5 / 4.25, abs=0.01)
    assert guide.scales.mean.item() == pytest.approx(4.25**-0.5, abs=0.01)


def local_model(batch, mask=None, centre=None):
    with pyro.plate("rows", 6, subsample=batch), poutine.mask(mask=True if mask is None else mask[batch]):
        z = pyro.sample("z", dist.Normal(-0.2 if centre is None else centre, 1.5))
        pyro.sample("obs", dist.Normal(z.round() * 0, 1.0), obs=torch.arange(6.0)[batch])


def local_guide(batch, mask=None):
    with pyro.plate("rows", 6, subsample=batch):
        pyro.sample("z", dist.Normal(0.7, 0.4))


@pytest.mark.parametrize("vectorised", [False, True])
def test_minibatches_of_masked_local_latents_average_to_the_full_batch(vectorised):
    mask = torch.tensor([True, True, False, True, False, True])
    objective = RenyiPriorELBO(2.0, 2, vectorize_particles=vectorised)
    parts = [objective.loss(local_model, local_guide, batch, mask) for batch in torch.arange(6).split(2)]
    expected = 4 * QUADRATURE[2.0] - dist.Normal(0.0, 1.0).log_prob(torch.arange(6.0)[mask]).sum().item()
    assert np.mean(parts) == pytest.approx(expected, rel=1e-5)
    assert objective.loss(local_model, local_guide, torch.arange(6), mask) == pytest.approx(
        expected, rel=1e-5
    )


def test_subsampled_dependent_latents_are_refused_except_at_one():
    def model(batch):
        local_model(batch, centre=pyro.sample("centre", dist.Normal(0.0, 1.0)))

    def guide(batch):
        pyro.sample("centre", dist.Normal(0.0, 0.5))
        local_guide(batch)

    with pytest.raises(InputError, match="subsampled"):
        RenyiPriorELBO(0.5, 4).loss(model, guide, torch.arange(2))
    stock = Trace_ELBO(num_particles=20_000, vectorize_particles=True).loss(model, guide, torch.arange(2))
    assert many(1, 20_000).loss(model, guide, torch.arange(2)) == pytest.approx(stock, rel=0.01)


@pytest.mark.parametrize("alpha", [0.5, 1.0, 2.0])
def test_a_discrete_latent_gets_the_gradient_of_the_exact_sum(alpha):
    logit = torch.tensor(0.4, requires_grad=True)

    def model():
        z = pyro.sample("z", dist.Bernoulli(0.3))
        pyro.sample("obs", dist.Normal(z, 1.0), obs=torch.tensor(2.0))

    loss = many(alpha).differentiable_loss(model, lambda: pyro.sample("z", dist.Bernoulli(logits=logit)))
    q, p = torch.stack([(-logit).sigmoid(), logit.sigmoid()]), torch.tensor([0.7, 0.3])
    exact = -q @ dist.Normal(torch.arange(2.0), 1.0).log_prob(torch.tensor(2.0))
    exact += q @ (q / p).log() if alpha == 1 else (q**alpha @ p ** (1 - alpha)).log() / (alpha * (alpha - 1))
    assert loss.item() == pytest.approx(exact.item(), abs=0.01)
    assert torch.autograd.grad(loss, logit)[0].item() == pytest.approx(
        torch.autograd.grad(exact, logit)[0].item(), abs=0.02
    )


def test_a_flow_without_an_inverse_works():
    guide = AutoNormalizingFlow(two_levels, partial(dist.transforms.iterated, 2, dist.transforms.planar))
    guide()
    pyro.set_rng_seed(4)
    stock = Trace_ELBO(num_particles=3).loss(two_levels, guide)
    pyro.set_rng_seed(4)
    assert RenyiPriorELBO(1, 3).loss(two_levels, guide) == pytest.approx(stock, rel=1e-5)


def test_a_subsampled_sequential_plate_is_scaled():
    def program(loc, scale, size):
        for number in pyro.plate("sites", 6, subsample_size=size):
            pyro.sample(f"z{number}", dist.Normal(loc, scale))

    loss = RenyiPriorELBO(2.0, 3).loss(partial(program, -0.2, 1.5, None), partial(program, 0.7, 0.4, 2))
    assert loss == pytest.approx(6 * QUADRATURE[2.0], rel=1e-5)


def test_a_switch_in_the_arguments_is_examined_again():
    def model(linked):
        two_levels() if linked else two_sites()

    def guide(linked):
        two_sites()

    objective = RenyiPriorELBO(0.5)
    assert objective.loss(model, guide, False) == pytest.approx(0, abs=1e-6)
    with pytest.raises(InputError, match="several particles"):
        objective.loss(model, guide, True)


def test_a_point_estimate_pays_the_prior_over_alpha():
    guide = AutoDelta(prior, init_loc_fn=init_to_value(values={"z": torch.tensor(0.7)}))
    expected = -dist.Normal(-0.2, 1.5).log_prob(torch.tensor(0.7)).item() / 2
    assert RenyiPriorELBO(2.0).loss(prior, guide) == pytest.approx(expected)


@pytest.mark.parametrize("alpha", [0, -1, float("nan"), float("inf")])
def test_alpha_must_be_positive(alpha):
    with pytest.raises(InputError, match="alpha"):
        RenyiPriorELBO(alpha)
