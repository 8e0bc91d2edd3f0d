"""The state-space numerics, against torch's derivatives and dense linear algebra."""

from itertools import islice

import numpy as np
import pytest
import torch
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from pyro_ops.statespace.committee import Committee, spliced_inputs
from pyro_ops.statespace.growth import grown, standardised
from pyro_ops.statespace.held_out import HeldOut, blocks_of_time
from pyro_ops.statespace.marquardt import Estimate, Quadratic, descend
from pyro_ops.statespace.noise import Noise, Weighting
from pyro_ops.statespace.recurrence import Recurrence, unit_sensitivity, weight_count
from pyro_ops.statespace.search import Search, _drifting
from pyro_ops.statespace.starts import StatePrior, warmed_up
from pyro_ops.statespace.subspace import Subspace
from pyro_ops.statespace.windows import Windows

RANDOM = np.random.default_rng(0)
NETWORK = Recurrence(0.4 * RANDOM.normal(size=weight_count(2, 3, 2, 2)), np.array([0.3, 0.1]), 3, 2, 2)
INPUTS, START = RANDOM.normal(size=(9, 3, 2)), RANDOM.normal(size=(3, 2))
SIZE = len(NETWORK.weights)


def plain_run(weights, state):
    inner, outer, outputs = weights[:15].view(3, 5), weights[15:].view(4, 8), []
    for load in torch.tensor(INPUTS):
        read = torch.cat([state, load, torch.ones(3, 1)], 1)
        both = torch.cat([read, torch.tanh(read @ inner.T)], 1) @ outer.T
        state = state + torch.tensor(NETWORK.rates) * both[:, :2]
        outputs.append(both[:, 2:])
    return torch.stack(outputs)


@pytest.fixture(scope="module")
def exact():
    point = torch.tensor(NETWORK.weights), torch.tensor(START)
    return plain_run(*point).numpy(), *(
        own.numpy() for own in torch.autograd.functional.jacobian(plain_run, point)
    )


def estimate():
    outputs = NETWORK.run(INPUTS, START).outputs + 0.1 * np.random.default_rng(1).normal(size=(9, 3, 2))
    outputs[2:5, 1, 0] = np.nan
    return Estimate(
        NETWORK, 0 * NETWORK.weights, np.linspace(0.5, 2, 10), Windows.whole(INPUTS, outputs), START, False
    )


def test_the_run_and_its_derivatives_are_torchs(exact, monkeypatch):
    monkeypatch.setattr("pyro_ops.statespace.recurrence._CACHED_NUMBERS", 1)
    monkeypatch.setattr("pyro_ops.statespace.recurrence.ROWS_IN_LEAP", 8)  # two leaps and a remainder
    outputs, by_weights, by_start = exact
    run, own_start = NETWORK.run(INPUTS, START), np.einsum("tbobi->tboi", by_start)
    jacobian = np.concatenate([own for _, own in run.jacobians(unit_sensitivity(NETWORK, 3))])
    np.testing.assert_allclose(run.outputs, outputs, atol=1e-12)
    np.testing.assert_allclose(jacobian, np.concatenate([by_weights, own_start], -1), atol=1e-12)
    np.testing.assert_allclose(run.start_jacobian(), own_start, atol=1e-12)
    for pulled, whole in zip(run.pull_back(INPUTS), (by_weights, by_start), strict=True):
        np.testing.assert_allclose(pulled, np.tensordot(INPUTS, whole, 3), atol=1e-12)


@pytest.mark.parametrize("kept", [0.0, 0.8])
def test_the_covariance_is_the_weights_block_of_the_joint_one(exact, kept, monkeypatch):
    monkeypatch.setattr("pyro_ops.statespace.recurrence._CACHED_NUMBERS", 1)
    monkeypatch.setattr("pyro_ops.statespace.recurrence.ROWS_IN_LEAP", 8)
    monkeypatch.setattr(Noise, "kept", np.full(2, kept))
    at, rows = estimate(), np.concatenate([exact[1], exact[2].reshape(9, 3, 2, 6)], -1)
    precision = np.diag(np.pad(at.scales**-2, (0, 6)))
    for record, output in np.ndindex(3, 2):
        for times in (
            (slice(2), slice(5, 9)) if (record, output) == (1, 0) else (slice(9),)
        ):  # either side of the gap
            own = rows[times, record, output] / at.weighting.size[output]
            precision += own.T @ np.linalg.solve(toeplitz(kept ** np.arange(len(own))), own)
    precision[SIZE:, SIZE:] += np.kron(np.eye(3), at.state_prior.precision)
    root = Quadratic(at).covariance_root(at.scales)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(precision)[:SIZE, :SIZE], atol=1e-7)


def test_the_sketched_curvature_is_near_the_exact_one():
    random = np.random.default_rng(2)
    network, inputs = linear([[0.9, 0.2], [-0.2, 0.9]]), random.normal(size=(512, 32, 1))
    windows = Windows.whole(inputs, random.normal(size=inputs.shape))
    at = Estimate(network, network.weights, np.ones(8), windows, random.normal(size=(32, 2)), False)
    exact, sketched = (Quadratic(at, own).of_weights for own in (False, True))
    assert 1e-3 < np.linalg.norm(sketched - exact) / np.linalg.norm(exact) < 0.2


def test_errors_are_weighted_as_an_autoregression():
    errors = np.array([0.3, 0.5, 0.4, 0.8, 0.7])[:, None, None]
    weighting = Weighting.of(errors, np.array([0.9]), 0.0)
    precision = np.linalg.inv(weighting.level**2 * weighting.span * toeplitz(0.9 ** np.arange(5)))
    np.testing.assert_allclose(weighting.gradient(errors).ravel(), precision @ errors.ravel())
    rows = weighting.within_leaps(np.eye(5)[:, None, :, None], 5)[:, 0, :, 0]
    np.testing.assert_allclose(rows @ rows.T, precision, atol=1e-9)


def linear(matrix):
    """The input drives the second state, and the first is the output."""
    weights = np.block([[np.array(matrix) - np.eye(2), np.eye(2)[::-1] * [1, 0]], [np.eye(1, 4)]])
    return Recurrence(weights.ravel(), np.ones(2), 0, 1, 1)


@pytest.mark.parametrize(
    ("matrix", "drifts"),
    [
        ([[1, 0.01], [0, 0.9]], True),
        ([[0.98, 0.1], [0, 0.9]], False),
        ([[0.98, 0.198], [-0.198, 0.98]], False),
    ],
    ids=["a carriage", "a lag", "a lightly damped resonance"],
)
def test_only_an_integrator_drifts_and_its_basis_is_free(matrix, drifts):
    network, inputs = linear(matrix), np.random.default_rng(0).normal(size=(300, 3, 1))
    at = Estimate(network, network.weights, np.ones(8), Windows.whole(inputs, inputs), START, False)
    assert _drifting(at).item() == drifts
    np.testing.assert_allclose(standardised(at).run.outputs, at.run.outputs, atol=1e-9)
    np.testing.assert_allclose(standardised(at).state_prior.precision, np.eye(2), atol=0.01)


def test_what_is_held_out_of_a_periodic_record_has_no_copy_in_training():
    random = np.random.default_rng(0)
    inputs = np.tile(random.normal(size=333), 3)[:, None, None] + 0.05 * random.normal(size=(999, 1, 1))
    held = blocks_of_time(Windows.whole(inputs, inputs), 0.2).reshape(3, 333)
    assert (held == held[0]).all() and np.mean(held >= 0) == pytest.approx(0.2, abs=0.01)


def test_growing_leaves_the_function_as_it_was():
    larger = grown(estimate(), 2, 3, 1.0, np.random.default_rng(0))
    assert (larger.network.order, larger.network.width) == (4, 6)
    np.testing.assert_allclose(larger.run.outputs, estimate().run.outputs, atol=1e-12)


def test_splicing_keeps_each_records_samples_whole_and_its_padding_last():
    inputs, outputs = np.arange(1200.0).reshape(300, 2, 2), np.random.default_rng(0).normal(size=(300, 2, 1))
    outputs[200:, 1] = np.nan
    spliced = spliced_inputs(Windows.whole(inputs, outputs), np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(spliced, 0), inputs)
    np.testing.assert_array_equal(spliced[200:, 1], inputs[200:, 1])
    assert (np.diff(spliced) == 1).all() and 0.9 < np.mean(np.diff(spliced, axis=0) == 4) < 1


def test_a_committee_outvotes_an_unstable_member():
    random = np.random.default_rng(0)
    load, new = random.normal(size=(2, 200, 1, 1))

    def truth(inputs):
        return lfilter([0, 0, 0.1], [1, -1.3, 0.4], inputs, 0)

    windows = Windows.whole(load, truth(load) + 0.01 * random.normal(size=load.shape))
    networks = [linear([[pole, 0.1], [0, 0.5]]) for pole in (1.2, 0.79, 0.8, 0.8, 0.81)]
    members = [Estimate(own, own.weights, np.ones(8), windows, np.zeros((1, 2)), True) for own in networks]
    student = Committee(Search(windows, None, True, None, None, random, lambda _: True), members)._student()
    np.testing.assert_allclose(student.network.run(new, student.states).outputs, truth(new), atol=0.005)
    assert student.windows is windows


def test_spare_states_do_not_make_a_descent_worse():
    load = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(2048, 1, 1)), 0)
    outputs = lfilter([0, 0.3], [1, -1.5, 0.7], np.maximum(lfilter([0.5], [1, -0.6], load, 0), -0.5), 0)
    whole = Windows.whole(load / load.std(), (outputs - outputs.mean()) / outputs.std())
    network, windows = Subspace(whole).network(6), whole.cut(64)
    first = Estimate(network, network.weights, np.ones(16), windows, np.zeros((32, 6)), False, 0.0, False)
    levels = [own.noise.level.item() for own in islice(descend(Search._started(first), False), 12)]
    assert np.diff(levels).max() < 0.01 * levels[0]


@pytest.mark.parametrize("drifts", [True, False])
def test_a_change_in_an_integrators_bias_shows_as_the_gap_between_the_halves(drifts):
    random = np.random.default_rng(0)
    load, bias = random.normal(size=(400, 1, 1)), np.repeat([0.002, 0.001], 200)[:, None, None]
    position = lfilter([0, 1], [1, -1], 0.05 * load + bias, 0) + 1e-4 * random.normal(size=load.shape)
    network, windows = (
        Recurrence(np.array([0, 0.05, 0.0015, 1, 0, 0]), np.ones(1), 0, 1, 1),
        Windows.whole(load, position),
    )
    at = Estimate(network, network.weights, np.ones(6), windows.cut(200), position[::200, 0], False)
    search = Search(
        windows, HeldOut(windows, position, None, drifts), False, None, None, random, lambda _: True
    )
    assert search.wandering(at)[-1].item() == pytest.approx(drifts * 400 * 0.001, rel=0.2)


def test_optimism_is_the_error_of_what_the_other_blocks_would_choose(monkeypatch):
    monkeypatch.setattr(HeldOut, "by_block", lambda *_: np.array([[1.0], [2.0]]))
    search = Search(None, HeldOut(None, None, None), False, None, None, None, None)
    search.squares = [
        np.array([[10.0], [1.0]])
    ]  # the second block prefers this rival, and the first does not
    assert search.optimism(None).item() == pytest.approx(((10 + 2) / (1 + 2)) ** 0.5)


def test_a_warm_up_of_a_linear_model_is_generalised_least_squares():
    network = Recurrence(
        np.array([-1.0, 1, 0, 2, 0, 0]), np.array([0.1]), 0, 1, 1
    )  # x′ = 0.9 x + 0.1 u, y = 2 x
    outputs = np.array([1.0, 0.7, np.nan, np.nan, 0.8, 0.4])
    seen, response = ~np.isnan(outputs), 2 * 0.9 ** np.arange(6)
    noise, prior = Noise(*np.array([[0.3], [1], [0.6]])), StatePrior(np.zeros(1), np.eye(1), np.ones((2, 1)))
    weighted = np.linalg.solve(0.09 * toeplitz(0.6 ** np.arange(6))[seen][:, seen], response[seen])
    variance = 1 / (1 + weighted @ response[seen])
    start = warmed_up(network, prior, noise, np.zeros((6, 1, 1)), outputs[:, None, None])
    assert start.state.item() == pytest.approx(variance * weighted @ outputs[seen], rel=1e-4)
    assert start.sensitivity[0, 0, -1] ** 2 == pytest.approx(variance)


@pytest.mark.parametrize("kept", [0.0, 0.9])
def test_the_span_of_an_autoregression(kept):
    noise = Noise.of(lfilter([1], [1, -kept], np.random.default_rng(0).normal(size=(500, 100, 1)), 0))
    assert noise.span.item() == pytest.approx((1 + kept**2) / (1 - kept**2), rel=0.1)
    assert noise.correlation.item() == pytest.approx(kept, abs=0.02)


def test_the_subspace_method_finds_a_resonance():
    load = np.random.default_rng(0).normal(size=(600, 2, 1))
    network = Subspace(Windows.whole(load, lfilter([0, 0.3], [1, -1.6, 0.9], load, 0))).network(2)
    np.testing.assert_allclose(np.poly(network.step[:2, :2]), [1, -1.6, 0.9], atol=0.01)
