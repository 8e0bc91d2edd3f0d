"""A model whose network is a `torch.nn.Module` that its user has trained."""

from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.arrays import squeezed
from pyro_ops.data.columns import decode, encode
from pyro_ops.errors import InputError
from pyro_ops.likelihoods import Categorical, Latents, NoiseOption
from pyro_ops.models.architecture import Architecture, Means
from pyro_ops.models.discrepancy import Discrepancy
from pyro_ops.models.schedule import Schedule, default_schedule
from pyro_ops.models.surrogate import Block, centred_normal
from pyro_ops.models.terms import Labels
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.module import ModulePart
from pyro_ops.networks.part import Weights

DISCREPANCY = "discrepancy"
_DRAWS, _MAX_PROBED = 32, 2000
_BLOCK_CELLS, _BLOCK_DRAWS = 2**16, 8
_LARGE_OFFSET = 8  # standard deviations; beyond it, predictions are in double precision
_SAME_POINT = 1e-5  # in standard coordinates
_SAME_OUTPUT = 1e-2  # in standard units; another device's rounding stays below it


class TrainedModule(Architecture):
    """Made by `error_bars`. The module reads and gives the user's units, at the points that the data share.

    Args:
        module: called with a tensor for each input. It is copied.
        noise: as for any `Architecture`.
        prior_scale: as for any `Architecture`.
        types: for each input, whether the module reads "real", "integer" or "complex" numbers. `Data` holds
            only real ones, so with data this is found by trying.
        classes: how many logits a classifier gives. With data, this is found too.
    """

    kind = "module"
    guides = ("gauss-newton",)
    differentiable = False
    network: ModulePart
    default_coords: Float[Tensor, "points dim"]
    temperature: Float[Tensor, ""] | None  # which divides the logits
    # One training function's inputs and the module's result, by which `load` knows the same module.
    example_inputs: Float[Tensor, " sensors"]
    example_output: Float[Tensor, "1 ..."] | None

    def __init__(
        self,
        data: Data | Signature,
        module: nn.Module,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        types: list[str] | None = None,
        classes: int | None = None,
    ) -> None:
        if not isinstance(module, nn.Module):
            raise InputError(f"the module must be a torch.nn.Module, not {type(module).__name__}")
        super().__init__(data, noise, prior_scale)
        if not self.signature.shared_coords:
            raise InputError(
                "the functions have points of their own, but module(inputs) is not told of any; give outputs"
                " on shared points, with NaN where one was not observed"
            )
        self.set_network(ModulePart(module, as_trained=True))
        if not self.network.size:
            raise InputError("the module has no parameters, so there are no weights to be uncertain of")
        self.types = types or []
        self.register_buffer("temperature", None)
        self.register_buffer("example_output", None)
        sensors = sum(torch.Size(shape).numel() for shape in self.signature.input_shapes)
        self.register_buffer("example_inputs", torch.zeros(sensors, dtype=torch.float64))
        self.register_load_state_dict_post_hook(_require_the_same_module)
        if isinstance(data, Data):
            data = self.conform(data)
            fields = tuple(field[:2].cpu() for field in data.fields)
            self.types, output = self._first_call(fields)
            classes = None if data.labels is None else _classes(data.labels, output)
            self.example_inputs.copy_(torch.cat([field[0].flatten() for field in fields]))
            self._choose_units()
        if classes:
            if noise is not None:
                raise InputError("a classifier has no noise; leave it out, or give the outputs as floats")
            self.signature, self.classes = replace(self.signature, classes=classes), classes
            self.likelihood, self.terms = Categorical(), (Labels(),)
        points, channels = len(self.default_coords), self.signature.channels
        self.linear_error = None if classes else Discrepancy(sensors, points, channels)
        if isinstance(data, Data):
            self.example_output = self.result_for_example()

    def _choose_units(self) -> None:
        """Units from which the module's outputs come back unrounded, even in a channel that is constant."""
        units, varies = self.scaling.outputs, self.scaling.varies > 0
        scale = torch.where(varies, units.scale, torch.where(units.shift == 0, 1.0, units.shift.abs()))
        units.scale = scale.log2().round().exp2()
        units.shift = torch.where(units.shift.abs() < _LARGE_OFFSET * scale, 0, units.shift.float().double())
        self.scaling.varies.fill_(1)

    def _as_given(self, fields: tuple[Tensor, ...], types: list[str]) -> tuple[Tensor, ...]:
        """Conformed inputs as the module reads them."""
        parameters = list(self.network.module.parameters())
        real = torch.float64 if any(own.dtype == torch.float64 for own in parameters) else torch.float32
        given = []
        for field, columns, kind in zip(fields, self.signature.input_columns, types, strict=True):
            field = decode(field, columns).to(parameters[0].device)
            field = field.round().long() if kind == "integer" else field.to(real)
            given.append(torch.complex(*field.unbind(-1)) if kind == "complex" else field)
        return tuple(given)

    @torch.no_grad()
    def _first_call(self, fields: tuple[Tensor, ...]) -> tuple[list[str], Tensor]:
        """The types of input that the module accepts, and what it gives for them."""
        plain, errors = ["real"] * len(fields), []
        whole = ["real" if (own != own.long()).any() else "integer" for own in fields]
        paired = ["complex" if own.ndim > 2 and own.shape[-1] == 2 else "real" for own in fields]
        for types in (plain, whole, paired):
            try:
                output = self.network.module(*(own.clone() for own in self._as_given(fields, types)))
            except Exception as error:  # the user's code may raise anything
                errors.append(error)
                continue
            if not isinstance(output, Tensor):
                raise InputError(
                    f"the module must return one tensor, not a {type(output).__name__}; wrap it in a module"
                    " that picks out or stacks the outputs"
                )
            if output.shape[:1] != fields[0].shape[:1] and output.numel() != len(fields[0]):
                raise InputError(
                    f"the module gives shape {tuple(output.shape)} for {len(fields[0])} functions; axis 0"
                    " must count the functions, as with batch_first=True"
                )
            return types, output
        shapes = ", ".join(str(tuple(own.shape)) for own in self._as_given(fields, plain))
        raise InputError(
            f"the module fails on inputs of shape {shapes} ({errors[0]}); give the inputs as it was trained"
            " on them"
        ) from errors[0]

    @torch.no_grad()
    def result_for_example(self) -> Float[Tensor, "1 ..."]:
        shapes = self.signature.input_shapes
        parts = self.example_inputs.split([torch.Size(shape).numel() for shape in shapes])
        # Twice over, since a module may squeeze away the axis of a lone function.
        fields = tuple(part.view(shape).expand(2, *shape) for part, shape in zip(parts, shapes, strict=True))
        output = self.network.module(*(own.clone() for own in self._as_given(fields, self.types)))
        return self._standard(output[None].to(self.device), 2)[0, :1].clone()

    def _standard(self, output: Float[Tensor, "draws ..."], functions: int) -> Float[Tensor, "draws ..."]:
        """From the layout and units of the user's outputs to `(draws, functions, points, channels)`."""
        if functions == 1 and output.shape[1:2] != (1,):  # the module has squeezed that axis away
            output = output[:, None]
        signature, given = self.signature, tuple(output.shape[2:])
        if self.classes:
            return output.reshape(len(output), functions, self.classes).float()
        channels = signature.channels // (1 + output.is_complex())
        points = signature.point_shape
        expected = (channels, *points) if signature.channels_first else (*points, channels)
        if squeezed(given) != squeezed(expected):
            raise InputError(
                f"the module gives shape {given} for each function, but the outputs have"
                f" {squeezed(expected) or (1,)}; give the outputs as it was trained on them. If axis 1 is"
                " channels, pass channels_first=True"
            )
        if signature.channels_first:
            output = output.reshape(len(output), functions, channels, -1).mT
        output = torch.stack([output.real, output.imag], -1) if output.is_complex() else output
        output = output.reshape(len(output), functions, -1, signature.channels)
        return self.scaling.outputs(encode(output, signature.output_columns))

    def _places(self, locations: Float[Tensor, "points dim"]) -> Int[Tensor, " points"]:
        """Which of the module's outputs are at these coordinates. Empty for all of them, in order."""
        if locations is self.default_coords or torch.equal(locations.double(), self.default_coords):
            return locations.new_zeros(0, dtype=torch.long)
        own, asked = (
            self.scaling.coords(points).cpu().numpy() for points in (self.default_coords, locations)
        )
        distances, places = KDTree(own).query(asked)
        if (elsewhere := int((distances > _SAME_POINT).sum())) > 0:
            raise InputError(
                f"the module gives outputs only at the data's {len(own)} points, and {elsewhere} of the"
                " coordinates are not among them; leave out coords, or choose from those"
            )
        return torch.as_tensor(places, device=locations.device)

    def encode(self, batch: Batch) -> Batch:
        """The module's inputs and, last, the discrepancy's."""
        given = self._as_given(batch.fields, self.types)
        if self.linear_error is None:
            return batch._replace(fields=given)
        features = self.linear_error.features(flattened(self.read_inputs(batch.fields)))
        return Batch((*given, features), self._places(batch.locations), batch.index)

    def apply_network(self, weights: Weights, batch: Batch, latents: Latents) -> Tensor:
        output = self._standard(self.network(weights, *batch.fields[: len(self.types)]), len(batch.fields[0]))
        if self.classes:
            return output if self.temperature is None else output / self.temperature
        return _at_points(output, batch)

    def discrepancy(self, latents: Latents, batch: Batch) -> Means | None:
        if self.linear_error is None:
            return None
        return _at_points(self.linear_error(latents[DISCREPANCY], batch.fields[-1]), batch)

    def network_output(self, latents: Latents, batch: Batch) -> Tensor:
        output, added = super().network_output(latents, batch), self.discrepancy(latents, batch)
        return output if added is None else output + added

    def network_priors(self) -> dict[str, dist.Distribution]:
        own = centred_normal(self.scaling.varies.new_ones(()), Discrepancy.size)
        return super().network_priors() | ({} if self.classes else {DISCREPANCY: own})

    def initial_network_values(self) -> dict[str, Tensor]:
        own = torch.zeros(Discrepancy.size, dtype=torch.float32)
        return super().initial_network_values() | ({} if self.classes else {DISCREPANCY: own})

    def reset_to_nonlinear(self) -> None:
        super().reset_to_nonlinear()
        self.temperature = None

    def config(self) -> dict[str, Any]:
        return super().config() | {"types": self.types, "classes": self.classes}

    def schedule(self, data: Data) -> Schedule:
        """Only the noise field is trained, for a fifth of these steps."""
        schedule = default_schedule(1000, min(len(data), 16))
        return replace(schedule, draws=_DRAWS, max_probed=_MAX_PROBED)

    def block(self, data: Data, draws: int) -> Block:
        """A layer's size is unknown, so it is taken to grow with that of the inputs or the outputs."""
        rows = max(1, _BLOCK_CELLS // max(len(self.default_coords), len(self.example_inputs)))
        functions = min(max(1, rows // _BLOCK_DRAWS), max(1, len(data)))
        return Block(min(draws, max(1, rows // functions)), functions, data.points)


def _at_points(output: Means, batch: Batch) -> Means:
    output = output[:, :, batch.locations] if len(batch.locations) else output
    return output if batch.index is None else output.take_along_dim(batch.index[None, ..., None], 2)


def _classes(labels: Int[Tensor, " functions"], output: Tensor) -> int | None:
    """Whole numbers are labels if the module gives several numbers for each."""
    count = output[0].numel() if output.ndim else 1
    if count == 1 and labels.unique().tolist() == [0, 1]:
        raise InputError(
            "the outputs are the labels 0 and 1, but the module gives one number; to classify, wrap it to"
            " give the two logits (0, z), and for a regression, give the outputs as floats"
        )
    if count > 1 and (output >= 0).all() and ((output.flatten(1).sum(1) - 1).abs() < 1e-4).all():
        raise InputError(
            "the module gives probabilities, but a classifier's must be logits; drop its softmax"
        )
    return count if count > 1 else None


def _require_the_same_module(model: TrainedModule, _: Any) -> None:
    """A file restores parameters and buffers, but not the code, nor numbers that are plain attributes."""
    if model.example_output is not None and not torch.allclose(
        model.result_for_example(), model.example_output, _SAME_OUTPUT, _SAME_OUTPUT, equal_nan=True
    ):
        raise RuntimeError("with the file's weights, it gives other outputs")
