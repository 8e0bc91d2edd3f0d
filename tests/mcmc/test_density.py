import pytest
import torch
from pyro import poutine

import pyro_ops
from pyro_ops.guides.curvature import dense_curvature
from pyro_ops.mcmc.chain import Chain, advance
from pyro_ops.mcmc.density import Density
from pyro_ops.mcmc.leapfrog import compiled_leapfrog, plain_leapfrog


def classifier(data):
    labelled = pyro_ops.Data(data.inputs, outputs=torch.arange(6) % 3)
    return pyro_ops.SDENet(labelled, width=2, depth=2, cut="full"), labelled


def channels(_):
    data = pyro_ops.Data(torch.randn(4, 3), torch.rand(4, 5, 2), torch.randn(4, 5, 2) * torch.tensor([1, 50]))
    return pyro_ops.DeepONet(data, width=2, depth=2, latent=2, noise="field"), data


CASES = {
    "fixed noise": lambda data: (pyro_ops.DeepONet(data, width=2, depth=2, noise=0.7, prior_scale=3), data),
    "learned noise": lambda data: (pyro_ops.DeepONet(data, width=2, depth=2), data),
    "channels, own points and a noise field": channels,
    "pod": lambda data: (pyro_ops.DeepONet(data[2:], depth=1, trunk="pod", noise=1.0), data),
    "sde classifier": classifier,
}


@pytest.mark.parametrize("case", CASES)
def test_the_potential_is_the_models_own_log_joint(case, data):
    model, data = CASES[case](data)
    density = Density(model, model.conform(data))
    for position in 0.3 * torch.randn(2, len(density.loc)):
        values = {name: value[0] for name, value in density.latents(position[None]).items()}
        log_joint = poutine.trace(poutine.condition(model, values)).get_trace(data).log_prob_sum()
        assert -density.potential(position).item() - density.constant == pytest.approx(
            log_joint.item(), rel=1e-5
        )
        torch.testing.assert_close(density.position(values), position)


def test_the_curvature_is_the_gauss_newton_matrix_plus_the_prior(model, data):
    density = Density(model, data)
    position = torch.randn(len(density.loc))
    exact = 0.3**2 * dense_curvature(model, density.latents(position[None]), data)
    torch.testing.assert_close(
        density.curvature(position), exact + torch.eye(len(position)), atol=1e-2, rtol=1e-3
    )


def is_plain(leapfrog):
    return getattr(leapfrog, "__qualname__", "").startswith("plain_leapfrog")


@pytest.mark.parametrize("case", ["learned noise", "pod", "sde classifier"])
def test_the_compiled_step_is_the_plain_one_and_is_reversible(case, data):
    model, data = CASES[case](data)
    density = Density(model.requires_grad_(False), model.conform(data))
    compiled, size = compiled_leapfrog(density), len(density.loc)
    assert not is_plain(compiled)
    position, momentum, root = 0.3 * torch.randn(size), torch.randn(size), 0.02 * torch.randn(size, size)
    start = compiled(position, momentum, torch.zeros(size), torch.tensor(0.0), root)[:3]
    there = compiled(*start, torch.tensor(0.2), root)
    torch.testing.assert_close(
        there, plain_leapfrog(density)(*start, torch.tensor(0.2), root), atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(
        compiled(*there[:3], torch.tensor(-0.2), root)[:3], start, atol=1e-3, rtol=1e-3
    )


def test_a_network_that_branches_on_its_weights_is_not_compiled(data):
    class Branching(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * (2 if self.weight.sum() > 5 else 1)

    model = pyro_ops.DeepONet(data, branch=Branching(3, 2), width=2, depth=2, noise=1.0)
    with pytest.warns(UserWarning, match="branches in Python"):
        assert is_plain(compiled_leapfrog(Density(model, data)))


def test_a_chain_runs_where_tracing_fails(model, data, monkeypatch):
    monkeypatch.delattr(torch.jit, "trace")
    density = Density(model, data)
    with pytest.warns(UserWarning, match="cannot be compiled"):
        stretch = advance(density, Chain.started(density, 0), 2, 0, None, False)
    assert stretch.statistics["acceptance_rate"].min() > 0.5
