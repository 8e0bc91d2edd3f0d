"""Ridge regression: the baseline that a surrogate must beat, and the start of its linear path."""

import torch
from jaxtyping import Float
from torch import Tensor


def ridge(
    features: Float[Tensor, "functions features"], targets: Float[Tensor, "functions targets"]
) -> tuple[Float[Tensor, "features_and_intercept targets"], float]:
    """The coefficients, intercept last, with the least leave-one-out error; and that over the variance."""
    reader, writer, unexplained = _factors(features.double(), targets.double())
    slopes = reader @ writer
    return torch.cat(
        [slopes, (targets.double().mean(0) - features.double().mean(0) @ slopes)[None]]
    ), unexplained


def ridge_predictions(
    features: Float[Tensor, "functions features"],
    targets: Float[Tensor, "functions targets"],
    at: Float[Tensor, "others features"],
) -> tuple[Float[Tensor, "others targets"], float]:
    """As `ridge`, without forming the coefficients: between two large fields they would fill the memory."""
    reader, writer, unexplained = _factors(features.double(), targets.double())
    return (at - features.double().mean(0)) @ reader @ writer + targets.double().mean(0), unexplained


def _factors(
    features: Float[Tensor, "functions features"], targets: Float[Tensor, "functions targets"]
) -> tuple[Float[Tensor, "features rank"], Float[Tensor, "rank targets"], float]:
    feature_mean, target_mean = features.mean(0), targets.mean(0)
    centred = targets - target_mean
    left, strengths, right = torch.linalg.svd(features - feature_mean, full_matrices=False)
    projected, power = left.T @ centred, strengths.square()

    def left_out_error(penalty: Tensor) -> float:
        kept = power / (power + penalty)
        leverage = left.square() @ kept + 1 / len(features)
        errors = (centred - left * kept @ projected).square().sum(1) / (1 - leverage).square()
        return float(errors.nan_to_num(torch.inf).mean())

    penalties = power[0].clamp(min=1e-30) * torch.logspace(
        1, -13, 15, dtype=torch.float64, device=power.device
    )
    penalty = min(penalties, key=left_out_error)
    unexplained = left_out_error(penalty) / max(float(centred.square().sum(1).mean()), 1e-300)
    return right.T * (strengths / (power + penalty)), projected, unexplained


def does_as_well(ridge_nmse: float, network_nmse: float) -> bool:
    """Whether ridge regression matches the network, within sampling error, or is exact to rounding."""
    return ridge_nmse <= max(1.25 * network_nmse, 1e-10)
