import pytest
import torch

from pyro_ops.training.muon import DECAY, orthogonalised
from pyro_ops.training.soap import Group, Soap


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_singular_vectors_stay_and_the_values_draw_together(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = left.T @ orthogonalised(left * torch.tensor([900.0, 300, 100, 30]) @ right) @ right.T
    torch.testing.assert_close(result, result.diag().diag(), atol=1e-4, rtol=0)
    assert ((result.diag() > 0.65) & (result.diag() < 1.25)).all()


def test_each_matrix_steps_as_far_however_small_its_gradient_and_one_with_none_only_decays():
    weights, gradient = torch.ones(18, requires_grad=True), torch.randn(6)
    weights.grad = torch.cat([gradient, 1e-6 * gradient, 0 * gradient])
    Soap([Group(weights, 0.1, [(3, 2)] * 3, orthogonalise=True)], (0.8, 0.99), 1e-12).step(1, 1.0, 1.0)
    large, small, none = (weights.detach() - (1 - DECAY)).split(6)
    torch.testing.assert_close(large, small)
    assert large @ gradient < -0.05 * gradient.norm() and none.abs().max() < 1e-6
