"""Covariance functions of a design's parameters, fitted many at a time, in double precision.

With w(p) a monotone warp of each parameter and r the distance between warped runs in length scales,

    k(p, p′) = 1 + a(p) a(p′) [m Matérn₅⁄₂(r) + (1 − m) exp(−r²/2) + c w(p)·w(p′)],    a(p) = exp(b·w(p)).

The warp is an asinh, which is anything from linear to logarithmic. The amplitude a makes products of
parameters, such as power over conductivity, easy to learn, and lets the error grow where the response does.
All-zero hyperparameters give a sensible kernel, and are the centre of their standard normal prior.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

Runs = Float[Tensor, "runs parameters"]  # the training ranges are [−1, 1]
Hyperparameters = Float[Tensor, "kernels hyperparameters"]
_SCALARS = 4
_OWN_SHARE = 0.25  # how far one kernel's hyperparameters may stray from those that all share
_REACH = 3.0  # the amplitude stops growing a whole range outside the training one, or it would overflow
_JITTER = 1e-13  # of the trace, which bounds the condition number


class Targets(NamedTuple):
    """What each of several kernels is to describe."""

    coefficients: Float[Tensor, "kernels runs modes"]
    weights: Float[Tensor, "kernels modes"]  # 0 for a mode that is another kernel's
    plain: Bool[Tensor, " kernels"]  # held close to a Matérn kernel, with no warp and no amplitude
    repeats: Int[Tensor, " runs"]  # how many results each run is the mean of

    def of(self, runs: Int[Tensor, " chosen"]) -> "Targets":
        return self._replace(coefficients=self.coefficients[:, runs], repeats=self.repeats[runs])


def hyperparameter_count(parameters: int) -> int:
    return _SCALARS + 4 * parameters


def _warped(hyper: Hyperparameters, runs: Runs) -> tuple[Tensor, Tensor, Tensor]:
    """The warped runs, the same in length scales, and their amplitudes."""
    length, bend, centre, growth = hyper[:, None, _SCALARS:].chunk(4, -1)
    low, high, warped = (((bend - 2).exp() * (at - centre)).asinh() for at in (-1, 1, runs))
    warped = (2 * warped - low - high) / (high - low)
    lengths = (1.5 * length + 2 * hyper[:, None, :1] + 0.7).exp()
    return warped, warped / lengths, (warped.clamp(-_REACH, _REACH) * growth / 2).sum(-1).exp()


def _slope_variances(hyper: Hyperparameters) -> Float[Tensor, "kernels 1 parameters"]:
    """A parameter with a long length scale gets little slope too."""
    length = hyper[:, None, _SCALARS:].chunk(4, -1)[0]
    return (3 * hyper[:, 2, None, None] - 2).exp() * (-3 * length).softmax(-1)


def covariance(hyper: Hyperparameters, left: Runs, right: Runs) -> Float[Tensor, "kernels left right"]:
    (w, x, a), (v, y, b) = _warped(hyper, left), _warped(hyper, right)
    squared = (x.square().sum(-1)[:, :, None] + y.square().sum(-1)[:, None] - 2 * x @ y.mT).clamp(min=1e-30)
    r = (5 * squared).sqrt()
    matern, rough = (1 + r + r * r / 3) * (-r).exp(), (3 * hyper[:, 1, None, None]).sigmoid()
    linear = (w * _slope_variances(hyper)) @ v.mT
    return 1 + a[:, :, None] * b[:, None] * (torch.lerp((-squared / 2).exp(), matern, rough) + linear)


def prior_variance(hyper: Hyperparameters, runs: Runs) -> Float[Tensor, "kernels runs"]:
    warped, _, amplitude = _warped(hyper, runs)
    return 1 + amplitude.square() * (1 + (_slope_variances(hyper) * warped.square()).sum(-1))


def nugget(hyper: Hyperparameters) -> Float[Tensor, " kernels"]:
    """The variance of what no smooth function of the parameters explains."""
    return (4 * hyper[:, 3] - 8).exp()


def factor(
    hyper: Hyperparameters, runs: Runs, repeats: Int[Tensor, " runs"]
) -> Float[Tensor, "kernels runs runs"]:
    """The Cholesky factor of the results' covariance."""
    gram = covariance(hyper, runs, runs)
    jitter = _JITTER * gram.detach().diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
    return torch.linalg.cholesky(gram + (nugget(hyper)[:, None] / repeats + jitter).diag_embed())


def _misfit(hyper: Hyperparameters, runs: Runs, targets: Targets) -> Float[Tensor, ""]:
    """The negative log marginal likelihood, with each mode's scale at its optimum."""
    root = factor(hyper, runs, targets.repeats)
    whitened = torch.linalg.solve_triangular(root, targets.coefficients, upper=False)
    log_determinant = 2 * root.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
    return (
        targets.weights * (len(runs) * (whitened.square().sum(1) + 1e-30).log() + log_determinant)
    ).sum() / 2


def fitted(runs: Runs, targets: Targets, steps: int) -> Hyperparameters:
    """The most probable hyperparameters. A few dozen runs cannot fix each kernel's length scales and warps
    alone, so they are drawn towards common ones."""
    size = hyperparameter_count(runs.shape[1])
    raw = runs.new_zeros(1 + len(targets.weights), size, requires_grad=True)
    places, plain = torch.arange(size, device=runs.device), targets.plain[:, None]
    shared = ((places >= _SCALARS) & ~plain).to(runs.dtype)
    free, offsets = ~plain | (places < _SCALARS + runs.shape[1]), 2.0 * (plain & (places == 1))
    # Rprop reads only the gradient's signs, so ill-conditioned kernels do not slow the others.
    optimiser, best = torch.optim.Rprop([raw], lr=0.1, step_sizes=(1e-4, 0.5)), (torch.inf, raw[1:].detach())
    with torch.enable_grad():
        for _ in range(steps):
            hyper = torch.lerp(raw[1:], _OWN_SHARE * raw[1:] + raw[:1], shared) * free + offsets
            try:
                loss = _misfit(hyper, runs, targets) + raw.square().sum() / 2
            except torch.linalg.LinAlgError:  # rounding, at extreme length scales; the best so far stands
                break
            if loss < best[0]:
                best = loss.item(), hyper.detach()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return best[1]
