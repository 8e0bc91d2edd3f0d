"""The stages of a shape model's fit."""

from pyro_ops.errors import InputError
from pyro_ops.fitting.holdout import Split
from pyro_ops.fitting.stages import split, stages_for
from pyro_ops.fitting.state import FitState, Request, Stage
from pyro_ops.models import ShapeOperator
from pyro_ops.models.shape_data import ShapeData

_TRAINING_POINTS, _VALIDATION_POINTS = 2**13, 2**12  # of each mesh


@stages_for.register
def _stages(model: ShapeOperator, request: Request) -> list[Stage]:
    if request.stream:
        raise InputError(
            "a stream cannot be fitted with the shape model; read the data whole, or a part of it"
        )
    stages = stages_for.dispatch(object)(model, request)
    stages.insert(stages.index(split) + 1, thin_large_meshes)
    return stages


def thin_large_meshes(state: FitState) -> FitState:
    """Neighbouring nodes of a large mesh tell the same, and several stages pass over all that they are given.

    Calibration keeps every node, since a band or a peak is a statement about all of them.
    """
    (train, validation, calibration), seed = state.split, state.run.seed
    assert isinstance(train, ShapeData)
    if isinstance(validation, ShapeData):
        validation = validation.thinned(_VALIDATION_POINTS, seed)
    return state.but(split=Split(train.thinned(_TRAINING_POINTS, seed), validation, calibration))
