"""Preparing any Pyro autoguide for `fit`."""

import inspect
from collections.abc import Callable
from typing import Any

from pyro.infer.autoguide import init_to_value
from torch import Tensor, nn

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.isolation import unique_name
from pyro_ops.models.surrogate import Surrogate

_INITIAL_SCALE = 1e-4


def adopt(
    choice: Callable[..., Any], model: Surrogate, data: Data, values: dict[str, Tensor] | None = None
) -> nn.Module:
    """A guide with its parameters made, from an autoguide, its class, or a function of the model.

    A class is started at `values` or the network's initial weights, as Pyro's defaults suit no network.
    """
    guide = choice
    if not isinstance(choice, nn.Module):
        start = {
            "init_loc_fn": init_to_value(values=values or model.initial_values()),
            "init_scale": _INITIAL_SCALE,
        }
        accepted = inspect.signature(choice).parameters
        guide = choice(model, **{name: value for name, value in start.items() if name in accepted})
    if not isinstance(guide, nn.Module):
        raise InputError("fit needs a guide that is a torch.nn.Module; train any other with pyro.infer.SVI")
    if getattr(guide, "prototype_trace", True) is None:
        guide._pyro_name = unique_name(type(guide).__name__)  # type: ignore[assignment]
    drawn = guide(data)  # one that the user built is set up where the user's own model is
    for name, prior in model.priors().items():
        if isinstance(drawn, dict) and (name not in drawn or drawn[name].shape != prior.event_shape):
            raise InputError(
                f"the guide's site {name} does not fit the model that fit builds on the training functions;"
                " pass the guide's class, or a function from model to guide"
            )
    return guide.to(model.device)
