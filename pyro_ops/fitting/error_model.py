"""The stages that fit the error model's coefficients. `posterior.error_model` has its equations."""

import torch
from scipy.special import stdtrit

from pyro_ops.data import Data
from pyro_ops.data.dependence import copies
from pyro_ops.errors import Caution
from pyro_ops.fitting.coverage import guide_moments
from pyro_ops.fitting.holdout import MIN_TO_SPLIT
from pyro_ops.fitting.noise import judged
from pyro_ops.fitting.state import FitState
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models.scaling import CONSTANT_SCALE
from pyro_ops.posterior.calibration import gaussian_width
from pyro_ops.posterior.error_model import fitted_adjustment
from pyro_ops.predictors import Adjustment, residuals


def _widened(state: FitState, data: Data | None, term: str) -> FitState:
    """Fit one coefficient of the error model. If the user gave the noise, the model is left as stated."""
    model = state.model
    if not data or not (LEVEL in model.priors() or model.terms[0].measured):
        return state
    moments = guide_moments(model, state.guide, data, state.schedule.draws)
    return state.but(adjustment=fitted_adjustment(residuals(model, data, moments.mean), moments, term))


def widen_posterior(state: FitState) -> FitState:
    """Widen the posterior where α falls short, because it was given or is shared by the channels."""
    state = _widened(state, judged(state), "excess" if state.request.alpha else "epistemic")
    if state.adjustment and (excess := float(state.adjustment.excess.max())):
        return state.noting(misfit_share=excess / (1 + excess))
    return state


def widen_noise(state: FitState) -> FitState:
    """Widen the noise, for a guide whose variance says nothing about the smooth error.

    This uses only held-out functions, because training residuals would understate it.
    """
    return _widened(state, state.split.validation, "noise")


def allow_for_few(state: FitState) -> FitState:
    """With too few functions to hold any out, make the intervals as wide as the outputs' own variation."""
    model, data = state.model, state.split.train
    if model.classes or state.split.validation:
        return state
    assert data.values is not None and data.coords is not None
    functions = state.summary.get("dependence", {}).get("independent") or int(copies(*data.fields).max()) + 1
    values = model.scaling.outputs(data.values).cpu()
    varies = model.scaling.varies.cpu() > 0
    # Start from the variance of all the outputs, which is 1 in standard units. If they are all equal, their
    # size is the only scale that there is.
    variance = torch.where(varies, 1.0, CONSTANT_SCALE**-2 * (functions < MIN_TO_SPLIT))
    alike = ~varies | (functions == 1)
    if functions > 1 and data.coords.ndim == 2:
        # Student's prediction interval about the mean field, as wide as the points that vary most need.
        at_points = (values - values.nanmean(0)).square().nanmean(0) * (functions + 1) / (functions - 1)
        at_points = at_points.masked_fill(at_points <= CONSTANT_SCALE**2, torch.nan)
        alike |= at_points.isnan().all(0)
        variance = torch.where(alike, variance, at_points.nanquantile(0.9, 0))
    if state.request.validation is not None:
        # The user chose to hold nothing out, but a few equal results still do not show a constant.
        variance = variance * (alike & (functions < MIN_TO_SPLIT))
        if not variance.any():
            return state
    variance *= (stdtrit(max(functions - 1, 1), 0.975) / gaussian_width(0.95)) ** 2
    claim = (
        f"{functions} independent function{'s are' if functions > 1 else ' is'} too few to test the fit on"
    )
    detail = (
        "so the intervals are as wide as the outputs' own variation, or their size where they do not vary."
        f" Give at least {MIN_TO_SPLIT}. One long record or time series must first be cut into windows"
    )
    prior = Adjustment.of(constant=variance)
    state = state.but(adjustment=prior.after(state.adjustment) if state.adjustment else prior)
    return state.with_cautions(Caution("few-functions", claim, detail))
