import numpy as np
import pytest
import torch
from torch import nn

import pyro_ops
from pyro_ops import DeepONet, SDEDeepONet
from pyro_ops.guides import gauss_newton, mean_field
from pyro_ops.predictors import Factored, Linearised, Predictor, moments_of, projections


def linearised(model, data, init_scale=1e-2, **options):
    model, guide = gauss_newton(model, mean_field(model, init_scale), data, **options)
    return model, guide, model.conform(data)


CASES = {
    "channels": ({"channels": 2}, lambda d: DeepONet(d, width=4, depth=3)),
    "own points": ({"own_points": True, "channels": 2}, lambda d: DeepONet(d, width=4, depth=2)),
    "paper": ({}, lambda d: DeepONet(d, width=4, preset="paper")),
    "pod": ({"points": 32}, lambda d: DeepONet(d, width=4, depth=2, branch="conv")),
    "one layer": ({}, lambda d: DeepONet(d, width=4, depth=1)),
    "modules": (
        {},
        lambda d: DeepONet(d, branch=nn.Linear(20, 3), trunk=nn.Linear(1, 3).requires_grad_(False)),
    ),
    "paths": ({}, lambda d: SDEDeepONet(d, width=4, depth=2, noise="learned")),
}


@pytest.mark.parametrize("case", CASES)
def test_the_variance_is_that_of_the_whole_networks_tangents_part_by_part(small_operator, case):
    shape, build = CASES[case]
    data = small_operator(20, **shape)
    model, guide, data = linearised(build(data), data)
    predictor = guide.predictor(model, 130)
    assert type(predictor) is Factored
    part_of = {site: torch.full(own.shape, float("trunk" in site)) for site, own in model.layout().items()}
    part_of["weights"] = torch.arange(3.0).repeat_interleave(torch.tensor(model.network.sizes))
    parts, batch = (
        model.joined({site: own[None] for site, own in part_of.items()}),
        model.encode(data.batch()),
    )
    expected = [model.expansion(model.anchor, predictor.deviations * (parts == n), batch) for n in range(3)]
    found = moments_of(predictor, data)
    torch.testing.assert_close(found.mean, expected[0][0])
    variance = sum(changes.square().mean(0) for _, changes in expected)
    torch.testing.assert_close(found.epistemic_variance, variance, rtol=1e-3, atol=0)


def test_correlated_layers_and_a_changed_forward_pass_are_not_factored(small_operator):
    class Squashed(DeepONet):
        def apply_network(self, weights, batch, latents):
            return super().apply_network(weights, batch, latents).tanh()

    data = small_operator(10)
    for build, dense in ((DeepONet, True), (Squashed, False)):
        model, guide, _ = linearised(build(data, width=3, depth=2), data, dense=dense)
        assert type(guide.predictor(model, 4)) is Linearised


def test_quadratic_forms_survive_changes_that_are_huge_where_the_vectors_are_tiny():
    rotation, sizes = torch.linalg.qr(torch.randn(16, 16)).Q, torch.logspace(0, -4, 16)
    vectors, changes = (torch.randn(300, 16) * sizes) @ rotation, (torch.randn(64, 9, 16) / sizes) @ rotation
    vectors[0], vectors[1] = 1e6 * torch.randn(16), 0
    exact = (changes.double() @ vectors.double().T).square().sum(0).float()
    for method in (projections._as_quadratic_forms, projections._directly):
        torch.testing.assert_close(method(changes, vectors), exact, rtol=5e-3, atol=0)


@pytest.mark.parametrize(("init_scale", "few"), [(1e-3, True), (0.3, False)])
def test_a_noise_field_is_averaged_over_as_many_draws_as_it_needs(small_operator, init_scale, few):
    data = small_operator(20)
    model, guide, data = linearised(DeepONet(data, width=4, depth=2, noise="field"), data, init_scale)
    predictor = guide.predictor(model, 64)
    every = Predictor(model, predictor.latents).noise_variance(data.batch(), 8)
    torch.testing.assert_close(predictor.noise_variance(data.batch(), 8), every, rtol=0.01, atol=0)
    assert (predictor._noise_draws.draws < 8) == few


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_a_function_has_the_same_error_bars_alone_as_among_many(small_operator):
    data = small_operator(300, points=400)
    model, guide, _ = linearised(DeepONet(data[:20], width=8, depth=2, trunk="mlp"), data[:20])
    posterior = pyro_ops.Posterior.from_guide(model, guide, data[:20])
    np.testing.assert_allclose(posterior.predict(data).std[:1], posterior.predict(data[:1]).std, rtol=1e-4)
