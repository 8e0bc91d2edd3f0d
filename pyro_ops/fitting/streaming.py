"""What a fit does differently for a `Stream`.

Its sample is split as any data would be, and every stage but training sees only that. Training reads all the
functions that the split did not set aside.
"""

from collections.abc import Callable, Iterator
from functools import partial

from pyro_ops.data import Data
from pyro_ops.errors import Caution
from pyro_ops.fitting.state import FitState, Request
from pyro_ops.models import Surrogate
from pyro_ops.training.loop import Trainer
from pyro_ops.training.stream import StreamTrainer

_SMALL_SAMPLE = 200


def trainer_for(state: FitState) -> Callable[..., Trainer]:
    if (stream := state.streamed) is None:
        return Trainer
    return partial(StreamTrainer, stream, partial(_prepared, state.model))


def _prepared(model: Surrogate, data: Data) -> Data:
    data = model.observed(data).to(model.device)
    model.share_coords_with(data)
    return data


def doubts_of_stream(request: Request) -> Iterator[Caution]:
    if (stream := request.stream) is None:
        return
    if stream.dependence and not isinstance(request.validation, Data):
        claim = f"the streamed functions are not independent ({stream.dependence})"
        detail = (
            "training sees relatives of the held-out ones, so the intervals may be far too narrow."
            " Give --validation functions from another source"
        )
        yield Caution("leak", claim, detail)
    if len(stream.sample) < min(_SMALL_SAMPLE, len(stream)):
        claim = f"only {len(stream.sample)} of the {len(stream):,} streamed functions fit in the buffer"
        detail = "the model's bases and error bars come from those alone. Raise --buffer-mb"
        yield Caution("small-sample", claim, detail)
