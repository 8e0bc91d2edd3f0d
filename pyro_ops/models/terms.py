"""A model's evidence, as a list of terms. Training, the curvature, NUTS and ArviZ each sum over them."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import pyro
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pyro_ops.data import Batch, Data
from pyro_ops.data.dataset import EVERYTHING, Selection
from pyro_ops.likelihoods import Latents, Likelihood
from pyro_ops.likelihoods.base import Noise, Output
from pyro_ops.models.schedule import Schedule

Model = Any  # a `Surrogate`, whose module imports this one
Subsample = int | Int[Tensor, " chosen"] | None


class Particles(NamedTuple):
    """The latents with one draw axis, and the shape of the particle plates that it stands for."""

    latents: Latents
    shape: torch.Size

    def shaped(self, array: Float[Tensor, "#draws ..."], axes: int) -> Tensor:
        """With the plates' axes in place of the draws', and the next `axes`."""
        return with_draws(array, self.shape.numel()).reshape(*self.shape, *array.shape[1 : 1 + axes])


def with_draws(array: Float[Tensor, "#draws ..."], draws: int) -> Float[Tensor, "draws ..."]:
    # Even an expansion to the same size is a node in the backward pass.
    return array if len(array) == draws else array.expand(draws, *array.shape[1:])


def plate(
    name: str, size: int, subsample: Subsample, dim: int, device: torch.device
) -> tuple[pyro.plate, Selection]:
    if isinstance(subsample, Tensor):
        made = pyro.plate(name, size, subsample=subsample, dim=dim, device=device)
    else:
        count = subsample and min(subsample, size)
        made = pyro.plate(name, size, subsample_size=count, dim=dim, device=device)
    return made, EVERYTHING if subsample is None else made.indices


class Term(ABC):
    """A source of batches, a functional of the network, and a likelihood. It holds no weights."""

    name: str  # of its observed site
    max_probed_points: int | None = None  # beyond it, each probe of the curvature takes a random subset
    probed_functions = 8  # the fewest that a probe of the curvature takes
    fills_gaps = False  # whether it is evidence about functions and points that have no outputs
    measured = False  # whether its noise is a fixed number that a fit must measure

    @abstractmethod
    def source(self, model: Model, data: Data) -> Data:
        """The functions of conformed `data` that it speaks of, at its points, with what it observes there."""

    @abstractmethod
    def respond(self, model: Model, latents: Latents, batch: Batch) -> tuple[Output, Noise | None]:
        """The functional and its noise in standard units, for a batch of the source. A pure function."""

    @abstractmethod
    def likelihood(self, model: Model) -> Likelihood: ...

    @abstractmethod
    def targets(self, model: Model, source: Data) -> Tensor:
        """What was observed, in standard units, with zero in the gaps."""

    @abstractmethod
    def unit(self, model: Model) -> Float[Tensor, " #channels"]:
        """The size of a standard unit in the user's."""

    @abstractmethod
    def observe(
        self, model: Model, particles: Particles, data: Data, batch: Subsample, point_batch: Subsample
    ) -> Tensor:
        """Make its Pyro site, in the user's units, and return the functional's value."""

    def seen(self, model: Model, source: Data, functions: Selection = EVERYTHING) -> Bool[Tensor, "..."]:
        """Which of the functional's values were observed."""
        assert source.values is not None
        return ~source.values[functions].isnan()

    def schedule(self, schedule: Schedule, data: Data) -> Schedule:
        """The default training of a model that has this term."""
        return schedule


class Observed(Term):
    """The data's own outputs, under the model's likelihood."""

    name = "obs"

    def source(self, model: Model, data: Data) -> Data:
        return data

    def respond(self, model: Model, latents: Latents, batch: Batch) -> tuple[Output, Noise | None]:
        return model.respond(latents, batch)

    def likelihood(self, model: Model) -> Likelihood:
        return model.likelihood


class Outputs(Observed):
    """A regression's values. NaN is a gap."""

    def targets(self, model: Model, source: Data) -> Tensor:
        return model.scaling.outputs(source.values).nan_to_num()

    def unit(self, model: Model) -> Float[Tensor, " channels"]:
        return model.scaling.outputs.scale

    def observe(
        self, model: Model, particles: Particles, data: Data, batch: Subsample, point_batch: Subsample
    ) -> Tensor:
        function_plate, functions = plate("functions", len(data), batch, -2, model.device)
        point_plate, points = plate("points", data.points, point_batch, -1, model.device)
        mean, noise = self.respond(model, particles.latents, data.batch(functions, points))
        assert noise is not None
        units = model.scaling.outputs
        event_dim, channels = (1, EVERYTHING) if model.signature.channel_axis else (0, 0)
        mean = particles.shaped(units.restore(mean), 2 + event_dim)
        law = model.likelihood.distribution(mean, particles.shaped(units.scale * noise, 2 + event_dim))
        values = None if data.values is None else data.values[functions, :, channels][:, points]
        with function_plate, point_plate:
            if values is None:
                pyro.deterministic("mean", mean, event_dim=event_dim)
            elif not (missing := values.isnan()).is_cpu or missing.any():  # looking would make a GPU wait
                law, values = law.mask(~missing), values.masked_fill(missing, 0)
            pyro.sample(self.name, law.to_event(event_dim), obs=values)
        return mean


class Labels(Observed):
    """A classifier's label for each example."""

    def targets(self, model: Model, source: Data) -> Tensor:
        assert source.labels is not None
        return source.labels

    def unit(self, model: Model) -> Float[Tensor, " 1"]:
        return torch.ones(1, device=model.device)

    def seen(self, model: Model, source: Data, functions: Selection = EVERYTHING) -> Bool[Tensor, ""]:
        return torch.ones((), dtype=torch.bool, device=model.device)

    def observe(
        self, model: Model, particles: Particles, data: Data, batch: Subsample, point_batch: Subsample
    ) -> Tensor:
        function_plate, functions = plate("functions", len(data), batch, -1, model.device)
        logits = particles.shaped(self.respond(model, particles.latents, data.batch(functions))[0], 2)
        with function_plate:
            if data.labels is None:
                pyro.deterministic("probs", logits.softmax(-1), event_dim=1)
            labels = None if data.labels is None else data.labels[functions]
            pyro.sample(self.name, model.likelihood.distribution(logits, None), obs=labels)
        return logits


def sources(model: Model, data: Data) -> list[tuple[Term, Data]]:
    """Each of the model's terms that says anything about `data`, with its source."""
    pairs = [(term, term.source(model, data)) for term in model.terms]
    return [(term, source) for term, source in pairs if len(source)]
