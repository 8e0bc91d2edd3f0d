"""A classifier's logits over a whole data set."""

from collections.abc import Iterator

from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.predictors.blocks import each_draw
from pyro_ops.predictors.completions import with_gaps_drawn
from pyro_ops.predictors.sampled import Predictor

_LOGITS_AT_ONCE = 2**13  # of each draw


def logit_draws(
    predictor: Predictor, data: Data, progress: bool = False
) -> Iterator[Float[Tensor, "draws examples classes"]]:
    """Draws of a classifier's logits to average its probabilities over, for a range of examples at a time."""
    logits = with_gaps_drawn(predictor, data, each_draw(predictor, data, progress))
    for some in logits.split(max(1, _LOGITS_AT_ONCE // logits.shape[-1]), 1):
        yield predictor.resampled(some)
