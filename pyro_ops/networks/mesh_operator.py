"""A Fourier operator on the nodes of any mesh.

Each residual block integrates its channels against a few waves, with each node weighted by its share of the
mesh, multiplies each mode and channel by a complex number, and sums the waves at the nodes. A gated linear
unit follows. Sums over nodes know nothing of their order, and cost time in proportion to their number.
"""

from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor
from torch.func import vmap

from pyro_ops.networks.part import Part, Weights, affine, initial_layer, pack, unpack

Features = Float[Tensor, "functions nodes features"]
Analysis = Float[Tensor, "functions twice_modes weighted"]  # over the first nodes; the others only listen
Synthesis = Float[Tensor, "functions nodes twice_modes"]
Spectrum = Float[Tensor, "... twice_modes width"]
_ROWS_AT_ONCE = {True: 2**10, False: 2**17}  # nodes times draws, by whether they are on the CPU


class MeshOperator(Part):
    def __init__(self, features: int, outputs: int, width: int, depth: int, modes: int) -> None:
        super().__init__()
        self.features, self.width, self.depth, self.modes = features, width, depth, modes
        block = [(2 * modes, width), (width + 1, 2 * width), (width + 1, width)]
        self.matrices = [(features + 1, width), *block * depth, (width + 1, outputs)]

    @property
    def cost(self) -> int:
        """The multiply-adds for one node."""
        return self.size + self.depth * 2 * self.modes * self.width

    def initial_weights(self) -> Float[Tensor, " weights"]:
        width, layers = self.width, [initial_layer(self.features, self.width, 2.0, bias=0.1)]
        for _ in range(self.depth):
            layers.append(0.3 * torch.randn(self.matrices[1], dtype=torch.float32))
            layers += [initial_layer(width, 2 * width, bias=0.1), initial_layer(width, width, 0.5)]
        return pack([*layers, initial_layer(width, self.matrices[-1][1], 0.1)])

    def forward(
        self, weights: Weights, features: Features, analysis: Analysis, synthesis: Synthesis
    ) -> Float[Tensor, "draws functions nodes outputs"]:
        if len(weights) == 1:
            return self._one_draw(weights[0], features, analysis, synthesis)[None]
        return vmap(lambda own: self._one_draw(own, features, analysis, synthesis))(weights)

    def _one_draw(
        self, weights: Float[Tensor, " weights"], features: Features, analysis: Analysis, synthesis: Synthesis
    ) -> Float[Tensor, "functions nodes outputs"]:
        lift, *blocks, read_out = unpack(weights, self.matrices)
        hidden, weighted = _pointwise(lift, features), analysis.shape[-1]
        for factors, expand, contract in zip(blocks[::3], blocks[1::3], blocks[2::3], strict=True):
            spectrum = analysis @ (hidden if weighted == hidden.shape[1] else hidden[:, :weighted])
            mixed = (synthesis @ _multiplied(factors, spectrum)).add_(hidden)
            value, gate = (_pointwise(half, mixed) for half in expand.chunk(2, 1))
            hidden = _pointwise(contract, value * gate.sigmoid_()).add_(hidden)
        return _pointwise(read_out, hidden)

    def linearised(
        self,
        at: Float[Tensor, " weights"],
        steps: Weights,
        features: Features,
        analysis: Analysis,
        synthesis: Synthesis,
    ) -> tuple[Float[Tensor, "functions nodes outputs"], Float[Tensor, "draws functions nodes outputs"]]:
        """The outputs, and their first-order change for each step in the weights.

        Written out, it needs one pass of the network for all the steps, and its arrays fit in the cache.
        """
        layers, changes = unpack(at, self.matrices), unpack(steps, self.matrices)
        weighted, outputs = analysis.shape[-1], []
        size = _ROWS_AT_ONCE[features.is_cpu]
        ends = [0, *range(weighted, features.shape[1], size), features.shape[1]]
        for own_features, own_analysis, own_synthesis in zip(features, analysis, synthesis, strict=True):
            tangents = _Tangents(layers, changes, own_analysis, size)
            parts = [tangents(own_features[a:b], own_synthesis[a:b]) for a, b in pairwise(ends)]
            outputs.append([torch.cat(part, -2) for part in zip(*parts, strict=True)])
        values, moves = zip(*outputs, strict=True)
        return torch.stack(values), torch.stack(moves, 1)


class _Tangents:
    """Forward differentiation on one mesh. It is called on the weighted nodes, and then on any others."""

    def __init__(self, layers: list[Tensor], changes: list[Tensor], analysis: Tensor, rows: int) -> None:
        self.layers, self.changes, self.analysis, self.rows = layers, changes, analysis, rows
        # By the block: its modes before and after the factors, and each step's change in the latter.
        self.spectra: dict[int, tuple[Tensor, Tensor]] = {}
        self.moved_spectra: dict[tuple[int, int], Tensor] = {}

    def __call__(
        self, features: Float[Tensor, "nodes features"], synthesis: Float[Tensor, "nodes twice_modes"]
    ) -> tuple[Float[Tensor, "nodes outputs"], Float[Tensor, "draws nodes outputs"]]:
        layers, hidden, kept = self.layers, _pointwise(self.layers[0], features), {}
        for block in range(1, len(layers) - 1, 3):
            if block not in self.spectra:
                spectrum = self.analysis @ hidden
                self.spectra[block] = spectrum, _multiplied(layers[block], spectrum)
            mixed = torch.addmm(hidden, synthesis, self.spectra[block][1])
            value, gate = _pointwise(layers[block + 1], mixed).chunk(2, -1)
            opening = gate.sigmoid()
            gated = value * opening
            kept[block] = mixed, gated, opening, gated * (1 - opening)
            hidden = _pointwise(layers[block + 2], gated) + hidden
        draws, moves = len(self.changes[0]), []
        at_once = max(1, self.rows // len(self.analysis.T))
        for first in range(0, draws, at_once):
            changes = [own[first : first + at_once] for own in self.changes]
            moved = affine(changes[0], features)
            for block, (mixed, gated, by_value, by_gate) in kept.items():
                if (block, first) not in self.moved_spectra:
                    through_nodes = _multiplied(layers[block], self.analysis @ moved)
                    through_factors = _multiplied(changes[block], self.spectra[block][0])
                    self.moved_spectra[block, first] = through_nodes + through_factors
                waves = synthesis.expand(len(moved), -1, -1)
                moved_mixed = torch.baddbmm(moved, waves, self.moved_spectra[block, first])
                value, gate = _moved(layers[block + 1], changes[block + 1], mixed, moved_mixed).chunk(2, -1)
                moved_gated = (value * by_value).addcmul_(gate, by_gate)
                moved = _moved(layers[block + 2], changes[block + 2], gated, moved_gated).add_(moved)
            moves.append(_moved(layers[-1], changes[-1], hidden, moved))
        return _pointwise(layers[-1], hidden), torch.cat(moves)


def _multiplied(factors: Spectrum, spectrum: Spectrum) -> Spectrum:
    """As complex numbers, whose real parts come first."""
    (real, imaginary), (cosines, sines) = factors.chunk(2, -2), spectrum.chunk(2, -2)
    return torch.cat([real * cosines - imaginary * sines, real * sines + imaginary * cosines], -2)


def _pointwise(
    layer: Float[Tensor, "fan_in_and_bias fan_out"], hidden: Float[Tensor, "... fan_in"]
) -> Tensor:
    weight, bias = layer.split([len(layer) - 1, 1])
    return (hidden @ weight).add_(bias)


def _moved(
    layer: Float[Tensor, "fan_in_and_bias fan_out"],
    changes: Float[Tensor, "draws fan_in_and_bias fan_out"],
    inputs: Float[Tensor, "nodes fan_in"],
    moved_inputs: Float[Tensor, "draws nodes fan_in"],
) -> Float[Tensor, "draws nodes fan_out"]:
    """The product rule for a layer."""
    direct = affine(changes, inputs)
    return direct.flatten(0, 1).addmm_(moved_inputs.flatten(0, 1), layer[:-1]).view_as(direct)
