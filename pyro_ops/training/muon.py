"""Muon's step (Jordan et al. 2024): the momentum of each weight matrix, with its singular values near 1.

It learns a convolution about as fast as SOAP does, and needs no eigenbasis of the kernel's long side.
`torch.optim.Muon` takes whole parameters, not the matrices of a flat one, and works in bfloat16, which
many processors only emulate.
"""

import torch
from jaxtyping import Float
from torch import Tensor

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # of Jordan et al.'s odd quintic, which is steep at zero
_ITERATIONS = 3
# The share of itself that a matrix loses in a step at the peak rate. Steps are all of one size, so without
# it the weights would grow, and a normalised layer would stop learning.
DECAY = 6e-4


def orthogonalised(matrix: Float[Tensor, "rows columns"]) -> Float[Tensor, "rows columns"]:
    """The same singular vectors, by the Newton–Schulz iteration. Values far below the largest stay small."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
