"""What every model shares: Gaussian priors, standard units and a list of terms."""

import copy
import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Records, Signature, Stream
from pyro_ops.data.screening import findings
from pyro_ops.devices import plain_torch
from pyro_ops.errors import Caution, InputError
from pyro_ops.imputation import SensorModel
from pyro_ops.isolation import state_for_a_copy, unique_name
from pyro_ops.likelihoods import Categorical, Gaussian, Latents, Likelihood, NoiseOption
from pyro_ops.likelihoods.base import Noise, Output
from pyro_ops.models.hyperprior import Hyperprior
from pyro_ops.models.scaling import Scaling
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.terms import Labels, Outputs, Particles, Subsample, Term, with_draws
from pyro_ops.networks.part import Matrices


class Block(NamedTuple):
    """How much a prediction computes at once."""

    draws: int
    functions: int
    points: int


def centred_normal(scale: Tensor, *shape: int) -> dist.Distribution:
    zero = scale.new_zeros(()).expand(shape)
    return dist.Normal(zero, scale.expand(shape), validate_args=False).to_event(len(shape))


def _refuse_records(data: Any) -> None:
    if isinstance(data, Records):
        raise InputError("records in time need --model state-space, since no other model has a memory")


def _on_the_cpu(constructor: Callable[..., None]) -> Callable[..., None]:
    """A model measures its data on the CPU, whatever torch's defaults are, and is moved afterwards.

    Of a stream, it measures the sample.
    """

    @functools.wraps(constructor)
    def construct(model: Any, *given: Any, **named: Any) -> None:
        given = tuple(argument.sample if isinstance(argument, Stream) else argument for argument in given)
        if isinstance(named.get("data"), Stream):
            named["data"] = named["data"].sample
        outline = any(isinstance(argument, Signature) for argument in given)  # `load` sizes one up on "meta"
        with nullcontext() if outline else plain_torch():
            constructor(model, *given, **named)

    return construct


class Surrogate(nn.Module, ABC):
    """A Pyro model, called as `model(data)`, that observes the site "obs" in the user's units.

    A subclass gives the priors and the network; most need only subclass `Architecture`. It is built
    from `Data`, whose scales it takes, or from a bare `Signature` and its `config()` when a saved
    state is about to be loaded into it.
    """

    kind: ClassVar[str]  # its name on the command line and in a model file
    guides: tuple[str, ...]  # the guides that suit it, the default first
    noise_model: ClassVar[type[Likelihood]] = Gaussian  # the likelihood of a regression
    pointwise: ClassVar[bool] = False  # whether it can predict at some points without the others
    differentiable: ClassVar[bool] = False  # whether a residual may ask for derivatives in the coordinates
    always_ranged: ClassVar[bool] = False  # whether novelty judges parameters' ranges beside a long input
    likelihood: Likelihood
    hyperprior: Hyperprior | None = None  # latent scales, which multiply one site's Gaussian prior
    terms: tuple[Term, ...]  # its evidence, the data's own outputs first
    default_coords: Float[Tensor, "points dim"] | None
    arguments: dict[str, Any]  # those after `data` that the outermost constructor was given

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _on_the_cpu(cls.__init__)  # type: ignore[method-assign]

    def __new__(cls, *given: Any, **named: Any) -> Self:
        # Noted here, so that a subclass's own arguments are not lost when `fit` or `load` builds it again.
        model = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[2:]
        vars(model)["arguments"] = dict(zip(names, given[1:], strict=False)) | named
        model.arguments.pop("data", None)
        return model

    def __init__(
        self, data: Data | Signature, options: dict[str, Any], noise: NoiseOption, classifies: bool = False
    ) -> None:
        """`options` are the subclass's keyword arguments as the user gave them."""
        super().__init__()
        if not isinstance(data, Data | Signature):
            raise InputError(f"a model is built from pyro_ops.Data, not from {type(data).__name__}")
        data = self.learnable(data)
        self.options, self.noise_left_open = options, options.get("noise") is None
        self.training = False  # `fit` sets it for its steps
        self.store_name = unique_name(self.kind)
        self.signature = signature = Signature.of(data) if isinstance(data, Data) else data
        self.classes = signature.classes if classifies else None
        self.scaling = Scaling(signature)
        points = torch.Size(signature.point_shape).numel()
        coords = torch.zeros(points, signature.dim, dtype=torch.float64) if signature.shared_coords else None
        self.sensors = SensorModel() if signature.missing_sensors else None
        if isinstance(data, Data):
            data = findings(signature.conform(data, data.coords))[0]  # a failed run must not set the scale
            data = self.sensors.measure(data).filled(data) if self.sensors else data
            self.scaling.measure(data.to("cpu"))
            if coords is not None and data.coords is not None:
                coords.copy_(data.coords)
        self.register_buffer("default_coords", coords)
        self.likelihood = Categorical() if self.classes else self._regression(noise)
        self.terms = (Labels() if self.classes else Outputs(),)

    @abstractmethod
    def network_priors(self) -> dict[str, dist.Distribution]:
        """The network's sample sites. Each prior is Gaussian, with no batch shape."""

    @abstractmethod
    def initial_network_values(self) -> dict[str, Tensor]:
        """Where a guide's means, or a chain, should start. Random, from torch's generator."""

    @abstractmethod
    def network_output(self, latents: Latents, batch: Batch) -> Output:
        """From an encoded batch: standard means, or logits. A pure function."""

    @abstractmethod
    def config(self) -> dict[str, Any]:
        """JSON keyword arguments that build this same architecture from the signature alone."""

    @abstractmethod
    def schedule(self, data: Data) -> Schedule:
        """The default training for these functions."""

    @abstractmethod
    def block(self, data: Data, draws: int) -> Block:
        """The largest piece of a prediction that is quick and small in memory."""

    def network_matrices(self) -> dict[str, Matrices]:
        """For each flat site or flat parameter, by name, the weight matrices that it holds."""
        return {}

    def encode(self, batch: Batch) -> Batch:
        """What the network reads. It depends on no weight, so it is computed once for all draws."""
        return self.scaling(batch)

    def read_inputs(self, fields: tuple[Tensor, ...]) -> tuple[Float[Tensor, "functions ..."], ...]:
        """Each input in the units in which the network reads it, which is how novelty judges it."""
        return self.scaling.inputs(fields)

    def augment(self, batch: Batch) -> Batch:
        """Perturb an encoded batch, when the model is called in training mode. A prediction never is."""
        return batch

    def interpolation_std(self, batch: Batch) -> Float[Tensor, "#functions #points channels"] | None:
        """Error that no weight describes, from a fixed basis between its points, in standard units."""
        return None

    def cautions(self, data: Data) -> list[Caution]:
        """Warnings about a prediction for `data` that are particular to this kind of model."""
        return []

    @classmethod
    def learnable(cls, data: Any) -> Any:
        """`data`, with NaN for absent outputs if this model could be fitted to residuals instead."""
        _refuse_records(data)
        return data.with_gaps() if cls.differentiable and isinstance(data, Data) else data

    def options_for_derivatives(self) -> dict[str, Any]:
        """The options that `rebuilt` must change, for the network to have derivatives."""
        return {}

    def span(self, points: Float[Tensor, "points dim"]) -> None:
        """Make the standard coordinates of an untrained model cover these points."""
        self.scaling.measure_coords(points)

    @property
    def fills_gaps(self) -> bool:
        """Whether it has evidence about functions and points that have no outputs."""
        return any(term.fills_gaps for term in self.terms)

    @property
    def device(self) -> torch.device:
        return self.scaling.varies.device

    def priors(self) -> dict[str, dist.Distribution]:
        """Every latent site, in the order of sampling. `prior_given` applies any hyperprior to them."""
        hyper = self.hyperprior.laws(self.device) if self.hyperprior else {}
        return hyper | self.network_priors() | self.likelihood.priors()

    def prior_given(self, name: str, prior: dist.Distribution, drawn: Latents) -> dist.Distribution:
        """One of `priors`, given the values of the sites before it."""
        return self.hyperprior.given(name, prior, drawn) if self.hyperprior else prior

    def initial_values(self) -> dict[str, Tensor]:
        return self._with_other_sites(self.initial_network_values())

    def _with_other_sites(self, network: dict[str, Tensor]) -> dict[str, Tensor]:
        values = (
            (self.hyperprior.start if self.hyperprior else {}) | network | self.likelihood.initial_values()
        )
        return {name: value.to(self.device) for name, value in values.items()}

    def matrices(self) -> dict[str, Matrices]:
        return self.network_matrices() | self.likelihood.matrices()

    def rebuilt(self, data: Data, **changes: Any) -> Self:
        """A fresh model with the same options, which has seen nothing but `data`."""
        return type(self)(data, **(copy.deepcopy(self.arguments) | changes))

    def copied(self) -> Self:
        return copy.deepcopy(self, {id(self.default_coords): self.default_coords})  # known by identity

    def with_noise(self, noise: NoiseOption) -> Self:
        """A copy with another kind of noise."""
        model = self.copied()
        model.likelihood = self._regression(noise)
        return model

    def _regression(self, noise: NoiseOption) -> Likelihood:
        return self.noise_model(noise, self.signature, self.scaling.outputs.scale).to(self.device)

    def conform(self, data: Data) -> Data:
        return self.placed(data)

    def placed(self, data: Data) -> Data:
        """Conformed, with the points where the user put them, even if the model reads them elsewhere."""
        if not isinstance(data, Data):
            raise InputError(f"a model is called with pyro_ops.Data, not with {type(data).__name__}")
        _refuse_records(data)
        data = self.signature.conform(data, self.default_coords)
        if data.unfilled and self.sensors:
            return self.sensors.filled(data)
        if (data.unfilled and any(own.isnan().any() for own in data.fields)) or (
            data.unread is not None and not self.sensors
        ):
            raise InputError(
                "the inputs lack readings, and this model was not built for that; fit with --missing-sensors"
                " (missing_sensors=True to Data), even if the training inputs are complete"
            )
        return data

    def share_coords_with(self, data: Data) -> None:
        """If `data` is at the training points, give it this model's own tensor of them, in place.

        The model then recognises those points by identity, without comparing them at every step.
        """
        own = self.default_coords
        if own is not None and data.coords is not None and torch.equal(own, data.coords.double()):
            data.coords = own

    def observed(self, data: Data) -> Data:
        """As `conform`, for data that must have outputs."""
        data = self.conform(data)
        if data.values is None:
            raise InputError("the data has no outputs; name them with --outputs")
        if self.classes:
            self.signature.require_labels(data)
        return data

    def output(self, latents: Latents, encoded: Batch) -> Output:
        output = self.network_output(latents, encoded)
        return output if self.classes else output * self.scaling.varies

    def noise(self, latents: Latents, batch: Batch) -> Noise | None:
        """The noise's scale in standard units, for a batch in the user's units."""
        if self.classes:
            return None
        noise = self.likelihood.noise(latents, self.scaling(batch) if self.likelihood.reads_batch else batch)
        if noise is None:
            raise InputError(
                f"{type(self.likelihood).__name__} gives no noise, which a regression needs for its error"
                " bars; subclass pyro_ops.likelihoods.LocationScale, or define noise(latents, batch)"
            )
        return noise

    def respond(self, latents: Latents, batch: Batch) -> tuple[Output, Noise | None]:
        """For a batch in the user's units: the standard mean and noise, or logits and None."""
        encoded = self.encode(batch)
        return self.output(latents, self.augment(encoded) if self.training else encoded), self.noise(
            latents, batch
        )

    def forward(self, data: Data, batch: Subsample = None, point_batch: Subsample = None) -> Tensor:
        """Returns the mean in the user's units, or the logits.

        `batch` and `point_batch` subsample the functions and the points: a number, or indices.
        """
        data = self.conform(data)
        data = data if data.fields[0].device == self.device else data.to(self.device)
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                pyro.param(f"{self.store_name}.{name}", parameter)
        particles = self._sample_latents()
        outputs, *_ = [term.observe(self, particles, data, batch, point_batch) for term in self.terms]
        return outputs

    def _sample_latents(self) -> Particles:
        """Each site with one draw axis for whatever particle plates enclose the model, and their shape."""
        plates = 1 if self.classes else 2
        drawn: Latents = {}
        latents, particles = {}, torch.Size()
        for name, prior in self.priors().items():
            value = drawn[name] = pyro.sample(name, self.prior_given(name, prior, drawn))
            leading = value.shape[: value.ndim - len(prior.event_shape)]
            # Pyro's samplers move the latents in the likelihood's precision, which is double.
            latents[name] = value.reshape(-1, *prior.event_shape).float()
            # `Predictive` pads its draws with fewer axes than there are plates.
            shape = leading[:-plates] if leading[-plates:].numel() == 1 else leading[:1]
            particles = max(particles, shape, key=lambda size: (size.numel(), len(size)))
        latents = {name: with_draws(value, particles.numel()) for name, value in latents.items()}
        return Particles(latents, particles)

    def __getstate__(self) -> dict[str, Any]:
        return state_for_a_copy(self, self.kind)
