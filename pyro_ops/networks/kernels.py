"""Covariance functions of a design's parameters, many at a time, in double precision.

With w(p) a monotone warp of each parameter and r the distance between warped runs in length scales,

    k(p, p′) = 1 + a(p) a(p′) [m Matérn₅⁄₂(r) + (1 − m) exp(−r²/2) + c w(p)·w(p′)],    a(p) = exp(b·w(p)).

The warp is an asinh, which is anything from linear to logarithmic. The amplitude a makes products of
parameters, such as power over conductivity, easy to learn, and lets the error grow where the response does.
All-zero hyperparameters give a sensible kernel. `kernel_posterior` has their prior.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor

DesignMatrix = Float[Tensor, "runs parameters"]  # the training ranges are [−1, 1]
Hyperparameters = Float[Tensor, "kernels hyperparameters"]
SCALARS = 4  # the hyperparameters that come before those of each parameter
LINEAR = 2  # the one of those that sets c
_REACH = 3.0  # the amplitude stops growing a whole range outside the training one, or it would overflow
_JITTER = 1e-13  # of the trace, which bounds the condition number


def hyperparameter_count(parameters: int) -> int:
    return SCALARS + 4 * parameters


def _warped(hyper: Hyperparameters, runs: DesignMatrix) -> tuple[Tensor, Tensor, Tensor]:
    """The warped runs, the same in length scales, and their amplitudes."""
    length, bend, centre, growth = hyper[:, None, SCALARS:].chunk(4, -1)
    low, high, warped = (((bend - 2).exp() * (at - centre)).asinh() for at in (-1, 1, runs))
    warped = (2 * warped - low - high) / (high - low)
    lengths = (1.5 * length + 2 * hyper[:, None, :1] + 0.7).exp()
    return warped, warped / lengths, (warped.clamp(-_REACH, _REACH) * growth / 2).sum(-1).exp()


def _slope_variances(hyper: Hyperparameters) -> Float[Tensor, "kernels 1 parameters"]:
    """A parameter with a long length scale gets little slope too."""
    length = hyper[:, None, SCALARS:].chunk(4, -1)[0]
    return (3 * hyper[:, LINEAR, None, None] - 2).exp() * (-3 * length).softmax(-1)


def correlations(squared: Tensor) -> tuple[Tensor, Tensor]:
    """The squared exponential and the Matérn-5/2 correlation, at squared distances in length scales."""
    r = (5 * squared).sqrt()
    return (-squared / 2).exp(), (1 + r + 5 / 3 * squared) * (-r).exp()


def covariance(
    hyper: Hyperparameters, left: DesignMatrix, right: DesignMatrix
) -> Float[Tensor, "kernels left right"]:
    w, x, a = _warped(hyper, left)
    v, y, b = (w, x, a) if right is left else _warped(hyper, right)
    norms = x.square().sum(-1)[:, :, None] + y.square().sum(-1)[:, None]
    squared = torch.baddbmm(norms, x, y.mT, alpha=-2).clamp(min=1e-30)
    stationary = torch.lerp(*correlations(squared), (3 * hyper[:, 1, None, None]).sigmoid())
    return 1 + a[:, :, None] * b[:, None] * torch.baddbmm(stationary, w * _slope_variances(hyper), v.mT)


def prior_variance(hyper: Hyperparameters, runs: DesignMatrix) -> Float[Tensor, "kernels runs"]:
    warped, _, amplitude = _warped(hyper, runs)
    return 1 + amplitude.square() * (1 + (_slope_variances(hyper) * warped.square()).sum(-1))


def nugget(hyper: Hyperparameters) -> Float[Tensor, " kernels"]:
    """The variance of what no smooth function of the parameters explains."""
    return (4 * hyper[:, 3] - 8).exp()


def gram(
    hyper: Hyperparameters, runs: DesignMatrix, repeats: Int[Tensor, " runs"]
) -> Float[Tensor, "kernels runs runs"]:
    """The covariance of the results, each of which is the mean of its repeats."""
    smooth = covariance(hyper, runs, runs)
    jitter = _JITTER * smooth.detach().diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
    return smooth + (nugget(hyper)[:, None] / repeats + jitter).diag_embed()


def factor(
    hyper: Hyperparameters, runs: DesignMatrix, repeats: Int[Tensor, " runs"]
) -> Float[Tensor, "kernels runs runs"]:
    """The Cholesky factor of the results' covariance."""
    return torch.linalg.cholesky(gram(hyper, runs, repeats))
