"""The stages of a shape model's fit."""

from pyro_ops.errors import InputError
from pyro_ops.fitting.stages import stages_for
from pyro_ops.fitting.state import Request, Stage
from pyro_ops.models import ShapeOperator


@stages_for.register
def _stages(model: ShapeOperator, request: Request) -> list[Stage]:
    if request.stream:
        raise InputError(
            "a stream cannot be fitted with the shape model; read the data whole, or a part of it"
        )
    return stages_for.dispatch(object)(model, request)
