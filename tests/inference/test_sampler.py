import numpy as np
import pytest
import torch
from scipy.interpolate import RBFInterpolator
from scipy.optimize import approx_fprime

from pyro_ops.inference import sampler
from pyro_ops.inference.approximation import Approximation
from pyro_ops.inference.interpolant import Interpolant
from pyro_ops.inference.likelihood import Whitened
from pyro_ops.inference.shape import shape_of


def gaussian(residuals):
    return lambda shares: Whitened(residuals(shares), np.zeros(len(shares)))


def test_the_interpolant_and_its_left_out_errors_are_scipys():
    nodes, points = np.split(np.random.default_rng(0).random((35, 2)), [30])
    values = np.sin(4 * nodes)
    interpolant = Interpolant(nodes, values)
    whole, others = (RBFInterpolator(nodes[n:], values[n:], kernel="cubic", degree=2) for n in (0, 1))
    assert interpolant(points)[0] == pytest.approx(whole(points), abs=1e-5)
    assert interpolant.errors[0] == pytest.approx(values[0] - others(nodes[:1])[0], abs=1e-5)


def test_the_potentials_gradient_is_that_of_the_density():
    nodes, at = np.split(np.random.default_rng(0).normal(size=(61, 3)), [60])
    approximation = Approximation(nodes, Whitened(np.sin(nodes) * [1, 2, 5], nodes[:, 0] / 3), 20)
    potential, gradient = approximation.potential(at)
    assert potential == pytest.approx(-approximation.log_density(at))
    differences = approx_fprime(at[0], lambda one: -approximation.log_density(one[None])[0], 1e-6)
    assert gradient[0] == pytest.approx(differences, abs=1e-3)


def test_two_narrow_modes_get_their_weights_and_widths():
    # The residual is twice as steep at 0.8 as at 0.2, so the first mode is twice as wide and as likely.
    def residuals(shares):
        x, y = shares.T
        return np.column_stack([(x - 0.2) * (x - 0.8) * (x + 0.4) / 0.0036, (y - x) / 0.02])

    state = torch.get_rng_state()
    chains = sampler.sample(gaussian(residuals), 2, None, np.random.default_rng(0))
    draws = chains.shares.reshape(-1, 2)
    first, second = shape_of(draws).modes
    assert chains.max_rhat <= 1.02 and chains.min_ess >= 400
    assert len(first) / len(draws) == pytest.approx(2 / 3, abs=0.05)
    assert [draws[first, 0].std(), draws[second, 0].std()] == pytest.approx([0.01, 0.005], rel=0.15)
    assert np.diff(draws).std() == pytest.approx(0.02, rel=0.1)
    assert torch.equal(state, torch.get_rng_state())


def test_resampling_corrects_an_approximation_that_is_wrong(monkeypatch):
    def displaced(nodes, exact, latest):
        return Approximation(nodes, exact._replace(residuals=0.7 * exact.residuals + 0.5), latest)

    monkeypatch.setattr(sampler, "Approximation", displaced)
    monkeypatch.setattr(sampler, "_MAX_ROUNDS", 1)
    shares = sampler.sample(gaussian(lambda x: (x - 0.4) / 0.05), 1, 64, np.random.default_rng(0)).shares
    assert [shares.mean(), shares.std()] == pytest.approx([0.4, 0.05], abs=0.008)


def test_what_an_interval_would_hide_is_named():
    generator = np.random.default_rng(0)
    normal = generator.normal(size=(3, 1000))
    ridge = 0.5 + 0.05 * normal[0]
    shape = shape_of(
        np.column_stack([generator.random(1000), ridge, ridge + 0.005 * normal[1], 1 - 0.02 * abs(normal[2])])
    )
    assert len(shape.modes) == 1 and shape.undetermined == [0] and shape.at_bound == {3: 1}
    assert [pair[:2] for pair in shape.correlated] == [(1, 2)]
