import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from pyro_ops import Data
from pyro_ops.imputation import SensorModel
from pyro_ops.imputation.factors import Factors


def with_gaps(inputs, share, seed=0):
    return np.where(np.random.default_rng(seed).random(inputs.shape) < share, np.nan, inputs)


def drawn(model, inputs, draws):
    data = model.filled(Data(inputs, missing_sensors=True))
    blocks = [fields[0] for _, fields in model.completions(data, draws, 0, shared=True)]
    return data.fields[0].numpy(), torch.cat(blocks).unflatten(0, (-1, draws)).numpy()


def test_conditioning_matches_the_dense_gaussian():
    generator = np.random.default_rng(0)
    mean, loadings, noise = generator.normal(size=6), generator.normal(size=(6, 2)), generator.random(6) + 0.1
    factors, covariance = Factors(*map(torch.tensor, (mean, loadings, noise))), loadings @ loadings.T
    covariance += np.diag(noise)
    row = np.array([0.3, np.nan, -1.0, np.nan, np.nan, 2.0])
    read, rows = ~np.isnan(row), torch.tensor(row[None])
    gain = np.linalg.solve(covariance[read][:, read], covariance[read][:, ~read]).T

    np.testing.assert_allclose(factors.expected(rows)[0, ~read], mean[~read] + gain @ (row - mean)[read])
    density = multivariate_normal(mean[read], covariance[read][:, read]).logpdf(row[read])
    assert factors.negative_log_likelihood(rows) == pytest.approx(-density - 1.5 * np.log(2 * np.pi))
    completed = factors.completed(rows.expand(20_000, -1), torch.Generator().manual_seed(0)).numpy()
    wanted = covariance[~read][:, ~read] - gain @ covariance[read][:, ~read]
    np.testing.assert_allclose(np.cov(completed[:, ~read].T), wanted, atol=0.04 * wanted.max())
    assert (completed[:, read] == row[read]).all()


def brownian(generator):
    return generator.normal(size=(500, 40)).cumsum(1)


def unordered(generator):
    return generator.normal(size=(500, 3)) @ generator.normal(size=(3, 30)) + generator.normal(
        0, 0.05, (500, 30)
    )


def unlike_parameters(generator):
    return (generator.normal(size=(500, 1)) + generator.normal(0, 0.3, (500, 6))) * 10.0 ** np.arange(-3, 3)


@pytest.mark.parametrize("make", [brownian, unordered, unlike_parameters])
@pytest.mark.parametrize("training_share", [0, 0.5])
def test_the_spread_of_a_missing_reading_is_its_error(make, training_share):
    inputs = make(np.random.default_rng(0))
    train, truth = inputs[:400], inputs[400:]
    model = SensorModel().measure(Data(with_gaps(train, training_share), missing_sensors=True))
    asked = with_gaps(truth, 0.5, 1)
    (filled, draws), missing = drawn(model, asked, 64), np.isnan(asked)
    assert 0.91 < (np.abs(filled - truth) < 1.96 * draws.std(1))[missing].mean() < 0.985
    assert np.median((np.abs(filled - truth) / train.std(0))[missing]) < 0.3


def test_positive_and_two_valued_inputs_stay_within_their_bounds():
    walks = brownian(np.random.default_rng(0)) / 4
    for inputs, low, high in ((np.exp(walks), 0, np.inf), (np.where(walks > 0, 12.0, 3.0), 3, 12)):
        model = SensorModel().measure(Data(inputs[:400], missing_sensors=True))
        draws = drawn(model, with_gaps(inputs[400:], 0.8), 16)[1]
        assert low <= np.quantile(draws, 0.001) < draws.max() <= high
