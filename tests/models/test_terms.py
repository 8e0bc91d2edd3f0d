import pyro
import pytest
import torch
from pyro import poutine

import pyro_ops
from pyro_ops.guides.curvature import dense_curvature
from pyro_ops.mcmc.density import Density
from pyro_ops.models.terms import Outputs


class Again(Outputs):
    """The same outputs, observed a second time."""

    name = "again"

    def observe(self, model, particles, data, batch, point_batch):
        mean, noise = self.respond(model, particles.latents, data.batch())
        units = model.scaling.outputs
        law = model.likelihood.distribution(units.restore(mean), units.scale * noise)
        return pyro.sample(self.name, law.to_event(4), obs=data.values[None])


@pytest.fixture
def data():
    generator = torch.Generator().manual_seed(0)
    inputs, coords = torch.randn(24, 3, generator=generator), torch.linspace(0, 1, 5)[:, None]
    return pyro_ops.Data(inputs, coords, inputs[:, :1] * coords.T + inputs[:, 1:2])


def small(data, noise, kind=pyro_ops.DeepONet):
    return kind(data, width=3, depth=2, latent=2, noise=noise)


def test_observing_twice_is_observing_once_with_half_the_variance(data):
    twice, once = small(data, 0.2), small(data, 0.2 / 2**0.5)
    twice.terms += (Again(),)
    weights = torch.randn(1, twice.network.size, generator=torch.Generator().manual_seed(1)) / 2
    found, expected = (dense_curvature(model, {"weights": weights}, data) for model in (twice, once))
    assert (found - expected).norm() < 1e-5 * expected.norm()

    densities = [Density(model, data) for model in (twice, once)]
    assert densities[0].direct
    position = weights[0].clone().requires_grad_()
    found, expected = (torch.autograd.grad(own.potential(position), position)[0] for own in densities)
    assert (found - expected).norm() < 1e-5 * expected.norm()
    found, expected = (own.curvature(weights[0]) for own in densities)
    assert (found - expected).norm() < 1e-3 * expected.norm()

    trace = poutine.trace(poutine.condition(twice, {"weights": weights[0]})).get_trace(data)
    log_joint = -(densities[0].potential(weights[0]) + densities[0].constant)
    assert float(log_joint) == pytest.approx(float(trace.log_prob_sum()), rel=1e-5)


class WithFactor(pyro_ops.DeepONet):
    def forward(self, data, **subsample):
        mean = super().forward(data, **subsample)
        pyro.factor("small", -mean.square().mean())
        return mean


class WithRecord(pyro_ops.DeepONet):
    def forward(self, data, **subsample):
        return pyro.deterministic("recorded", super().forward(data, **subsample))


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
@pytest.mark.parametrize(
    ("kind", "guide", "warned"),
    [(WithFactor, "gauss-newton", True), (WithFactor, "point", False), (WithRecord, "gauss-newton", False)],
)
@pytest.mark.usefixtures("hasty")
def test_fit_names_a_users_site_that_the_curvature_leaves_out(data, kind, guide, warned):
    posterior = pyro_ops.fit(small(data, 0.2, kind), data, guide=guide, steps=5, progress=False)
    claims = [claim for name, claim, _ in posterior.summary["cautions"] if name == "ignored-sites"]
    assert claims == ["the error bars ignore the model's own site small"] * warned
