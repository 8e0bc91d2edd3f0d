"""Giving a model a user's residuals, after checking that the two suit each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.data.columns import encode
from pyro_ops.errors import InputError
from pyro_ops.isolation import isolated
from pyro_ops.likelihoods import LocationScale
from pyro_ops.models import Surrogate
from pyro_ops.models.linearisable import Linearisable
from pyro_ops.physics.correction import residual_changes
from pyro_ops.physics.derivatives import Derivatives, Points, differentiated, network_values
from pyro_ops.physics.residual import Equation, Residual, Solutions, equations_of
from pyro_ops.physics.units import with_guessed_units

# Unlike one another, so that an axis in the wrong place shows.
_DRAWS, _FUNCTIONS, _POINTS = 2, 3, 7
RESOLUTION = 1e-7  # of single precision, in standard units


def residuals_for(model: Surrogate, terms: Any) -> tuple[Residual, ...]:
    """The user's `terms`, checked; or else those that the model has."""
    listed = [terms] if isinstance(terms, Residual) else terms
    if not isinstance(listed, Sequence) or not all(isinstance(term, Residual) for term in listed):
        raise InputError("terms must be a list of pyro_ops.Residual(function, points)")
    if listed and not model.differentiable:
        raise InputError(
            f"{type(model).__name__} has no derivatives in its coordinates, which a residual needs; use a"
            " DeepONet, or an Architecture of your own"
        )
    return tuple(listed or (equation.residual for equation in equations_of(model)))


def with_residuals(model: Surrogate, data: Data, residuals: Sequence[Residual]) -> Surrogate:
    """A copy whose terms are the known solutions and these. A noise that was not given is 1."""
    model, taken, equations = model.copied(), {"obs", "mean", *model.priors()}, []
    for number, residual in enumerate(residuals):
        name = residual.name or getattr(residual.function, "__name__", "")
        if residual.name in taken:
            raise InputError(f"the model already has a site called {name}; give the residual another name")
        if name in taken or not (residual.name or name.isidentifier()):
            name = f"residual{number}"
        taken.add(name)
        equations.append(equation_for(model, data, residual, name))
    measured = isinstance(model.likelihood, LocationScale) and model.likelihood.fixed is None
    model.terms = (Solutions(measured), *equations)
    return model


def prepared(model: Surrogate, data: Data, residuals: Sequence[Residual]) -> Surrogate:
    """A new model with these residuals, in standard units that suit them and `data`."""
    model = with_residuals(model.rebuilt(data, **model.options_for_derivatives()), data, residuals)
    model, data = spanning(model, data), data.to(model.device)
    require_pointwise(model, data)
    require_linearisable(model, data)
    return with_guessed_units(model, data)


def with_given_noise(model: Surrogate, data: Data, residuals: Sequence[Residual]) -> Surrogate:
    """As `prepared`, for a sampler, which measures no noise level."""
    if any(residual.noise is None for residual in residuals):
        raise InputError(
            "a sampler needs each residual's noise. Give Residual(…, noise=σ); or let fit measure it, and"
            " sample that posterior's .model without terms"
        )
    model = prepared(model, data, residuals)
    if data.solved or not model.noise_left_open:
        return model
    # With no outputs, a learned noise would keep its vague prior and swamp the intervals.
    return model.with_noise((RESOLUTION * model.scaling.outputs.scale).tolist())


def described(model: Surrogate) -> dict[str, dict[str, Any]]:
    """Each residual by its name, for the summary, which is how a model file holds it."""
    return {own.name: {"noise": own.noise.tolist(), "points": len(own.points)} for own in equations_of(model)}


def restored(
    model: Surrogate, data: Data, residuals: Sequence[Residual], fitted: dict[str, dict[str, Any]]
) -> Surrogate:
    """A loaded model with the user's residuals again, at the noise levels that `described` gave."""
    model = with_residuals(model, data, residuals)
    equations = equations_of(model)
    given, wanted = (
        [f"{name} ({own['points']} points, {len(own['noise'])} equations)" for name, own in each.items()]
        for each in (described(model), fitted)
    )
    if given != wanted:
        raise InputError(
            f"it was fitted to the residuals {', '.join(wanted) or 'of no equation'}, but terms holds"
            f" {', '.join(given)}; give those that fit was given, or leave terms out"
        )
    levels = (torch.tensor(own["noise"], dtype=torch.float64) for own in fitted.values())
    model.terms = (
        Solutions(model.noise_left_open),
        *(replace(own, noise=level) for own, level in zip(equations, levels, strict=True)),
    )
    return model


def equation_for(model: Surrogate, data: Data, residual: Residual, name: str) -> Equation:
    signature = model.signature
    try:
        asked = model.placed(signature.restore(data[:1]).at(residual.points))
    except InputError as error:
        raise InputError(f"the points of the residual {name} cannot be used: {error}") from error
    points = signature.restore(asked).coords
    assert points is not None
    points = points.reshape(-1, signature.dim).to(model.device)
    equation = Equation(residual, name, points, torch.ones(1), residual.noise is None)
    fields = tuple(field[:_FUNCTIONS].to(model.device) for field in data.fields)
    count = _count_equations(model, equation, fields)
    given = 1.0 if residual.noise is None else residual.noise
    noise = torch.tensor(given, dtype=torch.float64).flatten()
    if len(noise) not in (1, count):
        raise InputError(f"the residual {name} has {count} equations, but its noise has {len(noise)} values")
    return replace(equation, noise=noise.expand(count).clone())


def _count_equations(model: Surrogate, equation: Equation, fields: tuple[Tensor, ...]) -> int:
    """Try the user's function, so that a mistake in it is named before any training."""

    def ones(points: Points) -> Derivatives:
        shape = (_DRAWS, len(fields[0]), len(points), model.signature.channels)
        return lambda axes: torch.ones(shape, dtype=torch.float64, device=points.device, requires_grad=True)

    points = equation.points[:_POINTS]
    try:
        with torch.enable_grad():
            found = equation.evaluate(model.signature, ones, fields, points)
    except InputError:
        raise
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        channels = (model.signature.channels,) * (
            model.signature.channel_axis or model.signature.channels > 1
        )
        raise InputError(
            f"the residual {equation.name} failed ({error}). It is called as function(u, inputs, points), on"
            f" torch tensors and on any subset of its points: here u.value was"
            f" {(_DRAWS, len(fields[0]), len(points), *channels)}, with a first axis of draws, the inputs"
            f" {', '.join(str(tuple(field.shape)) for field in fields)} and the points {tuple(points.shape)}"
        ) from error
    if len(found) != _DRAWS or not found.requires_grad:
        raise InputError(
            f"the residual {equation.name} does not follow from u; compute it with torch from u.value and"
            " u.d(…), and keep their first axis, which counts the draws"
        )
    return found.shape[-1]


def spanning(model: Surrogate, data: Data) -> Surrogate:
    """A copy of an untrained model, whose standard coordinates cover its equations' points too."""
    assert data.coords is not None
    model, columns = model.copied(), model.signature.coord_columns
    points = [data.coords.flatten(0, -2), *(encode(own.points, columns) for own in equations_of(model))]
    model.span(torch.cat([own.to(model.device, torch.float64) for own in points]))
    return model


def require_pointwise(model: Surrogate, data: Data) -> None:
    """Derivatives are taken by moving all the points at once, which is wrong if a network mixes them."""
    fields, points = data[:_FUNCTIONS].fields, torch.cat([own.points.double() for own in equations_of(model)])
    with isolated(0, model.device), torch.no_grad():
        # Moved from the start, where a last layer may be zero.
        latents = {
            name: (own + 0.1 * torch.randn_like(own))[None] for name, own in model.initial_values().items()
        }
        values: Callable[[Points], Tensor] = partial(network_values, model, latents, fields)
        points = points[torch.randperm(len(points))[:_POINTS]]
        try:
            together, alone = values(points), values(points[:1])
            differentiated(values, points, (0, 0))
        except RuntimeError as error:
            raise InputError(
                f"{type(model).__name__} cannot give derivatives at any points, which a residual needs"
                f" ({str(error).splitlines()[0]}); use a DeepONet"
            ) from error
    if (together[:, :, :1] - alone).abs().max() > 1e-3 * together.std():
        raise InputError(
            f"the value of {type(model).__name__} at one point depends on the other points, so it has no"
            " derivatives for a residual; use a DeepONet, or another network that treats each point by itself"
        )


def require_linearisable(model: Surrogate, data: Data) -> None:
    """Refuse now, and not after training, a function whose error bars could not be computed."""
    assert isinstance(model, Linearisable)
    with isolated(0, model.device), torch.no_grad():
        latents = {name: own[None] for name, own in model.initial_values().items()}
        for equation in equations_of(model):
            batch = equation.source(model, data[:_FUNCTIONS]).batch(points=slice(_POINTS))
            try:
                residual_changes(model, equation, latents, model.joined(latents).repeat(_DRAWS, 1), batch)
            except RuntimeError as error:
                raise InputError(
                    f"the residual {equation.name} does not run under torch.func's vmap and jvp, which error"
                    f" bars need ({str(error).splitlines()[0]}); write it with torch's own operations"
                ) from error
