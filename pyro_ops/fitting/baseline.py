"""Ridge regression on the same functions, so that a user learns when no network was needed."""

import torch

from pyro_ops.data import Data
from pyro_ops.data.columns import logged
from pyro_ops.metrics import RegressionScores
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.networks.branch import flattened
from pyro_ops.ridge import ridge_predictions

_MAX_FUNCTIONS, _MAX_NUMBERS = 2000, 2**24


def ridge_nmse(model: Surrogate, train: Data, test: Data) -> float | None:
    """None unless all the functions are complete on the same points, and there are several of those."""
    assert train.values is not None and train.coords is not None
    assert test.values is not None and test.coords is not None
    if (
        train.points == 1
        or train.coords.ndim == 3
        or not torch.equal(train.coords.double(), test.coords.double())
    ):
        return None
    widest = max(train.values[0].numel(), sum(field[0].numel() for field in train.fields))
    train = train[: min(_MAX_FUNCTIONS, max(100, _MAX_NUMBERS // widest))]
    assert train.values is not None
    if train.values.isnan().any():
        return None
    features, test_features = (
        flattened(model.scaling(data.batch()).fields).double() for data in (train, test)
    )
    standard, _ = ridge_predictions(features, model.scaling.outputs(train.values).flatten(1), test_features)
    mean = model.scaling.outputs.restore(standard.view(test.values.shape))
    scores = RegressionScores(logged(model.signature.output_columns))
    scores.add(test.values, mean, torch.ones_like(mean), mean.new_ones(1), 1, 1)
    return scores.summary(model.signature.channel_names)["nmse"]
