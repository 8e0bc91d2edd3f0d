"""A classifier's α and temperature, chosen by the likelihood of held-out labels.

A label is one independent observation, so α = 1 is usually right, and is left only on clear evidence.
Averaging over the posterior softens probabilities that training had sized for a single network. The
temperature, which is to a classifier what the noise level is to a regression, makes up for that.

A network that separates its training labels has next to no curvature, so the evidence gives it a wide prior,
and its draws disagree at random. No temperature mends that. So the prior is narrowed for as long as the
posterior predicts clearly worse than its own mean.
"""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from scipy.optimize import minimize_scalar
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.fitting.state import FitState
from pyro_ops.guides import GaussNewton
from pyro_ops.models import SDENet, TrainedModule
from pyro_ops.predictors import logit_draws

_ALPHAS = (1.0, 0.1, 0.01, 0.001)
_NARROWING, _MAX_NARROWINGS = 3.0, 6
# The loss that is tolerated, in nats for each label. A narrower prior would also make the classifier more
# confident on unfamiliar inputs.
_TOLERATED_LOSS = 0.05
# This is the spread of the log temperature's prior. Without it, a few labels that are all predicted rightly
# would send the temperature to 0.
_LOG_TEMPERATURE_STD = 0.5


class _Trial(NamedTuple):
    alpha: float
    temperature: float
    losses: Float[Tensor, " examples"]
    mean_logits: Float[Tensor, "1 examples classes"]

    def improves_on(self, other: "_Trial", by: float = 0.0) -> bool:
        gains = other.losses - self.losses
        return bool(gains.mean() > max(by, 2 * float(gains.std(correction=0)) / len(gains) ** 0.5))


def label_losses(
    logits: Float[Tensor, "draws examples classes"], labels: Int[Tensor, " examples"]
) -> Float[Tensor, " examples"]:
    """−log of each label's probability, which is its mean over the draws."""
    return math.log(len(logits)) - logits.log_softmax(-1)[:, torch.arange(len(labels)), labels].logsumexp(0)


def best_temperature(
    logits: Float[Tensor, "draws examples classes"], labels: Int[Tensor, " examples"]
) -> float:
    def loss(log_temperature: float) -> float:
        misfit = label_losses(logits / math.exp(log_temperature), labels).double().sum()
        return float(misfit) + (log_temperature / _LOG_TEMPERATURE_STD) ** 2 / 2

    return math.exp(minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 0.01}).x)


def choose_classifier_alpha(state: FitState) -> FitState:
    """Choose α under the prior that maximises the marginal likelihood. A given α is kept."""
    model, guide, held_out, request = state.model, state.guide, state.split.validation, state.request
    assert isinstance(model, SDENet | TrainedModule) and isinstance(guide, GaussNewton)
    # A small prior weight in training only stood in for a wider prior. The prior's scale is now fitted, so
    # that weight is dropped.
    prior_weight = request.schedule.get("prior_weight", 1.0)
    if model.prior_scale is None:
        guide.prior = guide.empirical_bayes_prior(1 / max(prior_weight, 1e-12))

    def tempered(alpha: float, logits: Float[Tensor, "draws examples classes"]) -> _Trial:
        assert held_out is not None and held_out.labels is not None
        labels = held_out.labels.cpu()
        temperature = best_temperature(logits, labels) if request.calibrate else 1.0
        return _Trial(alpha, temperature, label_losses(logits / temperature, labels), logits.mean(0, True))

    def attempt(alpha: float) -> _Trial:
        assert held_out is not None
        guide.solve(model, alpha, prior_weight)
        predictor = guide.predictor(model, state.schedule.draws, torch.Generator().manual_seed(0))
        return tempered(alpha, torch.cat(list(logit_draws(predictor, held_out)), 1))

    best = None
    alphas = () if not held_out else (request.alpha,) if request.alpha else _ALPHAS
    for trial in map(attempt, tqdm(alphas, "choosing α", disable=not state.run.progress, leave=False)):
        if best and not trial.improves_on(best):
            break
        best = trial
    for _ in range(_MAX_NARROWINGS if model.prior_scale is None else 0):
        if not (best and tempered(best.alpha, best.mean_logits).improves_on(best, _TOLERATED_LOSS)):
            break
        guide.prior = guide.prior / _NARROWING
        best = attempt(best.alpha)
    alpha, temperature = best[:2] if best else (state.alpha, 1.0)
    guide.solve(model, alpha, prior_weight)
    model.temperature = guide.loc.new_tensor(temperature)
    return state.noting(alpha=alpha, temperature=temperature, prior_weight=prior_weight)
