import numpy as np
import pytest
import torch

from pyro_ops import FNO, Data, SDENet
from pyro_ops.posterior.novelty import Novelty, rare_value
from pyro_ops.problems.spectral import random_field


def test_inputs_that_leave_the_components_are_novel_however_ordinary_they_are_along_them():
    generator = torch.Generator().manual_seed(0)

    def images(count, border):
        pixels = border * torch.randn(count, 24, 24, generator=generator)
        pixels[:, 4:20, 4:20] = torch.randn(count, 16, 16, generator=generator)
        return Data(pixels, outputs=torch.arange(count) % 2)

    train = images(1200, 0.1)
    model = SDENet(train, width=2, depth=2)
    novelty = Novelty.of(model, train)
    familiar, strange = (novelty(model, images(200, border)) for border in (0.1, 0.25))
    assert familiar.max() < 1 < strange.min()
    novelty.rest_threshold = None
    assert novelty(model, images(200, 0.25)).max() < 1


def test_gaussian_inputs_seldom_leave_the_range_of_others_like_them():
    torch.manual_seed(0)
    shares = []
    for _ in range(20):
        train = Data(torch.randn(300, 2), outputs=torch.randn(300))
        model = SDENet(train, width=2, depth=2)
        excursions = Novelty.of(model, train).excursions(model, Data(torch.randn(1000, 2)))
        shares.append(float((excursions > 1).any(1).float().mean()))
    assert sum(share > 0.01 for share in shares) <= 2  # the share at which `predict` warns


def coefficients(seed, count, power=2.5):
    return np.exp(random_field(np.random.default_rng(seed), count, 12, 2, tau=6, power=power))


def test_an_fno_sees_roughness_in_the_logarithm_that_it_reads():
    train = Data(coefficients(0, 200), outputs=coefficients(1, 200))
    model = FNO(train, width=2, depth=1)
    novelty = Novelty.of(model, train)
    familiar, rough = (novelty(model, Data(coefficients(2, 300, power))) for power in (2.5, 1.75))
    assert (familiar > 1).float().mean() < 0.02 and (rough > 1).float().mean() > 0.9


def test_a_function_beyond_the_largest_training_one_is_novel():
    fields = random_field(np.random.default_rng(0), 600, 80, 1, tau=7, power=2.5)
    train, new = Data(fields[:300], outputs=fields[:300]), fields[300:]
    model = FNO(train, width=2, depth=1)
    novelty, larger = Novelty.of(model, train), 1.4 * abs(fields).max() * new / abs(new).max(1, keepdims=True)
    assert (novelty(model, Data(new)) > 1).float().mean() < 0.02 and novelty(model, Data(larger)).min() > 1


def test_near_copies_do_not_make_every_new_function_novel():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(30, 80)).repeat(8, 0) + 0.01 * generator.normal(size=(240, 80))
    train = Data(inputs, outputs=inputs[:, 0])
    model = SDENet(train, width=2, depth=2)
    assert (Novelty.of(model, train)(model, Data(generator.normal(size=(200, 80)))) > 1).float().mean() < 0.03


def test_one_distance_in_a_thousand_exceeds_the_rare_value():
    samples = torch.as_tensor(np.random.default_rng(0).rayleigh(size=(2000, 200)))
    chances = torch.stack([(-rare_value(sample).square() / 2).exp() for sample in samples])
    assert float(chances.mean()) == pytest.approx(1e-3, rel=0.1)
