"""The α-VI DeepONet."""

import math
import os
from functools import partial
from typing import Any

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.errors import InputError, require_choice, require_count, require_positive
from pyro_ops.models.scaling import grid_axes
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block, Latents, Surrogate, centred_normal
from pyro_ops.networks.branch import MOST_SENSORS, Branch, Compression
from pyro_ops.networks.convolution import ConvolutionalEncoder
from pyro_ops.networks.linearised import linearised
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.module import ModulePart
from pyro_ops.networks.operator import OperatorNetwork
from pyro_ops.networks.part import Matrices, Part
from pyro_ops.networks.periodic import PeriodicFeatures
from pyro_ops.networks.pod import FixedTrunk, Modes, principal_modes
from pyro_ops.ridge import ridge

def K(name, default): return type(default)(os.environ.get(name, default))

WEIGHTS = "weights"
BRANCHES = ("mlp", "separate", "conv")
TRUNKS = ("mlp", "pod")
_MOST_MODES = 128
_FEWEST_POD_POINTS = 32  # on a coarser grid, interpolating the modes would be the largest error


class DeepONet(Surrogate):
    """An operator network with Gaussian priors on branch, trunk and bias.

    Args:
        data: gives the shapes and the scales.
        width: of the hidden layers.
        depth: layers in the branch and in the trunk, the last included.
        noise: a standard deviation in the outputs' units, "learned" (one level a channel) or "field"
            (σ(a, y)). Left out, it is "learned", and `fit` adds a field once the mean is fitted.
        prior_scale: of every weight. Left out, it is 1, and the Gauss–Newton guide fits it.
        periodic: the period of each periodic column of the coordinates.
        branch: "mlp", "separate" (a network for each input first), "conv", or a `torch.nn.Module`
            from the standardised inputs to `(functions, latent)`. Left out, grids get "conv".
        trunk: "mlp", "pod", or a module from standardised coordinates to `(points, channels · latent)`.
            Left out, outputs that are complete on shared points get "pod".
        latent: the number of basis functions.
        components: the most principal components of each input that a dense layer reads.
        preset: "paper" for the paper's plain network and its training recipe.
        linearised: expand the network around the buffer `anchor`, as the Gauss–Newton guide does.
    """

    kind = "deeponet"
    guides = ("gauss-newton", "mean-field", "point")
    prior_scales: Float[Tensor, " weights"]
    anchor: Float[Tensor, " weights"] | None

    def __init__(
        self,
        data: Data | Signature,
        *,
        width: int | None = None,
        depth: int | None = None,
        noise: float | str | None = None,
        prior_scale: float | None = None,
        periodic: dict[int, float] | None = None,
        branch: str | nn.Module | None = None,
        trunk: str | nn.Module | None = None,
        latent: int | None = None,
        components: int | None = None,
        preset: str | None = None,
        linearised: bool = False,
    ) -> None:
        options = {"width": width, "depth": depth, "noise": noise, "prior_scale": prior_scale}
        options |= {"periodic": periodic, "branch": branch, "trunk": trunk, "latent": latent, "preset": preset}
        options["components"] = components
        require_count(4096, width=width, latent=latent, components=components)
        require_count(64, depth=depth)
        require_positive(prior_scale=prior_scale)
        if preset is not None:
            require_choice(("paper",), preset=preset)
        if noise is None:
            noise = "field" if preset else "learned"
        super().__init__(data, options, noise)
        signature = self.signature
        self.noise_option, self.preset = noise, preset
        self.periodic = {int(axis): period for axis, period in (periodic or {}).items()}
        # Table 1 of the paper, by what sets its four problems apart.
        self.width = width or ((35 if self.periodic else 25) if preset else K("W", 64))
        self.depth = depth or (3 if preset and signature.dim == 1 else K("D", 4))
        self.branch_kind, self.trunk_kind = self._kinds(data, branch, trunk)

        own_branch = ModulePart(branch) if isinstance(branch, nn.Module) else None
        own_trunk = ModulePart(trunk) if isinstance(trunk, nn.Module) else None
        if own_branch:
            example = [torch.zeros(2, *shape, dtype=torch.float32) for shape in signature.input_shapes]
            latent = own_branch.features("branch", *example)
        self.features: nn.Module
        if self.trunk_kind == "pod":
            self.features, self.latent = self._modes(data, latent, exactly=own_branch is not None)
            trunk_part: Part = FixedTrunk()
        else:
            self.features = features = self._periodic_features()
            if own_trunk:
                basis = own_trunk.features("trunk", torch.zeros(2, features.features, dtype=torch.float32))
                latent = latent or max(1, basis // signature.channels)
                if basis != latent * signature.channels:
                    raise InputError(
                        f"the trunk module gives {basis} features, but {signature.channels} channels of"
                        f" {latent} basis functions need {latent * signature.channels}"
                    )
            self.latent = latent or (self.width if preset else K("P", 32))
            sizes = [features.features, *[self.width] * (self.depth - 1), self.latent * signature.channels]
            trunk_part = own_trunk or self._mlp(sizes, first_gain=1.0 if preset else K("TG", 3.0))
        self.network = OperatorNetwork(own_branch or self._branch(data), trunk_part, signature.channels)
        size = self.network.size
        self.register_buffer("prior_scales", torch.full((size,), prior_scale or 1.0, dtype=torch.float32))
        self.register_buffer("anchor", torch.zeros(size, dtype=torch.float32) if linearised else None)

    def _kinds(self, data: Data | Signature, branch: Any, trunk: Any) -> tuple[str, str]:
        signature = self.signature
        complete = signature.shared_coords and not (
            isinstance(data, Data) and data.values is not None and bool(data.values.isnan().any())
        )
        if branch is None:
            gridded = any(1 < len(grid_axes(shape)) < 4 for shape in signature.input_shapes)
            branch = "conv" if gridded and not self.preset else "mlp"
        if trunk is None:
            plain = self.preset or self.periodic or isinstance(branch, nn.Module)
            dense = math.prod(signature.point_shape) >= _FEWEST_POD_POINTS
            trunk = "pod" if complete and dense and not plain else "mlp"
        if not isinstance(branch, nn.Module):
            require_choice(BRANCHES, branch=branch)
        if not isinstance(trunk, nn.Module):
            require_choice(TRUNKS, trunk=trunk)
        if trunk == "pod" and not complete:
            raise InputError("a POD trunk needs every function observed at the same points; use --trunk mlp")
        if trunk == "pod" and self.periodic:
            raise InputError("a POD trunk cannot be made periodic; leave out --periodic or use --trunk mlp")
        branch, trunk = (kind if isinstance(kind, str) else "custom" for kind in (branch, trunk))
        return branch, trunk

    def _mlp(self, sizes: list[int], first_gain: float = 1.0, last_gain: float = 1.0) -> MLP:
        return MLP(sizes, "tanh" if self.preset else "silu", first_gain, last_gain)

    def _periodic_features(self) -> PeriodicFeatures:
        return periodic_features(self, self.periodic, 1 if self.preset else K("H", 6))

    def _modes(self, data: Data | Signature, latent: int | None, exactly: bool) -> tuple[Modes, int]:
        signature, found = self.signature, None
        if isinstance(data, Data) and data.values is not None:
            found = principal_modes(self.scaling.outputs(data.values.cpu()), latent or _MOST_MODES)
            latent = latent if exactly else found.shape[-1]
        latent = latent or _MOST_MODES
        modes = Modes(math.prod(signature.point_shape), signature.dim, signature.channels, latent)
        if found is not None:
            modes.modes[..., : found.shape[-1]] = found
            modes.locations.copy_(self.scaling.coords(self.default_coords))
        return modes, latent

    def _branch(self, data: Data | Signature) -> Branch:
        shapes = self.signature.input_shapes
        most = self.options["components"] or (None if self.preset else MOST_SENSORS)
        compressions = [Compression(shape, most) for shape in shapes]
        encoders: list[Part | None] = []
        features = 0
        for shape, compression in zip(shapes, compressions, strict=True):
            axes = grid_axes(shape) or tuple(axis for axis, size in enumerate(shape) if size > 16)
            if self.branch_kind == "conv" and axes and (grid_axes(shape) or not any(map(grid_axes, shapes))):
                encoders.append(encoder := ConvolutionalEncoder(shape, axes))
                features += encoder.features
            elif self.branch_kind == "separate":
                encoders.append(self._mlp([compression.features, self.width, self.width]))
                features += self.width
            else:
                encoders.append(None)
                features += compression.features
        if self.branch_kind == "conv" and not any(encoders):
            raise InputError(f"a convolutional branch needs an input on a grid, not shapes {shapes}; use --branch mlp")
        sizes = [features, *[self.width] * (self.depth - 1), self.latent]
        head = self._mlp(sizes, 1.0 if self.preset else K("BG", 0.5), 1.0 if self.preset else K("BL", 0.1))
        branch = Branch(compressions, encoders, head, linear_path=not self.preset and self.depth > 1)
        if isinstance(data, Data) and data.values is not None:
            fields = self.scaling(data.to("cpu").batch()).fields
            branch.measure(fields)
            if isinstance(self.features, Modes) and branch.linear_shape:
                modes = self.features.modes.flatten(0, 1).double()
                targets = self.scaling.outputs(data.values.cpu()).flatten(1).double() @ modes
                slopes = ridge(torch.cat(branch.vectors(fields), 1), targets / modes.norm(dim=0))
                branch.linear_start = (slopes / modes.norm(dim=0)).float()
        return branch

    def network_priors(self) -> dict[str, dist.Distribution]:
        return {WEIGHTS: centred_normal(self.prior_scales, len(self.prior_scales))}

    def initial_network_values(self) -> dict[str, Tensor]:
        return {WEIGHTS: self.network.initial_weights() if self.anchor is None else self.anchor.clone()}

    def network_matrices(self) -> dict[str, Matrices]:
        return {WEIGHTS: self.network.matrices}

    def network_output(self, latents: Latents, batch: Batch) -> Float[Tensor, "draws functions points channels"]:
        network = partial(self.network, batch=batch._replace(locations=self.features(batch.locations)))
        return (network if self.anchor is None else linearised(network, self.anchor))(latents[WEIGHTS])

    def config(self) -> dict[str, Any]:
        return self.options | {
            "width": self.width,
            "depth": self.depth,
            "noise": self.noise_option,
            "periodic": self.periodic,
            "branch": self.branch_kind,
            "trunk": self.trunk_kind,
            "latent": self.latent,
            "linearised": self.anchor is not None,
        }

    def schedule(self, data: Data) -> Schedule:
        if self.preset:
            return Schedule(10_000, None, 1e-3, particles=25, precondition=False, anneal=False, monte_carlo=True, joint_noise=True)
        return Schedule(K("S", 4000), min(len(data), K("B", 128)), K("LR", 5e-3), scale_rate=K("SR", 1e-3))

    def block(self, data: Data, draws: int) -> Block:
        return operator_block(data, draws, self.signature)


def periodic_features(model: Surrogate, periodic: dict[int, float], harmonics: int) -> PeriodicFeatures:
    dim, scale = model.signature.dim, model.scaling.coords.scale
    for axis, period in periodic.items():
        require_positive(period=period)
        if not 0 <= axis < dim:
            raise InputError(f"periodic axis {axis} is not a column of the coordinates, which has {dim}: use 0 to {dim - 1}")
    return PeriodicFeatures(dim, {axis: period / scale[axis] for axis, period in periodic.items()}, harmonics)


def operator_block(data: Data, draws: int, signature: Signature) -> Block:
    """Square enough that neither branch nor trunk is run again for little."""
    points = min(data.points, 1024)
    own_points = data.coords is not None and data.coords.ndim == 3
    cells = 2**11 if own_points else 2**19 // signature.channels
    sensors = sum(map(math.prod, signature.input_shapes))
    functions = max(1, min(len(data), cells // points, 2**17 // sensors))
    return Block(min(draws, 8), functions, points)
