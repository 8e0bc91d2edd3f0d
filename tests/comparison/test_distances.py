import math

import pytest
import torch
from scipy.stats import norm

import pyro_ops
from pyro_ops.comparison.distances import Predictions, distances


def test_distances_between_gaussians_are_the_known_ones_in_any_units():
    units = torch.tensor([1e-4, 1.0, 300.0], dtype=torch.float64)
    reference, other = units * torch.randn(2, 40_000, 3, dtype=torch.float64)
    shifted, narrow = distances(other + 0.5 * units, reference), distances(other / 2, reference)
    assert (shifted["mean_gap"], shifted["wasserstein"], shifted["spread_ratio"]) == pytest.approx(
        (0.5, 0.5, 1), abs=0.02
    )
    assert (narrow["spread_ratio"], narrow["spread_gap"]) == pytest.approx((0.5, math.log(2)), abs=0.02)
    assert narrow["wasserstein"] == pytest.approx(0.5 * math.sqrt(2 / math.pi), abs=0.02)
    assert narrow["nuts_coverage"] == pytest.approx(2 * norm.cdf(0.98) - 1, abs=0.01)


def test_a_reference_that_never_moved_gives_no_figures():
    assert set(distances(torch.randn(9, 2).double(), torch.ones(9, 2).double()).values()) == {None}


def test_coverage_includes_the_noise_and_skips_what_was_not_observed():
    data = pyro_ops.Data(torch.randn(1, 2), torch.rand(5, 1), [[0.0, 9.5, -9.5, 10.1, math.nan]])
    draws = 3 * torch.randn(20_000, 1, 5, 1, dtype=torch.float64)
    assert Predictions(draws, torch.full_like(draws, 4)).coverage(data) == 0.75  # the interval is ±9.8
