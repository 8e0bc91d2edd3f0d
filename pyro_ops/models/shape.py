"""The Bayesian operator from a mesh to fields on it."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.errors import InputError, few, require_count
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models.architecture import Architecture, Means
from pyro_ops.models.hyperprior import PriorOption
from pyro_ops.models.schedule import Schedule, default_schedule
from pyro_ops.models.shape_data import NEEDS_MESHES, Asked, ShapeData, parameter_names
from pyro_ops.models.shape_frame import Frame, Shape
from pyro_ops.models.surrogate import Block
from pyro_ops.networks.mesh_operator import MeshOperator
from pyro_ops.networks.part import Weights

_WIDTH, _DEPTH, _MODES = 48, 5, {2: 64, 3: 96}  # the modes by the dimension
_MAX_PARAMETERS = 64
_POINTS_A_STEP, _MAX_BATCH, _SAMPLED_POINTS = 2048, 8, 1024
_WORK, _EPOCHS, _MIN_STEPS = 7e11, 120, 1000  # the work is in multiply-adds of the forward pass
_HELD_OUT, _PROBED = 16, 240
_DRAWS = 16  # each costs a pass of the network
_BLOCK_CELLS, _BLOCK_POINTS = 2**18, 2**14


class ShapeOperator(Architecture):
    """From each run's mesh, and any parameters or input fields beside it, to fields on its nodes or cells.

    The meshes may be plane, solid or surfaces in space, and may differ in every way but that.

    Args:
        data: from `read_data`, with a mesh file for each run.
        width: the hidden channels.
        depth: the residual blocks.
        modes: the Fourier modes, over all the axes together.
        noise: a standard deviation in the outputs' units, "learned" or "field". Left out, `fit` decides.
        prior_scale: of every weight. Left out, it is 1, and the Gauss–Newton guide fits it.
        prior: "hierarchical", "horseshoe", or a function with Pyro sites. See docs/priors.md.
        frame: what `config` recorded of the training meshes.
    """

    kind = "shape"
    differentiable = False
    always_ranged = True
    network: MeshOperator
    waves: Float[Tensor, "dim modes"]

    def __init__(
        self,
        data: Data | Signature,
        *,
        width: int | None = None,
        depth: int | None = None,
        modes: int | None = None,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        prior: PriorOption | None = None,
        frame: dict[str, Any] | None = None,
    ) -> None:
        require_count(256, width=width, modes=modes)
        require_count(64, depth=depth)
        if isinstance(data, Data):
            data = _to_learn_from(data)
        options: dict[str, Any] = {"width": width, "depth": depth, "modes": modes}
        super().__init__(
            data, noise, prior_scale, options | {"noise": noise, "prior_scale": prior_scale}, prior
        )
        if isinstance(data, ShapeData):
            self.frame = data.frame
        elif frame is None:
            raise InputError("a shape model is built from data, or from a signature with its config()")
        else:
            self.frame = Frame.from_json(frame)
        self.size = {"width": width or _WIDTH, "depth": depth or _DEPTH}
        self.size["modes"] = modes or _MODES[len(self.frame.axes)]
        self.register_buffer(
            "waves", torch.tensor(self.frame.waves(self.size["modes"]).T, dtype=torch.float32)
        )
        self._parameters_given = slice(-len(self.frame.descriptors))  # among the inputs
        parameters = sum(map(math.prod, self.signature.input_shapes[self._parameters_given]))
        self.set_network(MeshOperator(self.frame.features + parameters, self.signature.channels, **self.size))
        self.terms[0].probed_functions = 2  # a mesh has many points, and each costs a pass of the network
        self.terms[0].max_probed_points = _SAMPLED_POINTS if self.frame.sampled else None

    def placed(self, data: Data) -> Data:
        if isinstance(data, Data):
            wanted = self.signature.input_columns[self._parameters_given]
            if wanted and not parameter_names(data):
                names = few(column.name for columns in wanted for column in columns)
                raise InputError(f"the model also reads {names} beside each mesh; give them with --inputs")
            data = ShapeData.of(data, self.frame)
        return super().placed(data)

    def read_inputs(self, fields: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """The outline keeps its own units, in which the difference between two meshes of a shape is small."""
        return (*self.scaling.inputs(fields)[:-1], fields[-1].float())

    def encode(self, batch: Batch) -> Batch:
        """Its fields are the network's arguments, and its index gives the node that each point is."""
        *fields, asked = batch.fields
        if not isinstance(asked, Asked):
            raise InputError(NEEDS_MESHES)
        features = self._stacked([shape.sources for shape in asked.shapes])
        weights, count = self._stacked([shape.weights for shape in asked.shapes]), features.shape[1]
        index = torch.tensor(asked.places, dtype=torch.long, device=self.device)
        if any(shape.boxed for shape in asked.shapes):
            at_points = self._stacked(list(map(Shape.features, asked.shapes, asked.places)))
            features = torch.cat([features, at_points], 1)
            index = count + torch.arange(index.shape[1], device=self.device).expand_as(index)
        angles = features[..., : len(self.waves)] @ self.waves
        synthesis = torch.cat([angles.cos(), angles.sin()], -1)
        # Each mode stands for a conjugate pair.
        analysis = (synthesis[:, :count] * (2 * weights[..., None])).mT
        parameters = self.scaling.inputs(tuple(fields))[self._parameters_given]
        at_nodes = [own.flatten(1)[:, None].expand(-1, features.shape[1], -1) for own in parameters]
        return Batch((torch.cat([features, *at_nodes], -1), analysis, synthesis), batch.locations, index)

    def _stacked(self, arrays: list[np.ndarray]) -> Tensor:
        """Filled out with zeros, which as weights count for nothing."""
        return pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True).to(self.device)

    def apply_network(self, weights: Weights, batch: Batch, latents: Latents) -> Means:
        assert batch.index is not None
        return self.network(weights, *batch.fields).take_along_dim(batch.index[None, ..., None], 2)

    def expansion(
        self, at: Float[Tensor, " weights"], steps: Weights, batch: Batch
    ) -> tuple[Float[Tensor, "functions points channels"], Means]:
        assert batch.index is not None
        value, changes = self.network.linearised(at, steps, *batch.fields)
        index = batch.index[..., None]
        return value.take_along_dim(index, 1), changes.take_along_dim(index[None], 2)

    def config(self) -> dict[str, Any]:
        return self.options | self.size | {"frame": asdict(self.frame)}

    def schedule(self, data: Data) -> Schedule:
        sampled = _SAMPLED_POINTS if self.frame.sampled else None
        points = 2 * _SAMPLED_POINTS if sampled else data.points
        batch = min(len(data), _MAX_BATCH, max(2, _POINTS_A_STEP // points))
        steps = min(_WORK / (batch * points * self.network.cost), _EPOCHS * len(data) / batch)
        return replace(
            default_schedule(int(round(max(steps, _MIN_STEPS), -2)), batch, sampled),
            rate=3e-2,
            scale_rate=1e-5,  # the curvature sets the scales afterwards, and until then they only add noise
            checks=10,
            most_held_out=max(_HELD_OUT, min(len(data) // 25, 50)),
            max_probed=_PROBED,
            draws=_DRAWS,
        )

    def block(self, data: Data, draws: int) -> Block:
        points = min(data.points, _BLOCK_POINTS) if self.frame.sums_boxes(data.points) else data.points
        fields = max(1, _BLOCK_CELLS // (self.network.width * points))
        if self.anchor is not None:  # the expansion bounds its own memory
            return Block(min(draws, _DRAWS), fields, points)
        at_once = min(draws, 8, fields)
        return Block(at_once, max(1, fields // at_once), points)


def _to_learn_from(data: Data) -> ShapeData:
    if isinstance(data, ShapeData):
        return data
    if data.missing_sensors or data.runs is not None:
        raise InputError("a shape model takes neither --missing-sensors nor --trajectories; leave that out")
    sizes = dict(zip(data.input_names, (field[0].numel() for field in data.fields), strict=True))
    parameters = parameter_names(data)
    if (count := sum(sizes[name] for name in parameters)) > _MAX_PARAMETERS:
        raise InputError(
            f"a shape model reads up to {_MAX_PARAMETERS} parameters beside each mesh, and these inputs are"
            f" {count:,} numbers; save a field in the meshes' own files, or use --model deeponet"
        )
    shaped = ShapeData.of(data)
    if not parameters and len(data) > 1 and not shaped.fields[-1].diff(dim=0).abs().max() > 1e-6:
        raise InputError("every run has the same shape, and there are no inputs; give those with --inputs")
    return shaped
