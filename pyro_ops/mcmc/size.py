"""How large a problem NUTS takes, and a network that is small enough."""

import math
from typing import Any

import torch

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods.regression import FIELD
from pyro_ops.models import FNO, DeepONet, Surrogate
from pyro_ops.physics.residual import equations_of

_MAX_LATENTS, _MAX_OBSERVATIONS = 2000, 5000
_PIXELS_AN_OBSERVATION = 16  # in cost
_SMALL = 150  # latents; beyond it, chains on a nonlinear network need many minutes to agree
_MIN_WEIGHTS = 70  # of a network that `shrunk` picks, so that it is more than a toy
_WIDTHS = range(4, 17)


def latent_count(model: Surrogate) -> int:
    return sum(prior.event_shape.numel() for prior in model.priors().values())


def small_sizes(model: Surrogate, width: int = _WIDTHS[0]) -> dict[str, Any]:
    """Options that make a model of this kind small."""
    sizes: dict[str, Any] = {"width": width, "depth": 4}
    if isinstance(model, DeepONet):
        sizes |= {"depth": 2 if model.kind == DeepONet.kind else 4, "latent": 3, "components": 4}
        sizes |= {"branch": "mlp"} if model.branch_kind == "conv" else {}
    if isinstance(model, FNO):
        sizes |= {"depth": 1, "modes": 2}
    return {name: value for name, value in sizes.items() if name in model.options}


def shrunk(model: Surrogate, data: Data) -> Surrogate:
    """`model` if it is small; otherwise a new one, in which the sizes that the user left open are small."""
    if latent_count(model) <= _SMALL:
        return model
    for width in _WIDTHS:
        sizes = {
            name: size for name, size in small_sizes(model, width).items() if model.options.get(name) is None
        }
        result = model.rebuilt(data, **sizes)
        if latent_count(result) >= _MIN_WEIGHTS or "width" not in sizes:
            break
    return result


def require_small(model: Surrogate, data: Data) -> None:
    complaints = [complaint for complaint in (_of_network(model, data), _of_data(model, data)) if complaint]
    if complaints:
        raise InputError(f"the problem is too large for NUTS. {' '.join(complaints)}")


def _of_network(model: Surrogate, data: Data) -> str:
    if latent_count(model) <= _MAX_LATENTS:
        return ""
    complaint = (
        f"It takes at most {_MAX_LATENTS:,} latent variables, and this model has {latent_count(model):,}"
    )
    options = small_sizes(model) | ({"noise": "learned"} if FIELD in model.priors() else {})
    with isolated(0, torch.device("cpu")):
        smaller = latent_count(model.rebuilt(data[:_MAX_OBSERVATIONS], **options))
    if smaller > _MAX_LATENTS:
        return f"{complaint}; use a smaller network of your own, or fewer outputs."
    given = ", ".join(f"{name}={size!r}" for name, size in options.items())
    return f"{complaint}; with {given} it has {smaller:,}."


def _of_data(model: Surrogate, data: Data) -> str:
    outputs = 1 if model.classes else data.points * model.signature.channels
    each = max(outputs, math.prod(getattr(model, "grid", ())) // _PIXELS_AN_OBSERVATION)
    each += sum(len(equation.points) * len(equation.noise) for equation in equations_of(model))
    if len(data) * each <= _MAX_OBSERVATIONS:
        return ""
    complaint = f"It takes at most {_MAX_OBSERVATIONS:,} observations, and each function counts as {each:,}"
    if most := _MAX_OBSERVATIONS // each:
        return f"{complaint}; of the {len(data):,} functions, keep at most {most:,} (--select 0:{most})."
    return f"{complaint}; keep fewer points of each."
