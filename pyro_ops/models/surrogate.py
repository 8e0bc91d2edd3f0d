"""What every model shares: Gaussian priors, standard units and a likelihood in plates."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.dataset import EVERYTHING, Selection
from pyro_ops.errors import InputError
from pyro_ops.isolation import state_for_a_copy, unique_name
from pyro_ops.models.noise import Noise, NoiseOption
from pyro_ops.models.scaling import Scaling
from pyro_ops.models.schedule import Schedule
from pyro_ops.networks.part import Matrices

Latents = dict[str, Float[Tensor, "draws *event"]]
Subsample = int | Int[Tensor, " chosen"] | None


class Block(NamedTuple):
    """How much a prediction computes at once."""

    draws: int
    functions: int
    points: int


def centred_normal(scale: Tensor, *shape: int) -> dist.Distribution:
    zero = scale.new_zeros(()).expand(shape)
    return dist.Normal(zero, scale.expand(shape), validate_args=False).to_event(len(shape))


class _Normal(dist.Normal):
    def expand(self, batch_shape: Any, _instance: Any = None) -> dist.Normal:
        # Each plate expands the site, which has its full shape already.
        return self if tuple(batch_shape) == self.batch_shape else super().expand(batch_shape, _instance)


def _with_draws(array: Float[Tensor, "#draws ..."], draws: int) -> Float[Tensor, "draws ..."]:
    # Even an expansion to the same size is a node in the backward pass.
    return array if len(array) == draws else array.expand(draws, *array.shape[1:])


class Surrogate(nn.Module, ABC):
    """A Pyro model, called as `model(data)`, that observes the site "obs" in the user's units.

    A subclass gives the priors and the network. It is built from `Data`, whose scales it takes, or
    from a bare `Signature` and its `config()` when a saved state is about to be loaded into it.
    """

    kind: ClassVar[str]  # its name on the command line and in a model file
    guides: tuple[str, ...]  # the guides that suit it, the default first
    default_coords: Float[Tensor, "points dim"] | None

    def __init__(
        self, data: Data | Signature, options: dict[str, Any], noise: NoiseOption, classifies: bool = False
    ) -> None:
        """`options` are the subclass's keyword arguments as the user gave them."""
        super().__init__()
        if not isinstance(data, Data | Signature):
            raise InputError(f"a model is built from pyro_ops.Data, not from {type(data).__name__}")
        self.options = options
        self.store_name = unique_name(self.kind)
        self.signature = signature = Signature.of(data) if isinstance(data, Data) else data
        self.classes = signature.classes if classifies else None
        self.scaling = Scaling(signature)
        points = torch.Size(signature.point_shape).numel()
        coords = torch.zeros(points, signature.dim, dtype=torch.float64) if signature.shared_coords else None
        if isinstance(data, Data):
            self.scaling.measure(data.to("cpu"))
            if coords is not None and data.coords is not None:
                coords.copy_(data.coords)
        self.register_buffer("default_coords", coords)
        self.noise = None if self.classes else Noise(noise, signature, self.scaling.outputs.scale)

    @abstractmethod
    def network_priors(self) -> dict[str, dist.Distribution]:
        """The network's sample sites. Each prior is Gaussian, with no batch shape."""

    @abstractmethod
    def initial_network_values(self) -> dict[str, Tensor]:
        """Where a guide's means, or a chain, should start. Random, from torch's generator."""

    @abstractmethod
    def network_output(self, latents: Latents, batch: Batch) -> Float[Tensor, "draws functions ..."]:
        """From standard inputs: standard means `(…, points, channels)`, or logits `(…, classes)`."""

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

    def augment(self, batch: Batch) -> Batch:
        """Perturb a standardised batch. Only `fit` asks for this, by setting `in_step`."""
        return batch

    in_step = False  # true while `fit` computes the loss of a training batch

    @property
    def device(self) -> torch.device:
        return self.scaling.varies.device

    def priors(self) -> dict[str, dist.Distribution]:
        return self.network_priors() | (self.noise.priors() if self.noise else {})

    def initial_values(self) -> dict[str, Tensor]:
        values = self.initial_network_values() | (self.noise.initial_values() if self.noise else {})
        return {name: value.to(self.device) for name, value in values.items()}

    def matrices(self) -> dict[str, Matrices]:
        return self.network_matrices() | (self.noise.matrices() if self.noise else {})

    def rebuilt(self, data: Data, **changes: Any) -> Self:
        """A fresh model with the same options, which has seen nothing but `data`."""
        return type(self)(data, **(copy.deepcopy(self.options) | changes))

    def conform(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise InputError(f"a model is called with pyro_ops.Data, not with {type(data).__name__}")
        return self.signature.conform(data, self.default_coords)

    def observed(self, data: Data) -> Data:
        """As `conform`, for data that must have outputs."""
        data = self.conform(data)
        if data.values is None:
            raise InputError("the data has no outputs; name them with --outputs")
        if self.classes:
            self.signature.require_labels(data)
        return data

    def respond(self, latents: Latents, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """For a batch in the user's units: the standard mean and noise, or logits and None."""
        batch = self.scaling(batch)
        output = self.network_output(latents, self.augment(batch) if self.in_step else batch)
        if self.noise is None:
            return output, None
        return output * self.scaling.varies, self.noise(latents, batch)

    def forward(self, data: Data, batch: Subsample = None, point_batch: Subsample = None) -> Tensor:
        """Returns the mean in the user's units, or the logits.

        `batch` and `point_batch` subsample the functions and the points: a number, or indices.
        """
        data = self.conform(data)
        # `fit` holds the parameters itself, and needs no store.
        for name, parameter in () if self.in_step else self.named_parameters():
            if parameter.requires_grad:
                pyro.param(f"{self.store_name}.{name}", parameter)
        latents, particles = self._sample_latents()
        function_plate, functions = self._plate("functions", len(data), batch, -1 if self.classes else -2)
        if self.classes:
            logits = self.respond(latents, data.batch(functions))[0]
            logits = _with_draws(logits, particles.numel()).reshape(*particles, *logits.shape[1:])
            with function_plate:
                if data.labels is None:
                    pyro.deterministic("probs", logits.softmax(-1), event_dim=1)
                labels = None if data.labels is None else data.labels[functions]
                pyro.sample("obs", dist.Categorical(logits=logits), obs=labels)
            return logits

        point_plate, points = self._plate("points", data.points, point_batch, -1)
        mean, noise = self.respond(latents, data.batch(functions, points))
        assert noise is not None
        mean, noise = self.scaling.outputs.restore(mean), self.scaling.outputs.scale * noise
        event_dim, channels = (1, EVERYTHING) if self.signature.channel_axis else (0, 0)

        def shaped(array: Tensor) -> Tensor:
            return _with_draws(array, particles.numel()).reshape(*particles, *array.shape[1 : 3 + event_dim])

        values = None if data.values is None else data.values[functions, :, channels][:, points]
        likelihood = _Normal(shaped(mean), shaped(noise), validate_args=False)
        mean = likelihood.loc
        with function_plate, point_plate:
            if values is None:
                pyro.deterministic("mean", mean, event_dim=event_dim)
            elif not self.in_step or data.has_gaps:  # outside `fit`, outputs may be edited in place
                missing = values.isnan()
                likelihood, values = likelihood.mask(~missing), values.masked_fill(missing, 0)
            pyro.sample("obs", likelihood.to_event(event_dim), obs=values)
        return mean

    def _sample_latents(self) -> tuple[Latents, torch.Size]:
        """Each site with one draw axis for whatever particle plates enclose the model, and their shape."""
        plates = 1 if self.classes else 2
        latents, particles = {}, torch.Size()
        for name, prior in self.priors().items():
            value = pyro.sample(name, prior)
            leading = value.shape[: value.ndim - len(prior.event_shape)]
            # Pyro's samplers move the latents in the likelihood's precision, which is double.
            latents[name] = value.reshape(-1, *prior.event_shape).float()
            # `Predictive` pads its draws with fewer axes than there are plates.
            shape = leading[:-plates] if leading[-plates:].numel() == 1 else leading[:1]
            particles = max(particles, shape, key=lambda size: (size.numel(), len(size)))
        return {name: _with_draws(value, particles.numel()) for name, value in latents.items()}, particles

    def _plate(self, name: str, size: int, subsample: Subsample, dim: int) -> tuple[pyro.plate, Selection]:
        if isinstance(subsample, Tensor):
            plate = pyro.plate(name, size, subsample=subsample, dim=dim, device=self.device)
        else:
            plate = pyro.plate(name, size, subsample_size=subsample, dim=dim, device=self.device)
        return plate, EVERYTHING if subsample is None else plate.indices

    def __getstate__(self) -> dict[str, Any]:
        return state_for_a_copy(self, self.kind)
