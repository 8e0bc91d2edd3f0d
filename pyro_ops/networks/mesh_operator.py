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
from torch.nn.functional import pad

from pyro_ops.networks.part import Part, Weights, initial_layer, pack, unpack

Features = Float[Tensor, "functions nodes features"]
Analysis = Float[Tensor, "functions twice_modes weighted"]  # over the first nodes; the others only listen
Synthesis = Float[Tensor, "functions nodes twice_modes"]
Spectrum = Float[Tensor, "... twice_modes width"]
_AT_ONCE = {True: (512, 4), False: (2**13, 16)}  # nodes and draws, by whether they are on the CPU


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

        Written out, it needs one pass of the network for all the steps, and can keep its arrays small.
        """
        layers, changes = unpack(at, self.matrices), unpack(steps, self.matrices)
        weighted, outputs = analysis.shape[-1], []
        size, draws = _AT_ONCE[features.is_cpu]
        ends = [0, *range(weighted, features.shape[1], size), features.shape[1]]
        for own_features, own_analysis, own_synthesis in zip(features, analysis, synthesis, strict=True):
            tangents = _Tangents(layers, changes, own_analysis, draws)
            parts = [tangents(own_features[a:b], own_synthesis[a:b]) for a, b in pairwise(ends)]
            outputs.append([torch.cat(part, -2) for part in zip(*parts, strict=True)])
        values, moves = zip(*outputs, strict=True)
        return torch.stack(values), torch.stack(moves, 1)


class _Tangents:
    """Forward differentiation on one mesh. It is called on the weighted nodes, and then on any others."""

    def __init__(self, layers: list[Tensor], changes: list[Tensor], analysis: Tensor, at_once: int) -> None:
        self.layers, self.analysis = layers, analysis
        self.groups = list(zip(*(own.split(at_once) for own in changes), strict=True))
        # By the block: its modes before and after the factors, and each group's change in the latter.
        self.spectra: dict[int, tuple[Tensor, Tensor]] = {}
        self.moved_spectra: dict[tuple[int, int], Tensor] = {}

    def __call__(
        self, features: Float[Tensor, "nodes features"], synthesis: Float[Tensor, "nodes twice_modes"]
    ) -> tuple[Float[Tensor, "nodes outputs"], Float[Tensor, "draws nodes outputs"]]:
        layers, hidden = self.layers, _pointwise(self.layers[0], features)
        features = _with_ones(features)
        moves = [features.expand(len(changes[0]), -1, -1) @ changes[0] for changes in self.groups]
        for block in range(1, len(layers) - 1, 3):
            if block not in self.spectra:
                spectrum = self.analysis @ hidden
                self.spectra[block] = spectrum, _multiplied(layers[block], spectrum)
            mixed = _with_ones(torch.addmm(hidden, synthesis, self.spectra[block][1]))
            halves, contract = layers[block + 1].chunk(2, 1), layers[block + 2]
            opening = (mixed @ halves[1]).sigmoid()
            gated = (mixed @ halves[0]) * opening
            by_gate, gated = gated * (1 - opening), _with_ones(gated)
            hidden = torch.addmm(hidden, gated, contract)
            for group, (changes, moved) in enumerate(zip(self.groups, moves, strict=True)):
                if (block, group) not in self.moved_spectra:
                    through_nodes = _multiplied(layers[block], self.analysis @ moved)
                    through_factors = _multiplied(changes[block], self.spectra[block][0])
                    self.moved_spectra[block, group] = through_nodes + through_factors
                moved_mixed = (synthesis.expand(len(moved), -1, -1) @ self.moved_spectra[block, group]).add_(
                    moved
                )
                pairs = zip(halves, changes[block + 1].chunk(2, 2), strict=True)
                value, gate = (_moved(*pair, mixed, moved_mixed) for pair in pairs)
                moved_gated = (value * opening).addcmul_(gate, by_gate)
                moves[group] = _moved(contract, changes[block + 2], gated, moved_gated).add_(moved)
        hidden = _with_ones(hidden)
        ends = [
            _moved(layers[-1], own[-1], hidden, moved) for own, moved in zip(self.groups, moves, strict=True)
        ]
        return hidden @ layers[-1], torch.cat(ends)


def _with_ones(inputs: Float[Tensor, "nodes fan_in"]) -> Float[Tensor, "nodes fan_in_and_bias"]:
    return pad(inputs, (0, 1), value=1.0)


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
    inputs: Float[Tensor, "nodes fan_in_and_bias"],
    moved_inputs: Float[Tensor, "draws nodes fan_in"],
) -> Float[Tensor, "draws nodes fan_out"]:
    """The product rule for a layer."""
    direct = torch.bmm(inputs.expand(len(changes), -1, -1), changes)
    return direct.flatten(0, 1).addmm_(moved_inputs.flatten(0, 1), layer[:-1]).view_as(direct)
