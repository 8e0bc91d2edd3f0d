import numpy as np
import pytest
import torch
from scipy.special import expit

import pyro_ops
from pyro_ops import Data, SDENet
from pyro_ops.fitting.classifier import best_temperature
from pyro_ops.guides import GaussNewton
from pyro_ops.predictors import each_draw

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def test_the_temperature_undoes_a_known_overconfidence():
    logits = 2 * torch.randn(5000, 4)
    labels = torch.distributions.Categorical(logits=logits).sample()
    assert best_temperature(2.5 * logits[None], labels) == pytest.approx(2.5, rel=0.06)


def test_a_few_labels_that_are_all_right_leave_the_temperature_near_one():
    assert 0.6 < best_temperature(4 * torch.eye(2).repeat(3, 1)[None], torch.arange(6) % 2) < 1


def overlapping(count):
    x = torch.randn(count, 2, generator=torch.Generator().manual_seed(count))
    return Data(x, outputs=(torch.rand(count) < (3 * x[:, 0]).sigmoid()).long())


@pytest.fixture(scope="module")
def posterior():
    torch.manual_seed(0)
    data = overlapping(600)
    return pyro_ops.fit(SDENet(data, width=4, depth=2), data, steps=100, progress=False)


def test_probabilities_are_the_true_ones_and_the_weights_are_doubted_far_from_the_data(posterior):
    x = overlapping(200).inputs
    near, far = posterior.predict(x), posterior.predict(x * torch.tensor([1.0, 20.0]))
    assert np.abs(near.probs[:, 1] - expit(3 * x[:, 0].numpy())).mean() < 0.06
    assert far.mutual_information.mean() > 5 * near.mutual_information.mean() > 0
    assert posterior.summary["guide"] == "gauss-newton" and posterior.summary["alpha"] == 1


def test_few_draws_give_the_mean_probability_under_their_gaussian(posterior):
    data = Data(10 * overlapping(20).inputs)
    logits = each_draw(posterior.predictor(16), posterior.model.conform(data)).double().numpy()
    margins = logits[..., 1] - logits[..., 0]
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    exact = weights @ expit(margins.mean(0) + nodes[:, None] * margins.std(0)) / weights.sum()
    np.testing.assert_allclose(posterior.predict(data, draws=16).probs[:, 1], exact, atol=0.03)


@pytest.mark.usefixtures("hasty")
def test_a_given_alpha_is_kept_and_a_smaller_one_doubts_more():
    data = overlapping(100)
    model, options = SDENet(data, width=4, depth=2), {"steps": 30, "progress": False, "calibrate": False}
    fits = [pyro_ops.fit(model, data, alpha=alpha, **options) for alpha in (0.1, 2)]
    assert [(own.summary["alpha"], own.summary["temperature"]) for own in fits] == [(0.1, 1), (2, 1)]
    wide, narrow = (own.evaluate(data)["mutual_information"] for own in fits)
    assert wide > 1.5 * narrow


@pytest.mark.usefixtures("hasty")
def test_a_prior_so_wide_that_the_draws_disagree_at_random_is_narrowed(monkeypatch):
    monkeypatch.setattr(
        GaussNewton, "empirical_bayes_prior", lambda guide, _: torch.full_like(guide.loc, 30.0)
    )
    generator, labels = np.random.default_rng(0), np.arange(500) % 5
    data = Data(generator.normal(size=(5, 20))[labels] + generator.normal(size=(500, 20)), outputs=labels)
    posterior = pyro_ops.fit(SDENet(data, width=8, depth=2), data[:300], steps=40, progress=False)
    assert posterior.guide.prior.max() < 30 and posterior.evaluate(data[300:])["nll"] < 0.4


def test_confident_mistakes_among_a_few_held_out_labels_do_not_select_the_untrained_network():
    x = torch.linspace(-1, 1, 40)[:, None]
    data, mislabelled = Data(x, outputs=(x[:, 0] > 0).long()), Data(x[[0, -1]], outputs=torch.tensor([1, 0]))
    options = {"guide": "point", "steps": 50, "validation": mislabelled, "progress": False}
    assert pyro_ops.fit(SDENet(data, width=4, depth=2), data, **options).evaluate(data)["nll"] < 0.3


def test_labels_that_the_inputs_do_not_determine_are_warned_of(posterior):
    data = Data(torch.randn(300, 2), outputs=(torch.rand(300) < 0.3).long())
    blind = pyro_ops.fit(SDENet(data, width=2, depth=2), data, guide="point", steps=20, progress=False)
    assert [caution[0] for caution in blind.summary["cautions"]] == ["no-better-than-mean"]
    assert not posterior.summary["cautions"]
