"""The α-VI DeepONet."""

import math
from dataclasses import replace
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.screening import findings
from pyro_ops.errors import Caution, InputError, require_choice, require_count, require_positive
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models.architecture import WEIGHTS, Architecture
from pyro_ops.models.hyperprior import PriorOption
from pyro_ops.models.operator_choices import (
    PAPER_SCHEDULE,
    branch_kind,
    convolved_axes,
    operator_block,
    operator_schedule,
    trunk_kind,
)
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block
from pyro_ops.networks.branch import MAX_SENSORS, Branch, Compression
from pyro_ops.networks.convolution import ConvolutionalEncoder
from pyro_ops.networks.coordinates import CoordinateFeatures
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.module import ModulePart
from pyro_ops.networks.operator import OperatorNetwork
from pyro_ops.networks.part import Part
from pyro_ops.networks.pod import FixedTrunk, Modes, principal_modes

_HARMONICS = 8
_NEARLY_LINEAR, _EXACTLY_LINEAR = 0.01, 1e-10  # of the variance, left unexplained
_NARROW = 16  # a narrower network is meant to be small, and gets no extra features


class DeepONet(Architecture):
    """An operator network with Gaussian priors on branch, trunk and bias.

    Args:
        data: gives the shapes and the scales.
        width: of the hidden layers; 64 if left out.
        depth: layers in the branch and in the trunk, the last included; 4 if left out.
        noise: a standard deviation in the outputs' units, "learned" (one level a channel) or "field"
            (σ(a, y)). Left out, it is "learned", and `fit` adds a field if the data are noisy.
        prior_scale: of every weight. Left out, it is 1, and the Gauss–Newton guide fits it.
        prior: "hierarchical", "horseshoe", or a function with Pyro sites. See docs/priors.md.
        periodic: the period of each periodic column of the coordinates.
        branch: "mlp", "separate" (a network for each input first), "conv", or a `torch.nn.Module`
            from the standardised inputs to `(functions, latent)`. Left out, grids get "conv".
        trunk: "mlp", "pod", or a module from standardised coordinates to `(points, channels · latent)`.
            Its coordinates are in [−1, 1], with each periodic one as a sine and a cosine at the end.
            Left out, clean outputs that are complete on shared points get "pod".
        latent: the number of basis functions. Left out, 32, or up to 128 principal modes.
        components: the most principal components of each input that a dense layer reads; 256 if left out.
        linear_path: whether the branch has a linear map beside its network. Left out, the data decide.
        preset: "paper" for the α-VI paper's plain network and its training recipe. Its width and depth are
            25 and 3 for one coordinate, 25 and 4 for more, and 35 and 4 with a periodic one.
        edge_features: whether the trunk also reads an exponential from each end of a coordinate. Left out,
            it does unless it is fitted to residuals.
        linearised: expand the network around the buffer `anchor`, as the Gauss–Newton guide does.
    """

    kind = "deeponet"
    pointwise = True
    network: OperatorNetwork
    starts_solved = False  # the ridge start leaves only rounding error, so training has nothing to add

    def __init__(
        self,
        data: Data | Signature,
        *,
        width: int | None = None,
        depth: int | None = None,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        prior: PriorOption | None = None,
        periodic: dict[int, float] | None = None,
        branch: str | nn.Module | None = None,
        trunk: str | nn.Module | None = None,
        latent: int | None = None,
        components: int | None = None,
        linear_path: bool | None = None,
        preset: str | None = None,
        linearised: bool = False,
        edge_features: bool | None = None,
    ) -> None:
        options: dict[str, Any] = {"width": width, "depth": depth, "noise": noise, "prior_scale": prior_scale}
        options |= {
            "periodic": periodic,
            "branch": branch,
            "trunk": trunk,
            "latent": latent,
            "preset": preset,
        }
        options |= {"components": components, "linear_path": linear_path}
        options |= {} if edge_features is None else {"edge_features": edge_features}
        require_count(4096, width=width, latent=latent, components=components)
        require_count(64, depth=depth)
        if preset is not None:
            require_choice(("paper",), preset=preset)
        if noise is None:
            noise = "field" if preset else "learned"
        super().__init__(data := self.learnable(data), noise, prior_scale, options, prior)
        signature, data = self.signature, findings(self.conform(data))[0] if isinstance(data, Data) else data
        self.preset = preset
        if preset:
            self.guides = ("mean-field", "gauss-newton", "point")
        self.periodic = {int(axis): period for axis, period in (periodic or {}).items()}
        # Table 1 of the α-VI paper, by what sets its four problems apart.
        self.width = width or ((35 if self.periodic else 25) if preset else 64)
        self.depth = depth or (3 if preset and signature.dim == 1 else 4)
        own_branch = ModulePart(branch) if isinstance(branch, nn.Module) else None
        self.branch_kind = branch_kind(branch, signature, plain=bool(preset))
        observed = data.values if isinstance(data, Data) else None
        values = None if observed is None else self.scaling.outputs(observed.cpu())
        self.trunk_kind = trunk_kind(
            trunk, signature, values, bool(preset or own_branch), bool(self.periodic)
        )
        if own_branch:
            example = [torch.zeros(2, *shape, dtype=torch.float32) for shape in signature.input_shapes]
            latent = own_branch.features("branch", *example)
        self.features: Modes | CoordinateFeatures
        if self.trunk_kind == "pod":
            trunk_part: Part = FixedTrunk()
            self.features, self.latent = self._modes(values, latent, exactly=own_branch is not None)
        else:
            self.features = self._coordinate_features()
            trunk_part, self.latent = self._trunk(trunk, latent)
        branch_part = own_branch or self._branch(data, values)
        self.set_network(OperatorNetwork(branch_part, trunk_part, signature.channels))
        if self.arguments.pop("linearised", linearised):  # a state, which a rebuilt model must not inherit
            self.anchor = torch.zeros_like(self.prior_scales)

    def _dense(self, role: str, inputs: int, outputs: int, first_gain: float, last_gain: float) -> Part:
        """The main network of the branch or of the trunk."""
        sizes = [inputs, *[self.width] * (self.depth - 1), outputs]
        return MLP(sizes, "tanh") if self.preset else MLP(sizes, "silu", first_gain, last_gain)

    def _coordinate_features(self) -> CoordinateFeatures:
        dim, scale = self.signature.dim, self.scaling.coords.scale
        for axis, period in self.periodic.items():
            require_positive(period=period)
            if not 0 <= axis < dim:
                raise InputError(
                    f"the periodic axis must be a column of coords, from 0 to {dim - 1}, not {axis}"
                )
        periods = {axis: period / scale[axis] for axis, period in self.periodic.items()}
        plain = self.preset or self.trunk_kind == "custom" or self.width < _NARROW
        edges = self.options.get("edge_features", not plain)
        return CoordinateFeatures(dim, periods, 1 if plain else _HARMONICS, edges)

    def _trunk(self, trunk: str | nn.Module | None, latent: int | None) -> tuple[Part, int]:
        channels, features = self.signature.channels, self.features.features
        if not isinstance(trunk, nn.Module):
            latent = latent or (self.width if self.preset else min(self.width, max(32, self.width // 2)))
            return self._dense("trunk", features, latent * channels, 2.0, 1.0), latent
        own = ModulePart(trunk)
        basis = own.features("trunk", torch.zeros(2, features, dtype=torch.float32))
        latent = latent or max(1, basis // channels)
        if basis != latent * channels:
            raise InputError(
                f"the trunk module gives {basis} features, but {channels} channels of {latent} basis"
                f" functions need {latent * channels}"
            )
        return own, latent

    def _modes(self, values: Tensor | None, latent: int | None, exactly: bool) -> tuple[Modes, int]:
        signature, found, latent = self.signature, None, latent or 2 * self.width
        if values is not None:
            found = principal_modes(values, latent)
            latent = latent if exactly else found.shape[-1]
        modes = Modes(math.prod(signature.point_shape), signature.dim, signature.channels, latent)
        if found is not None:
            modes.modes[..., : found.shape[-1]] = found
            modes.locations.copy_(self.scaling.coords(self.default_coords))
        return modes, latent

    def _branch(self, data: Data | Signature, values: Tensor | None) -> Branch:
        shapes = self.signature.input_shapes
        most = self.options["components"] or (None if self.preset else MAX_SENSORS)
        compressions = [Compression(shape, most) for shape in shapes]
        encoders: list[Part | None] = [None] * len(shapes)
        sizes = [compression.features for compression in compressions]
        for number, axes in enumerate(convolved_axes(self.signature)):
            if self.branch_kind == "conv" and axes:
                encoders[number] = encoder = ConvolutionalEncoder(shapes[number], axes)
                sizes[number] = encoder.features
            elif self.branch_kind == "separate":
                encoders[number], sizes[number] = MLP([sizes[number], self.width, self.width]), self.width
        if (
            self.options["components"]
            and self.branch_kind == "conv"
            and isinstance(data, Data)
            and any(encoders)
        ):
            claim = "--components does not limit what a convolutional branch reads"
            Caution("no-effect", claim, "to read only that many, pass --branch mlp").warn()
        head = self._dense("branch", sum(sizes), self.latent, 0.5, 0.1)
        start, unexplained = None, 1.0
        if isinstance(data, Data) and values is not None:
            pairs = list(zip(compressions, self.scaling(data.to("cpu").batch()).fields, strict=True))
            for compression, field in pairs:
                compression.measure(field)
            if isinstance(self.features, Modes):
                vectors = torch.cat([compress(field) for compress, field in pairs], 1)
                start, unexplained = self.features.linear_fit(vectors, values)
        linear_path = self.options["linear_path"]
        if linear_path is None:
            # From a large field to many modes, a linear map overfits unless it is nearly the whole answer.
            dense = self.branch_kind != "conv"
            linear_path = (not self.preset and self.depth > 1) if dense else unexplained < _NEARLY_LINEAR
        self.starts_solved = linear_path and unexplained < _EXACTLY_LINEAR
        return Branch(compressions, encoders, head, linear_path, start)

    def options_for_derivatives(self) -> dict[str, Any]:
        if self.options["trunk"] == "pod":
            raise InputError("a POD trunk has no derivatives, which a residual needs; use trunk='mlp'")
        # The edge features' steep slopes swamp an equation's residual at the boundary, and stall training.
        suited = {"trunk": "mlp"} | ({"edge_features": False} if self.kind == DeepONet.kind else {})
        return {name: value for name, value in suited.items() if self.options.get(name) is None}

    def span(self, points: Float[Tensor, "points dim"]) -> None:
        super().span(points)
        if not isinstance(self.features, Modes):
            self.features = self._coordinate_features()  # its periods are in standard units

    def inner_matrices(self) -> list[bool]:
        branch, count = self.network.branch, len(self.network.matrices)
        reading = branch.reads_inputs() if isinstance(branch, Branch) else [True] * len(branch.matrices)
        return [not flag for flag in reading] + [True] * (count - len(reading))

    def projected(self, centre: Latents, axes: Float[Tensor, "axes sensors"]) -> tuple[Self, Latents]:
        branch, (weights,) = self.network.branch, centre[WEIGHTS]
        if not isinstance(branch, Branch):
            return self, centre
        weights = torch.cat([branch.projected(weights[: branch.size], axes), weights[branch.size :]])
        return self, centre | {WEIGHTS: weights[None]}

    def encode(self, batch: Batch) -> Batch:
        return Batch(self.scaling.inputs(batch.fields), self.trunk_features(batch.locations), batch.index)

    def trunk_features(self, locations: Float[Tensor, "points dim"]) -> Float[Tensor, "points features"]:
        if isinstance(self.features, Modes) and self._is_own_grid(locations):
            return self.features.modes.flatten(1)
        return self.features(self.scaling.coords(locations))

    def _is_own_grid(self, locations: Float[Tensor, "points dim"]) -> bool:
        """Whether these are the training points.

        It tests identity, since comparing values would make a GPU wait.
        """
        own = self.default_coords
        return own is not None and locations.is_set_to(own)

    def apply_network(self, weights: Tensor, batch: Batch, latents: Latents) -> Tensor:
        return self.network(weights, batch, latents)

    def interpolation_std(self, batch: Batch) -> Float[Tensor, "#functions #points channels"] | None:
        if not isinstance(self.features, Modes):
            return None
        added = self.features.interpolation_std(self.scaling.coords(batch.locations)) * self.scaling.varies
        return added[None] if batch.index is None or len(added) == 1 else added[batch.index]

    def cautions(self, data: Data) -> list[Caution]:
        if not isinstance(self.features, Modes) or data.coords is None:
            return []
        points = self.scaling.coords(data.coords.flatten(0, -2).to(self.device))
        if torch.equal(points, self.features.locations) or not self.features.interpolates(points):
            return []
        claim = "these are not the training points, so the POD modes are interpolated"
        detail = "std has a rough estimate of that error. For other points, fit with --trunk mlp"
        return [Caution("interpolation", claim, detail)]

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "width": self.width,
            "depth": self.depth,
            "periodic": self.periodic,
            "branch": self.branch_kind,
            "trunk": self.trunk_kind,
            "latent": self.latent,
            "linear_path": getattr(self.network.branch, "linear_shape", None) is not None,
        }

    def schedule(self, data: Data) -> Schedule:
        if self.preset:
            return PAPER_SCHEDULE
        schedule = operator_schedule(data, self.network, self.latent * self.signature.channels)
        return replace(schedule, steps=200) if self.starts_solved else schedule

    def block(self, data: Data, draws: int) -> Block:
        return operator_block(data, draws, self.signature, isinstance(self.features, Modes))
