import math

import pytest
import torch

from pyro_ops import InputError
from pyro_ops.networks.dynamics import DenseDynamics
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import size_of
from pyro_ops.paths.cuts import CUTS, Cut
from pyro_ops.paths.drift import sliced
from pyro_ops.paths.weight_path import WeightPath


def path_of(cut, ratio=None, depth=10, part=None, scale=0.5):
    return WeightPath("path", part or DenseDynamics(2), Cut.of(cut, ratio), depth, scale, stretches=3, rank=2)


def drawn(path, draws):
    """(steps, draws, weights)"""
    with torch.no_grad():
        return torch.stack([state.expand(draws, -1) for state in path(path.prior().sample((draws,)))])


def test_the_prior_converges_to_ornstein_uhlenbeck_at_first_order():
    errors = []
    for depth in (8, 16, 32, 64):
        path = path_of("full", depth=depth, part=MLP([1, 1]))
        path.start.data.fill_(2.0)
        # The path is linear, so a unit kick at each step in turn gives the exact variance.
        kicks = torch.eye(depth)[:, :, None].expand(-1, -1, 2)
        mean = path(torch.zeros(1, depth, 2))[-1][0, 0]
        variance = (path(kicks)[-1][:, 0] - mean).square().sum()
        errors.append([mean.item() - 2 / math.e, variance.item() - 0.5**2 * (1 - math.e**-2) / 2])
    errors = torch.tensor(errors)
    assert errors[-1].abs().max() < 0.006
    torch.testing.assert_close(errors[:-1] / errors[1:], torch.full((3, 2), 2.0), rtol=0.06, atol=0)


def test_sampled_paths_have_the_moments_of_ornstein_uhlenbeck():
    path = path_of("full", depth=50, part=MLP([1, 1]))
    states = drawn(path, 4000)[..., 0]
    halfway = 0.5**2 * (1 - math.e**-1) / 2
    covariance = torch.cov(states[[24, 49]])
    assert covariance[0, 0] == pytest.approx(halfway, rel=0.08)
    assert covariance[0, 1] == pytest.approx(halfway * math.e**-0.5, rel=0.1)


@pytest.mark.parametrize(
    ("cut", "ratio", "steps", "weights"),
    [
        ("full", None, range(10), 14),
        ("ode-first", None, [9], 14),
        ("ode-first", 0.3, [7, 8, 9], 14),
        ("sde-first", 0.3, range(10), 14),
        ("fixed-w2", 0.3, [0, 1, 2], 14),
        ("horizontal", None, range(10), 7),
        ("horizontal", 0.2, range(10), 3),
        ((0.4, 0.6), None, range(4, 10), 14),
    ],
)
def test_exactly_the_right_weights_differ_between_draws(cut, ratio, steps, weights):
    path = path_of(cut, ratio)
    for parameter in path.parameters():  # so that the drifts do mix whatever they can see
        parameter.data.normal_(0, 0.3)
    expected = torch.zeros(10, 14, dtype=torch.bool)
    expected[list(steps), :weights] = True
    first, second = drawn(path, 2).unbind(1)
    assert torch.equal(first != second, expected)


def test_noise_enters_only_inside_the_window():
    first, second = drawn(path_of("sde-first", 0.3), 2).unbind(1)
    gap = first - second
    torch.testing.assert_close(gap[3:], 0.9 * gap[2:-1])


def test_fixed_w2_jumps_to_its_learned_vector():
    path = path_of("fixed-w2", 0.3)
    torch.testing.assert_close(drawn(path, 1)[3, 0], 0.9 * path.restart.data)


@pytest.mark.parametrize("depth", [1, 3, 7, 30, 50])
@pytest.mark.parametrize("ratio", [0.01, 0.1, 1 / 3, 0.77, 1.0])
@pytest.mark.parametrize("cut", ["ode-first", "sde-first", "fixed-w2"])
def test_any_ratio_is_on_the_grid_exactly(cut, ratio, depth):
    before, window, after = Cut.of(cut, ratio).steps(depth)
    assert sum(step.length for step in window) == pytest.approx(ratio, abs=1e-12)
    assert not (after if cut == "ode-first" else before)
    time = 0.0
    for step in before + window + after:
        assert step.time == pytest.approx(time, abs=1e-12)
        time += step.length
    assert time == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("cut", CUTS)
def test_every_cut_is_one_chain_when_the_noise_is_off(cut):
    path = path_of(cut, None if cut == "full" else 1.0 if cut == "fixed-w2" else 0.4)
    end = path(path.initial_value()[None])[-1]
    torch.testing.assert_close(end[0], 0.9**10 * path.start)


@pytest.mark.parametrize(
    ("cut", "ratio", "message"),
    [
        ("vertical", None, "cut must be one of"),
        ("ode-first", 0, "ratio must be"),
        ("sde-first", 1.5, "ratio must be"),
        ("fixed-w2", math.nan, "ratio must be"),
        ("full", 0.5, "has no ratio"),
        ((0.6, 0.4), None, "a window is"),
        ((0.1, 0.2, 0.3), None, "a window is"),
        ((0.1, 0.2), 0.5, "leave out ratio"),
        ("horizontal", 0.001, "is none of them"),
    ],
)
def test_bad_cuts_are_refused(cut, ratio, message):
    with pytest.raises(InputError, match=message):
        path_of(cut, ratio)


def test_a_slice_keeps_whole_rows_together():
    layers = [(3, 4), (2, 5)]
    assert sliced(layers, 2, 19) == [(1, 2), (2, 4), (1, 5), (1, 2)]
    assert all(size_of(sliced(layers, a, b)) == b - a for b in range(23) for a in range(b))
