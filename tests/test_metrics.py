import numpy as np
import pytest
import torch
from scipy import integrate, stats

from pyro_ops.metrics import RegressionScores, auroc, classification_scores
from pyro_ops.ridge import ridge


def test_regression_scores_by_hand():
    truth = torch.tensor([[3.0, 4.0], [0.0, 0.0], [1.0, torch.nan]])[..., None]
    mean = torch.tensor([[3.0, 5.0], [0.0, 0.5], [4.0, 9.0]])[..., None]
    scores = RegressionScores()
    for rows in (slice(0, 2), slice(2, 3)):
        scores.add(truth[rows], mean[rows], torch.full_like(mean[rows], 0.5), torch.tensor([2.5]), 1.96, 3.0)
    found, errors = scores.summary(("u",)), [0, 1, 0, 0.5, 3]

    def crps(error):
        cdf = stats.norm(error, 0.5).cdf
        return integrate.quad(lambda x: (cdf(x) - (x > 0)) ** 2, -10, 10, points=[0])[0]

    assert found["nmse"] == pytest.approx((1 / 25 + 9) / 2) and found["zero_norm_functions"] == 1
    assert found["pooled_nmse"] == pytest.approx(10.25 / 26)
    assert found["nll"] == pytest.approx(-stats.norm(0, 0.5).logpdf(errors).mean())
    assert found["crps"] == pytest.approx(np.mean([crps(error) for error in errors]))
    assert [found[name] for name in ("coverage", "uncalibrated_coverage", "band_coverage")] == pytest.approx(
        [0.8, 0.6, 2 / 3]
    )


def test_classification_scores_by_hand():
    probs, labels = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65]]), np.array([0, 1, 1])
    expected = {"accuracy": 2 / 3, "ece": (2 * 0.45 + 0.35) / 3, "nll": -np.log([0.95, 0.05, 0.65]).mean()}
    assert classification_scores(probs, labels) == pytest.approx(
        expected | {"brier": 2 * (0.05**2 + 0.95**2 + 0.35**2) / 3}
    )


def test_auroc_is_the_mann_whitney_statistic():
    familiar, shifted = np.random.default_rng(0).integers(0, 8, (2, 50)) + np.array([[0], [2]])
    assert auroc(familiar, shifted) == pytest.approx(stats.mannwhitneyu(shifted, familiar).statistic / 2500)


def test_ridge_recovers_a_linear_map_and_shrinks_pure_noise():
    features, slopes = torch.randn(60, 20).double(), torch.randn(20, 3).double()
    torch.testing.assert_close(
        ridge(features, features @ slopes + 2)[0], torch.cat([slopes, 2 * slopes[:1] ** 0])
    )
    shrunk, unexplained = ridge(features, torch.randn(60, 30))
    assert shrunk[:-1].abs().max() < 0.1 and unexplained == pytest.approx(1, abs=0.1)


def test_rmse_and_r2_are_about_the_mean_field_and_survive_an_offset():
    truth = 1e6 + torch.arange(5.0) * 100 + torch.randn(40, 5, dtype=torch.float64)
    mean = truth + 0.5 * torch.randn_like(truth)
    scores = RegressionScores()
    for rows in (slice(0, 7), slice(7, None)):
        scores.add(truth[rows, :, None], mean[rows, :, None], torch.ones(()), torch.ones(1), 1, 1)
    squares = (truth - mean).square().mean()
    assert scores.summary(("T",))["rmse"] == pytest.approx(float(squares.sqrt()))
    assert scores.summary(("T",))["r2"] == pytest.approx(float(1 - squares / truth.var(0, False).mean()))
    assert scores.summary(("T",), False)["r2"] == pytest.approx(float(1 - squares / truth.var(False)))


@pytest.mark.parametrize("constant", [0.0, 300.0])
def test_a_known_constant_channel_is_left_out_of_the_means(constant):
    def scored(truth, mean, std):
        scores = RegressionScores()
        scores.add(truth, mean, torch.tensor(std).expand_as(mean), torch.tensor([1.0]), 1.96, 3.0)
        return scores.summary(("u", "p")[: len(std)])

    truth, mean, flat = *torch.randn(2, 5, 7, 1), torch.full((5, 7, 1), constant)
    both = torch.cat([truth, flat], -1)
    alone, beside = scored(truth, mean, [1.0]), scored(both, torch.cat([mean, flat], -1), [1.0, 1e-9])
    for name in ("nll", "nmse", "crps", "coverage"):
        assert beside[name] == pytest.approx(alone[name])
    assert beside["channels"]["p"]["nll"] == scored(flat, flat, [1e-9])["nll"] < -19
    missed = scored(both, torch.cat([mean, flat + 3], -1), [1.0, 1.0])
    assert missed["nll"] == pytest.approx((alone["nll"] - stats.norm.logpdf(3)) / 2)


def test_a_large_point_does_not_hide_a_small_ones_error():
    truth = torch.tensor([[1e6, 1.0, 5.0], [3e6, 3.0, 5.0]])[..., None]
    mean = torch.tensor([[1e6, 3.0, 5.5], [3e6, 1.0, 5.0]])[..., None]
    scores = RegressionScores()
    scores.add(truth, mean, torch.ones_like(mean), torch.tensor([2.0]), 1.96, 3.0)
    found = scores.summary(("u",))
    assert found["r2"] == pytest.approx(1) and found["worst_point_r2"] == pytest.approx(1 - 8 / 2)
