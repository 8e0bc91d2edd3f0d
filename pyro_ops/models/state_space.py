"""A Bayesian nonlinear state-space model of records in time."""

import math
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from pyro import poutine
from torch import Tensor

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.columns import Columns
from pyro_ops.data.histories import NO_PARAMETERS, Records
from pyro_ops.errors import InputError, few, require_count
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.base import Output
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.scaling import Affine
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block, Surrogate
from pyro_ops.models.terms import Subsample, plate
from pyro_ops.statespace.marquardt import Estimate
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.recurrence import Recurrence, weight_count
from pyro_ops.statespace.search import MAX_ORDER, MAX_WIDTH
from pyro_ops.statespace.starts import TYPICAL, Start, StatePrior, at_rest, warmed_up
from pyro_ops.statespace.windows import Windows

INITIAL_STATE = "initial_state"
_MAX_SIGNALS = 64
_SAME_RATE = 2e-3  # which forgives rounded times
_ONLY_RECORDS = (
    "a state-space model runs through whole records, so this is not available for it; it has fit, predict,"
    " evaluate, nuts, report, export and to_arviz"
)


class _FreeRun(torch.autograd.Function):
    """The recurrence, differentiable once in the weights and the starting states."""

    @staticmethod
    def forward(
        context: Any, weights: Tensor, start: Tensor, network: Recurrence, inputs: np.ndarray
    ) -> Tensor:
        context.run = network.with_weights(weights.detach().cpu().numpy()).run(
            inputs, start.detach().cpu().numpy()
        )
        return torch.from_numpy(context.run.outputs).to(weights.device, copy=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        gradients = context.run.pull_back(cotangent.detach().cpu().numpy())
        return *(torch.from_numpy(own).to(cotangent.device) for own in gradients), None, None


def _places(role: str, own: Columns, given: Columns) -> list[int]:
    """Where each of the model's columns is among those given: by name, or else by position."""
    names = [column.bare_name for column in given]
    if all(names.count(column.bare_name) == 1 for column in own) and (own or not given):
        places = [names.index(column.bare_name) for column in own]
    elif len(own) == len(given) and not (len(own) > 1 and {c.bare_name for c in own} & {*names}):
        places = list(range(len(own)))
        if len(own) > 1 and all(column.in_header for column in (*own, *given)):
            raise InputError(f"the {role} are {few(names)}, but the model's are {few(c.name for c in own)}")
    else:
        wanted = few(column.name for column in own) or "none"
        raise InputError(
            f"the {role} are {few(names) or 'none'}, but the model's are {wanted}; give the same"
        )
    for column, other in zip(own, (given[place] for place in places), strict=True):
        if column.unit and other.unit and column.unit != other.unit:
            raise InputError(
                f"{other.name} is in {other.unit}, but the model's is in {column.unit}; convert it"
            )
    return places


class StateSpace(Surrogate):
    """A causal model with a state, for `records` of any length. docs/records.md gives its equations.

    Its sites are "weights", "log_noise", and for each record "initial_state" and "obs".

    Args:
        order: how many states. Left out, `fit` chooses.
        width: how many hidden units; 0 is a linear model. Left out, `fit` chooses.
    """

    kind = "state-space"
    guides = ("gauss-newton", "mean-field", "point")
    input_ends: Float[Tensor, "2 inputs"]  # the lowest and highest in training, in the user's units
    output_ends: Float[Tensor, "2 outputs"]
    time_step: Float[Tensor, ""]  # NaN if training had no times
    rates: Float[Tensor, " order"]
    prior_mean: Float[Tensor, " weights"]
    prior_scales: Float[Tensor, " weights"]
    state_mean: Float[Tensor, " order"]
    state_precision: Float[Tensor, "order order"]
    typical_states: Float[Tensor, "typical order"]
    training_noise: Float[Tensor, "3 outputs"]  # the fields of a `Noise`
    kept_errors: Float[Tensor, " outputs"]  # the share of each error that the next keeps
    from_origin: Float[Tensor, ""]  # 1 if all training records began alike, in the state zero

    def __init__(self, data: Data | Signature, *, order: int | None = None, width: int | None = None) -> None:
        require_count(MAX_ORDER, order=order)
        require_count(MAX_WIDTH, width=width or None)
        super().__init__(data, {"order": order, "width": width}, "learned")
        self.order, self.width = order or 2, 6 if width is None else width
        self.parameter_columns = tuple(c for c in self.signature.input_columns[0] if c != NO_PARAMETERS)
        self.signal_columns = self.signature.coord_columns[1:]
        inputs, outputs = len(self.signal_columns) + len(self.parameter_columns), self.signature.channels
        if inputs + outputs > _MAX_SIGNALS:
            raise InputError(
                f"there are {inputs} inputs and parameters and {outputs} outputs, and a state-space model"
                f" takes {_MAX_SIGNALS} in all; check that time is axis 1, or for a field use --trajectories"
            )
        size, self.input_units = weight_count(self.order, self.width, inputs, outputs), Affine((inputs,))
        buffers = {
            "input_ends": torch.zeros(2, inputs),
            "output_ends": torch.zeros(2, outputs),
            "time_step": torch.full((), math.nan),
            "rates": torch.full((self.order,), 0.1),
            "prior_mean": torch.zeros(size),
            "prior_scales": torch.full((size,), 0.3),
            "state_mean": torch.zeros(self.order),
            "state_precision": torch.eye(self.order),
            "typical_states": torch.zeros(TYPICAL, self.order),
            "training_noise": torch.ones(3, outputs) * torch.tensor([[1.0], [1.0], [0.0]]),
            "kept_errors": torch.zeros(outputs),
            "from_origin": torch.zeros(()),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value.double())
        if isinstance(data, Records):
            self._measure(data.to("cpu"))

    def _measure(self, data: Any) -> None:
        inputs, outputs = self._inputs(data)[~data.padding], data.values.flatten(0, 1)
        self.input_ends = torch.stack(inputs.aminmax(dim=0))
        self.output_ends = torch.stack(
            [outputs.nan_to_num(math.inf).amin(0), outputs.nan_to_num(-math.inf).amax(0)]
        )
        varies, size = self.input_ends[1] > self.input_ends[0], self.input_ends[0].abs()
        self.input_units.shift = inputs.mean(0).where(varies, self.input_ends[0])
        self.input_units.scale = inputs.std(0, correction=0).where(varies, size.where(size > 0, 1))
        self.time_step.fill_(data.step or math.nan)
        # Each linear state decays, so that a draw from the prior is usually stable.
        self.network(self.prior_mean).outer[range(self.order), range(self.order)] = -1

    @classmethod
    def learnable(cls, data: Any) -> Any:
        if not isinstance(data, Records | Signature):
            raise InputError(
                "a state-space model needs records in time; pass --records, or use pyro_ops.records"
            )
        return data

    def placed(self, data: Data) -> Records:
        data = self.learnable(data)
        assert isinstance(data, Records)
        own_step, (time, *given) = float(self.time_step), data.coord_columns
        unit = self.signature.coord_columns[0].unit
        if data.step and (abs(data.step / own_step - 1) > _SAME_RATE or "" != unit != time.unit != ""):
            steps = (f"{data.step:.6g} {time.unit}".strip(), f"{own_step:.6g} {unit}".strip())
            raise InputError(f"the time step is {steps[0]}, but the model's is {steps[1]}; resample to that")
        if data.columns == self.signature.columns:
            return data.replace(channel_axis=self.signature.channel_axis)
        signals = _places("inputs", self.signal_columns, tuple(given))
        parameters = _places("parameters", self.parameter_columns, data.parameter_columns)
        values = data.values
        if values is not None:
            values = values[..., _places("outputs", self.signature.output_columns, data.output_columns)]
        return data.replace(
            coords=data.coords[..., [0, *(place + 1 for place in signals)]],
            fields=(data.fields[0][:, parameters or [0]],),
            values=values,
            coord_columns=self.signature.coord_columns,
            input_columns=self.signature.input_columns,
            output_columns=self.signature.output_columns,
            channel_axis=self.signature.channel_axis,
        )

    @staticmethod
    def _inputs(data: Records) -> Float[Tensor, "records times inputs"]:
        return torch.cat([data.signals, data.parameters[:, None].expand(-1, data.points, -1)], -1)

    def standard(self, data: Any) -> Windows:
        """Conformed records in standard units and double precision."""

        def timewise(values: Tensor, units: Affine) -> np.ndarray:
            return (
                ((values.cpu() - units.shift.cpu()) / units.scale.cpu())
                .transpose(0, 1)
                .detach()
                .cpu()
                .numpy()
            )

        inputs = timewise(self._inputs(data), self.input_units) * ~data.padding.T[..., None].cpu().numpy()
        if data.values is None:
            return Windows.whole(inputs, np.full((*inputs.shape[:2], self.signature.channels), np.nan))
        return Windows.whole(inputs, timewise(data.values, self.scaling.outputs))

    def network(self, weights: Float[Tensor, " weights"]) -> Recurrence:
        sizes = self.width, len(self.input_units.shift), self.signature.channels
        return Recurrence(weights.detach().double().cpu().numpy(), self.rates.cpu().numpy(), *sizes)

    @property
    def state_prior(self) -> StatePrior:
        return StatePrior(
            *(own.cpu().numpy() for own in (self.state_mean, self.state_precision, self.typical_states))
        )

    def adopt(self, estimate: Estimate) -> None:
        """Take the priors of an estimate of this order and width."""
        values = {
            "rates": estimate.network.rates,
            "prior_mean": estimate.centre,
            "prior_scales": estimate.scales,
            "training_noise": np.stack(estimate.noise._replace(span=estimate.weighting.span)),
            "kept_errors": estimate.noise.kept,
            "from_origin": np.array(float(estimate.from_origin)),
        }
        values |= zip(("state_mean", "state_precision", "typical_states"), estimate.state_prior, strict=True)
        for name, value in values.items():
            self.get_buffer(name).copy_(torch.from_numpy(value))

    def starting_states(self, weights: Float[Tensor, " weights"], data: Records) -> Start:
        """Of conformed records, given all their outputs."""
        warm_up = 0 if data.values is None or self.from_origin else data.points
        return self.start(self.network(weights), self.standard(data), warm_up)

    def start(self, network: Recurrence, records: Windows, warm_up: int) -> Start:
        """From the first `warm_up` outputs, or with none, from rest."""
        if warm_up:
            noise = Noise(*self.training_noise.cpu().numpy())
            return warmed_up(
                network, self.state_prior, noise, records.inputs[:warm_up], records.outputs[:warm_up]
            )
        if self.from_origin:
            return Start.at_origin(network, records.inputs.shape[1])

        def zero(ends: Tensor, units: Affine) -> np.ndarray:
            """In standard units; or NaN if training was nowhere near it, as with a temperature in kelvin."""
            near = (ends[0] - 0.1 * units.scale <= 0) & (ends[1] + 0.1 * units.scale >= 0)
            return (-units.shift / units.scale).where(near, math.nan).detach().cpu().numpy()

        steady = zero(self.input_ends, self.input_units)
        steady[len(self.signal_columns) :] = np.nan
        steady = np.where(np.isnan(steady), records.inputs[0], steady)
        return at_rest(network, self.state_prior, steady, zero(self.output_ends, self.scaling.outputs))

    def forward(self, data: Data, batch: Subsample = None, point_batch: Subsample = None) -> Tensor:
        """Returns the free run in the user's units. `batch` subsamples the records.

        The noise is a first-order autoregression. What colour that leaves says less than white noise would,
        so the likelihood is scaled down.
        """
        if point_batch is not None:
            raise InputError(
                "a record is run whole, so its times cannot be subsampled; leave out point_batch"
            )
        data = self.placed(data).to(self.device)
        drawn = {name: pyro.sample(name, prior) for name, prior in self.priors().items()}
        record_plate, chosen = plate("records", len(data), batch, -1, self.device)
        data, units = data[chosen], self.scaling.outputs
        with record_plate:
            starts = pyro.sample(INITIAL_STATE, self.initial_state_prior()).double()
            weights, inputs = drawn[WEIGHTS].double(), self.standard(data).inputs
            particles = torch.broadcast_shapes(weights.shape[:-1], starts.shape[:-1])[:-1]
            weights = weights.expand(*particles, 1, -1).flatten(0, -2)
            starts = starts.expand(*particles, -1, -1).reshape(len(weights), len(data), -1)
            network = self.network(self.prior_mean)
            runs = [_FreeRun.apply(*pair, network, inputs) for pair in zip(weights, starts, strict=True)]
            mean = units.restore(torch.stack(runs).transpose(1, 2)).reshape(
                *particles, len(data), data.points, -1
            )
            noise = units.scale * drawn[LEVEL].exp().unsqueeze(-2)
            if data.values is None:
                pyro.deterministic("mean", mean, event_dim=2)
                pyro.sample("obs", dist.Normal(mean, noise, validate_args=False).to_event(2))
                return mean
            seen = ~data.values.isnan()
            errors = (data.values.nan_to_num() - mean).where(seen, 0)
            kept = (
                self.kept_errors
                * seen.roll(1, 1)
                * (torch.arange(data.points, device=self.device) > 0)[:, None]
            )
            centre, noise = mean.where(seen, 0) + kept * errors.roll(1, -2), noise * (1 - kept**2).sqrt()
            law = dist.Normal(centre, noise, validate_args=False).mask(seen).to_event(2)
            with poutine.scale(scale=1 / float(self.training_noise[1].max())):
                pyro.sample("obs", law, obs=data.values.nan_to_num())
        return mean

    def initial_state_prior(self) -> dist.Distribution:
        """That of the states in training. If every record began alike, it is a thousand times narrower."""
        mean, narrowing = (1 - self.from_origin) * self.state_mean, 1 + 1e6 * self.from_origin
        return dist.MultivariateNormal(
            mean, precision_matrix=narrowing * self.state_precision, validate_args=False
        )

    def network_priors(self) -> dict[str, dist.Distribution]:
        return {WEIGHTS: dist.Normal(self.prior_mean, self.prior_scales, validate_args=False).to_event(1)}

    def initial_network_values(self) -> dict[str, Tensor]:
        return {WEIGHTS: self.prior_mean + 0.1 * self.prior_scales * torch.randn_like(self.prior_mean)}

    def config(self) -> dict[str, Any]:
        return {"order": self.order, "width": self.width}

    def schedule(self, data: Data) -> Schedule:
        return Schedule(steps=2000, batch=None, rate=1e-3, draws=256)

    def network_output(self, latents: Latents, batch: Batch) -> Output:
        raise InputError(_ONLY_RECORDS)

    def block(self, data: Data, draws: int) -> Block:
        raise InputError(_ONLY_RECORDS)
