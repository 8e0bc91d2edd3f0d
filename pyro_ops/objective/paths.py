"""Rényi's divergence between a guide's weight paths and the prior's.

With u = (f_q − f_p)/σ and the energy E = ½ ∫‖u‖² dt, Girsanov's theorem gives KL = E_q[E], and

    D_α = log E_R[exp(α(α−1) E)] / (α(α−1)),    where R has the drift α f_q + (1−α) f_p.

Both are exact on the Euler grid. The usual estimate averages powers of q/p, whose logarithm holds the
noise ∫u·dB; moving to R absorbs that term, so only the dependence of u on w is left to vary.

A drift that is linear in the path gives a Gaussian law, and so a closed form for every α.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.distributions import Distribution, Normal

from pyro_ops.objective.divergence import gaussian_divergence, log_mean_power, site_divergence, unwrapped
from pyro_ops.paths.increments import Control, ShiftedIncrements
from pyro_ops.paths.narrowing import NarrowedNormal
from pyro_ops.paths.weight_path import StandardIncrements


def energy(control: Control, length: float) -> Float[Tensor, "*draws"]:
    return control.square().sum(-1).double().sum(-1) * length / 2


@site_divergence.register
def _between_paths(q: ShiftedIncrements, p: Distribution, value: Tensor, alpha: float) -> Tensor | None:
    if not isinstance(p, StandardIncrements):
        return None
    if alpha != 1:
        _, control = q.simulate(q.renyi_paths, strength=alpha)
        return log_mean_power(energy(control, q.length), alpha * (alpha - 1)).expand(q.batch_shape)
    if not q.stick_the_landing:
        return energy(q.control(value), q.length)
    # log q − log p, with a gradient only through the draw. At the exact posterior that gradient
    # cancels the likelihood's in every draw (Roeder et al. 2017; Xu et al. 2022).
    control = q.detached().control(value)
    return q.length**0.5 * (control * value).sum(-1).double().sum(-1) - energy(control, q.length)


@site_divergence.register
def _of_linear_drift(q: NarrowedNormal, p: Distribution, value: Tensor, alpha: float) -> Tensor | None:
    """In the prior's units the covariance is a diagonal less FᵀF. So the determinant lemma and Woodbury's
    identity leave the diagonal's divergence, and corrections from matrices of rank × rank."""
    prior = unwrapped(p)
    if not isinstance(prior, Normal):
        return None
    if alpha == 1 and q.stick_the_landing:
        return q.detached().log_prob(value) - p.log_prob(value)
    ratio, shift = (q.scale / prior.scale).double(), ((q.loc - prior.loc) / prior.scale).double()
    if ratio.ndim > 1:
        return None
    of_diagonal = gaussian_divergence(ratio.square(), shift.square(), alpha).sum()
    factor = torch.linalg.solve_triangular(q.root, q.directions * ratio, upper=False)
    if alpha == 1:
        return (of_diagonal + (q.log_narrowing - factor.square().sum()) / 2).expand(q.batch_shape)
    blended = factor / (alpha + (1 - alpha) * ratio.square())
    gram, projected = (1 - alpha) * blended @ factor.T, blended @ shift
    spread = torch.linalg.eigvalsh(-gram).log1p().sum() / (1 - alpha) + q.log_narrowing
    added = (1 - alpha) * projected @ torch.linalg.solve(torch.ones_like(projected).diag() - gram, projected)
    return (of_diagonal + spread / (2 * alpha) + added / 2).expand(q.batch_shape)
