"""Fitting the Gaussian over the sensors to functions that may themselves have gaps.

This is stochastic expectation–maximisation: draw the missing readings, take the principal components of the
completed functions, and repeat. The likelihood of held-out functions says when to stop, which may be at once.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.imputation.factors import MAX_FACTORS, MIN_NOISE, Factors, Rows

_FOLDS, _MIN_FUNCTIONS = 4, 10
_HELD_OUT = 0.2
_WORK, _ROUNDS, _PATIENCE = 6e10, (2, 40), 4  # the work is in multiply-adds


def _directions(centred: Rows, most: int) -> Float[Tensor, "sensors directions"]:
    """From the smaller Gram matrix, which is several times quicker than a singular value decomposition."""
    wide = len(centred) < centred.shape[1]
    vectors = torch.linalg.eigh(centred @ centred.T if wide else centred.T @ centred).eigenvectors
    leading = vectors.flip(1)[:, :most]
    return torch.linalg.qr(centred.T @ leading).Q if wide else leading


def principal_factors(rows: Rows) -> Factors:
    """Of complete functions. The variances are cross-validated, since a sample's own are too small in its
    weak directions, and zero in those that it does not span."""
    folds, sensors = torch.arange(len(rows)) % _FOLDS, rows.shape[1]
    most = min(MAX_FACTORS, sensors, int((folds != 0).sum()) - 1)
    variances, rest = rows.new_zeros(most), rows.new_zeros(())
    for fold in range(_FOLDS):
        others = rows[folds != fold]
        unseen, directions = rows[folds == fold] - others.mean(0), _directions(others - others.mean(0), most)
        along = unseen @ directions
        variances += along.square().sum(0) / len(rows)
        rest += (unseen - along @ directions.T).square().sum() / len(rows)
    noise = max(float(rest) / max(sensors - most, 1), MIN_NOISE)
    kept = variances > noise
    kept[0] = True
    loadings = _directions(rows - rows.mean(0), most) * (variances - noise).clamp(min=0).sqrt()
    return Factors(rows.mean(0), loadings[:, kept], rows.new_full((sensors,), noise))


def estimated(rows: Rows, start: Factors, generator: torch.Generator) -> Factors:
    """`rows` are in a random order."""
    if len(rows) < _MIN_FUNCTIONS:
        return start
    held_out, others = rows.tensor_split([math.ceil(_HELD_OUT * len(rows))])
    affordable = int(_WORK / (rows.numel() * min(MAX_FACTORS, rows.shape[1]) ** 2))
    rounds = min(max(affordable, _ROUNDS[0]), _ROUNDS[1]) if rows.isnan().any() else 1
    best = current = start
    least, found_at = start.negative_log_likelihood(held_out), 0
    for step in range(1, rounds + 1):
        current = principal_factors(current.completed(others, generator))
        if (cost := current.negative_log_likelihood(held_out)) < least:
            best, least, found_at = current, cost, step
        elif step - found_at >= _PATIENCE:
            break
    return principal_factors(best.completed(rows, generator)) if found_at else start
