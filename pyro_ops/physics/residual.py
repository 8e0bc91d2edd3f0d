"""An equation's residual as a term, and the known solutions beside it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.columns import decode
from pyro_ops.errors import InputError, require_positive
from pyro_ops.likelihoods import Latents, Likelihood
from pyro_ops.likelihoods.base import Noise, Output
from pyro_ops.models import Surrogate
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.terms import Outputs, Particles, Subsample, Term, plate
from pyro_ops.physics.derivatives import Derivatives, Points, network_derivatives
from pyro_ops.physics.solution import Solution

Residuals = Float[Tensor, "draws functions points equations"]

_STEPS, _FUNCTIONS_A_STEP, _POINTS_A_STEP = 8000, 64, 384


@dataclass(frozen=True, eq=False)
class Residual:
    """Evidence that `function(u, inputs, points)` is zero at `points`, for every input function.

    Args:
        function: of a `Solution`, the inputs `(functions, sensors…)` and some of the points `(n, dim)`, all
            in the user's units. It returns a tensor shaped as `u.value` is without its channels; or several
            equations, as a tuple of those or along a last axis.
        points: `(points, dim)`, or any other form that `Data` takes for shared coordinates.
        noise: the residual's standard deviation, or one for each equation. Left out, `fit` measures it.
        name: of its Pyro site, and in the summary. Left out, it is the function's.
    """

    function: Callable[[Solution, Any, Points], Tensor | Sequence[Tensor]]
    points: Any
    _: KW_ONLY
    noise: float | Sequence[float] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or self.points is None:
            raise InputError("Residual takes a function of (u, inputs, points), and then the points")
        for level in self.noise if isinstance(self.noise, Sequence) else [self.noise]:
            require_positive(noise=level)

    def __deepcopy__(self, _: Any) -> "Residual":
        return self  # the user's function may hold anything


class _Gaussian(Likelihood):
    def distribution(self, output: Output, noise: Noise | None) -> dist.Distribution:
        return dist.Normal(output, noise, validate_args=False)

    def whiten(self, output: Output, noise: Noise | None) -> Output:
        assert noise is not None
        return output / noise


@dataclass(frozen=True, eq=False)
class Equation(Term):
    """A `Residual` that has been checked against a model. Its standard unit is its noise."""

    residual: Residual
    name: str
    points: Points  # in the user's units
    noise: Float[Tensor, " equations"]
    measured: bool = True

    fills_gaps = True
    max_probed_points = 1024

    def evaluate(
        self,
        signature: Signature,
        source: Callable[[Points], Derivatives],
        fields: tuple[Tensor, ...],
        points: Points,
    ) -> Residuals:
        """In the user's units, for any candidate solution of conformed inputs."""
        inputs = tuple(map(decode, fields, signature.input_columns))
        found = self.residual.function(
            Solution(signature, source, points), inputs[0] if len(inputs) == 1 else inputs, points
        )
        parts: list[Any] = list(found) if isinstance(found, tuple | list) else [found]
        wanted = (len(fields[0]), len(points))
        for part in parts or [None]:
            if not (isinstance(part, Tensor) and part.ndim in (3, 4) and part.shape[1:3] == wanted):
                what = f"shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part).__name__
                raise InputError(
                    f"the residual {self.name} gave {what} for {wanted[0]} functions at {wanted[1]} points;"
                    f" it must give (draws, {wanted[0]}, {wanted[1]}) as u.value does, or a tuple of those"
                )
            if not part.is_floating_point():
                raise InputError(f"the residual {self.name} gave {part.dtype}; it must give real numbers")
        parts = [part if part.ndim == 4 else part[..., None] for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def of_network(self, model: Surrogate, latents: Latents, batch: Batch) -> Residuals:
        source = partial(network_derivatives, model, latents, batch.fields)
        return self.evaluate(model.signature, source, batch.fields, batch.locations)

    def of_mean(
        self, model: Surrogate, latents: Latents, batch: Batch
    ) -> Float[Tensor, "functions points equations"]:
        """Of the draws' mean solution, which for a nonlinear equation is not their mean residual."""

        def source(points: Points) -> Derivatives:
            each = network_derivatives(model, latents, batch.fields, points)
            return lambda axes: each(axes).mean(0, keepdim=True)

        return self.evaluate(model.signature, source, batch.fields, batch.locations)[0]

    def source(self, model: Surrogate, data: Data) -> Data:
        device, shape = data.fields[0].device, (len(data), len(self.points), len(self.noise))
        zeros = torch.zeros((), dtype=torch.float32, device=device).expand(shape)
        return data.replace(coords=self.points.to(device), values=zeros, labels=None, padding=None, rows=None)

    def respond(self, model: Surrogate, latents: Latents, batch: Batch) -> tuple[Output, Noise]:
        standard = (self.of_network(model, latents, batch) / self.unit(model)).float()
        return standard, standard.new_ones(1, 1, 1, len(self.noise))

    def likelihood(self, model: Surrogate) -> Likelihood:
        return _Gaussian()

    def targets(self, model: Surrogate, source: Data) -> Tensor:
        assert source.values is not None
        return source.values

    def unit(self, model: Surrogate) -> Float[Tensor, " equations"]:
        return self.noise.to(model.device, non_blocking=True)  # an ordinary copy would make a GPU wait

    def observe(
        self, model: Surrogate, particles: Particles, data: Data, batch: Subsample, point_batch: Subsample
    ) -> Tensor:
        """`point_batch` counts the data's points, so it only says whether to take a subset of these."""
        some = (model.training or point_batch is not None) and len(self.points) > _POINTS_A_STEP
        count, device = _POINTS_A_STEP if some else None, model.device
        function_plate, functions = plate(f"{self.name}_functions", len(data), batch, -2, device)
        point_plate, points = plate(f"{self.name}_points", len(self.points), count, -1, device)
        locations = self.points.to(device, non_blocking=True)[points]
        chosen = Batch(tuple(field[functions] for field in data.fields), locations, None)
        residuals = particles.shaped(self.of_network(model, particles.latents, chosen), 3)
        law = dist.Normal(residuals, self.unit(model), validate_args=False).to_event(1)
        with function_plate, point_plate:
            pyro.sample(self.name, law, obs=residuals.new_zeros(()).expand(residuals.shape[-3:]))
        return residuals

    def schedule(self, schedule: Schedule, data: Data) -> Schedule:
        """A fixed, long schedule, since an equation's accuracy is limited by the steps and not by data."""
        batch = min(schedule.batch or len(data), _FUNCTIONS_A_STEP)
        point_batch = min(schedule.point_batch or data.points, _POINTS_A_STEP)
        return replace(schedule, steps=_STEPS, batch=batch, point_batch=point_batch)


@dataclass(frozen=True)
class Solutions(Outputs):
    """The outputs of the functions that have any. They are batched apart, since they may be very few."""

    measured: bool = True
    max_probed_points = 1024

    def source(self, model: Surrogate, data: Data) -> Data:
        return data.solved

    def observe(
        self, model: Surrogate, particles: Particles, data: Data, batch: Subsample, point_batch: Subsample
    ) -> Tensor:
        if data.values is None or len(data.solved) == len(data):
            return super().observe(model, particles, data, batch, point_batch)
        if not data.solved:
            return data.values.new_zeros(*particles.shape, 0, data.points)
        count = len(batch) if isinstance(batch, Tensor) else batch
        return super().observe(model, particles, data.solved, count, point_batch)


def equations_of(model: Surrogate) -> list[Equation]:
    return [term for term in model.terms if isinstance(term, Equation)]
