import numpy as np
import pytest
import torch

from pyro_ops import InputError
from pyro_ops.problems import PROBLEMS

X = np.linspace(0, 1, 100)
KERNELS = {
    "train": lambda distance: np.exp(-2 * distance**2),
    "test": lambda distance: np.exp(-2 * distance**2),
    "ood-rough": lambda distance: np.exp(-12.5 * distance**2),
    "ood-rational-quadratic": lambda distance: 1 / (1 + 2 * distance**2),
}


@pytest.mark.parametrize("split", KERNELS)
def test_random_fields_have_their_kernels_covariance(split):
    inputs = PROBLEMS["antiderivative"].sample(split, 5000, 100).inputs.double().numpy()
    # An entry's standard error is at most 0.02.
    np.testing.assert_allclose(inputs.T @ inputs / len(inputs), KERNELS[split](X[:, None] - X), atol=0.07)


def test_advection_starts_from_a_periodic_field():
    data = PROBLEMS["advection-diffusion"].sample("test", 3)
    torch.testing.assert_close(data.inputs, data.inputs.flip(1), atol=1e-5, rtol=0)
    torch.testing.assert_close(data.values[:, data.coords[:, 1] == 0, 0], data.inputs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", PROBLEMS)
def test_training_points_carry_the_solution_at_their_coordinates(name):
    problem = PROBLEMS[name]
    sparse, full = problem.sample(functions=3), problem.sample(functions=3, points=len(problem.coords))
    assert sparse.points == (20 if sparse.coords.shape[-1] == 1 else 100)
    for function in range(3):
        matches = (sparse.coords[function, :, None] == full.coords).all(-1).nonzero()[:, 1]
        assert len(matches.unique()) == sparse.points
        assert torch.equal(sparse.values[function], full.values[function, matches])
    solved = problem.solve(full.inputs.double().numpy()).reshape(3, -1)
    np.testing.assert_allclose(full.outputs, solved, atol=1e-4)


def test_default_sizes():
    sizes = {split: PROBLEMS["antiderivative"].sample(split).outputs.shape for split in KERNELS}
    assert list(sizes.values()) == [(3000, 20), (10_000, 100), (100, 100), (100, 100)]


def test_splits_and_seeds_are_independent_and_repeatable():
    sample = PROBLEMS["antiderivative"].sample
    draws = [sample(split, 500, seed=seed).inputs[:, 0] for split in KERNELS for seed in (0, 1)]
    assert abs(np.corrcoef(draws) - np.eye(len(draws))).max() < 0.18  # four standard errors
    assert torch.equal(sample("train", 500).inputs[:, 0], draws[0])


@pytest.mark.parametrize("options", [{"split": "other"}, {"functions": 0}, {"points": 101}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        PROBLEMS["antiderivative"].sample(**options)
