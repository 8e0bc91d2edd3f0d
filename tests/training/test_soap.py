import pytest
import torch

from pyro_ops.training.soap import Group, Soap


@pytest.mark.parametrize("nesterov", [False, True])
def test_without_matrices_it_is_adam(nesterov):
    target = torch.randn(7, dtype=torch.float64)
    ours, theirs = (torch.ones(7, dtype=torch.float64, requires_grad=True) for _ in range(2))
    soap = Soap([Group(ours, 0.05)], (0.9, 0.999), 1e-8, nesterov)
    adam = torch.optim.Adam([theirs], 0.05, (0.9, 0.999), 1e-8)
    if nesterov:  # with torch's warm-up of the momentum over at once
        adam = torch.optim.NAdam([theirs], 0.05, (0.9, 0.999), 1e-8, momentum_decay=1e9)
    for number in range(1, 61):
        adam.zero_grad()
        for weights in (ours, theirs):
            (weights - target).pow(4).sum().backward()
        soap.step(number, 1.0, 1.0)
        adam.step()
        torch.testing.assert_close(ours, theirs, rtol=1e-6 if nesterov else 1e-10, atol=1e-7 * nesterov)


def least_squares_error(matrices, rate, steps=800):
    """The distance left to the solution of X L W R = X L W* R, in batches. The condition number is 10⁴."""
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(n, n)).Q * torch.logspace(0, -1, n) for n in (8, 6))
    solution, weights = torch.randn(8, 6), torch.zeros(48, requires_grad=True)
    optimiser = Soap([Group(weights, rate, matrices)], (0.95, 0.99), 1e-12)
    for number in range(1, steps + 1):
        (torch.randn(16, 8) @ left.T @ (weights.view(8, 6) - solution) @ right).square().sum().backward()
        optimiser.step(number, 1.0, 1 - number / steps)
    return float((weights.detach() - solution.flatten()).norm() / solution.norm())


def test_it_solves_an_ill_conditioned_problem_that_adam_does_not():
    assert least_squares_error([(8, 6)], 1.0) < 0.005
    assert min(least_squares_error(None, rate) for rate in (0.1, 0.3, 1.0, 3.0)) > 0.05


@pytest.mark.parametrize("shape", [(1, 5), (700, 2)])
def test_a_side_that_is_not_rotated_still_learns(shape):
    weights = torch.ones(shape[0] * shape[1], requires_grad=True)
    optimiser = Soap([Group(weights, 0.1, [shape])], (0.9, 0.99), 1e-12)
    for number in range(1, 101):
        weights.square().sum().backward()
        optimiser.step(number, 1.0, 1 - number / 100)
    assert weights.abs().max() < 0.1
