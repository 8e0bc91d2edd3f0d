"""How a prediction moves when the readings that its inputs lack are drawn, in place of being filled in.

A prediction is made at the expected readings. The mean square of these moves is added to its variance, after
the error model, whose factors were sized on the network's own error and say nothing about the gaps.
"""

from collections.abc import Iterator

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.predictors.blocks import means_of
from pyro_ops.predictors.moments import Field, Moments
from pyro_ops.predictors.sampled import Predictor, slices

_DRAWS, _WEIGHT_DRAWS = 32, 2
_CELLS = 2**23
_GAP_SHARES = (1.0, 0.5, 0.2, 0.05, 0.0)
_LIKELIHOOD_DROP, _POINTS_JUDGED = 2.0, 128  # the drop gives a 95% confidence limit


def completed_means(
    predictor: Predictor, data: Data, draws: int = _DRAWS, seed: int = 0, shared: bool = True
) -> Iterator[tuple[Data, Float[Tensor, "functions ..."], Float[Tensor, "draws functions ..."]]]:
    """Some functions at a time, with their means at the expected readings and at each draw, on the CPU."""
    model = predictor.model
    assert model.sensors is not None
    if not predictor.exact_mean:  # a difference between two inputs needs few draws of the weights
        few = {name: values[:_WEIGHT_DRAWS] for name, values in predictor.latents.items()}
        predictor = Predictor(model, few, unobserved=predictor.unobserved)
    size = max(1, _CELLS // (draws * data.points * model.signature.channels))
    for number, functions in enumerate(slices(len(data), size)):
        some = data[functions].without_outputs()
        for rows, fields in model.sensors.completions(some, draws, seed + number * (not shared), shared):
            own = some[rows]
            copies = own[torch.arange(len(own)).repeat_interleave(draws)].replace(fields=fields)
            with torch.no_grad():
                centre, drawn = (means_of(predictor, each).cpu() for each in (own, copies))
            yield own, centre, drawn.unflatten(0, (-1, draws)).transpose(0, 1)


def with_gaps_drawn(
    predictor: Predictor, data: Data, outputs: Float[Tensor, "draws functions ..."], seed: int = 0
) -> Float[Tensor, "draws functions ..."]:
    """Each draw of the outputs, moved by a draw of the missing readings."""
    if data.unread is None:
        return outputs
    blocks = completed_means(predictor, data, len(outputs), seed, shared=False)
    return outputs + torch.cat([drawn - centre for _, centre, drawn in blocks], 1)


def gap_variance(predictor: Predictor, data: Data) -> Field:
    blocks = completed_means(predictor, data)
    return torch.cat([(drawn - centre).square().mean(0) for _, centre, drawn in blocks])


def with_gap_variance(predictor: Predictor, data: Data, moments: Moments) -> Moments:
    """The calibrated moments of `data`, with what its missing readings add."""
    if data.unread is None:
        return moments
    return moments._replace(epistemic_variance=moments.epistemic_variance + gap_variance(predictor, data))


def calibration_std(errors: Field, std: Field, gaps: Field) -> Field:
    """What to divide held-out errors by, so that the network is not charged for the gaps in their inputs.

    With s the uncalibrated `std` and u the gaps' variance, an error has the variance k² s² + g u, so the
    divisor is √(s² + g u / k²). The share g ≤ 1 allows for a u that is too large, which would hide the
    network's error. Only the best-observed functions say much about k, so it is taken at its upper
    confidence limit. A function's errors move together, and count as one.
    """
    step = -(-errors.shape[1] // _POINTS_JUDGED)
    squares, own, added = (part[:, ::step].double() for part in (errors.square(), std.square(), gaps))
    pairs = torch.cartesian_prod(torch.logspace(6, -10, 65), torch.tensor(_GAP_SHARES)).double()
    variances = (square * own + share * added for square, share in pairs)
    costs = torch.stack([(squares / each + each.log()).nanmean(1).nansum(0) / 2 for each in variances])
    # The pairs run from the largest k down, and `argmax` gives the first that is plausible.
    square, share = pairs[(costs <= costs.amin(0) + _LIKELIHOOD_DROP).int().argmax(0)].T
    return (std.square() + share / square * gaps).sqrt().float()
