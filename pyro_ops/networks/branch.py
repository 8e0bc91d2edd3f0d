"""The branch: from input functions to the coefficients of the trunk's basis."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import Expanded, Part, Sites, Weights, size_of, unpack

MAX_SENSORS = 256


def flattened(fields: Sequence[Tensor]) -> Float[Tensor, "functions sensors"]:
    return torch.cat([field.reshape(len(field), -1) for field in fields], 1)


class Compression(nn.Module):
    """Flattens a field. One with very many sensors keeps only its leading principal components, so
    that the first layer stays small enough to precondition."""

    components: Float[Tensor, "sensors features"] | None

    def __init__(self, shape: tuple[int, ...], most: int | None = MAX_SENSORS) -> None:
        super().__init__()
        self.sensors = sensors = math.prod(shape)
        self.features = min(sensors, most or sensors)
        components = (
            torch.zeros(sensors, self.features, dtype=torch.float32) if self.features < sensors else None
        )
        self.register_buffer("components", components)

    def measure(self, field: Float[Tensor, "functions *sensors"]) -> None:
        if self.components is not None:
            rows = flattened([field[:1000]])
            leading = torch.linalg.svd(rows, full_matrices=False).Vh[: self.features]
            self.components[:, : len(leading)] = leading.T * (self.features / rows.shape[1]) ** 0.5

    def forward(self, field: Float[Tensor, "functions *sensors"]) -> Float[Tensor, "functions features"]:
        rows = flattened([field])
        return rows if self.components is None else rows @ self.components


class Branch(Part):
    """An optional encoder for each input, one network over them all, and a linear path around both.

    The linear path learns the linear part of an operator exactly, and extrapolates it.
    """

    def __init__(
        self,
        compressions: list[Compression],
        encoders: list[Part | None],
        head: Part,
        linear_path: bool,
        linear_start: Float[Tensor, "sensors_and_intercept latent"] | None = None,
    ) -> None:
        super().__init__()
        self.compressions = nn.ModuleList(compressions)
        self.encoders = nn.ModuleDict({str(n): encoder for n, encoder in enumerate(encoders) if encoder})
        self.head = head
        sensors = sum(compression.features for compression in compressions)
        self.linear_shape = (sensors, head.matrices[-1][1]) if linear_path else None
        groups = [encoder.matrices for encoder in encoders if encoder] + [head.matrices]
        groups += [[self.linear_shape]] if self.linear_shape else []
        self.matrices = [shape for group in groups for shape in group]
        self.sizes = [size_of(group) for group in groups]
        self.linear_start = linear_start if linear_path else None

    @property
    def cost(self) -> int:
        return sum(part.cost for part in self.children_with_weights()) + math.prod(self.linear_shape or (0,))

    def reads_inputs(self) -> list[bool]:
        """For each matrix, whether it is the first that an input meets."""
        first_parts = list(self.encoders.values()) or [self.head]
        flags = [
            number == 0 and part in first_parts
            for part in self.children_with_weights()
            for number in range(len(part.matrices))
        ]
        return flags + [True] * bool(self.linear_shape)

    def projected(
        self, weights: Float[Tensor, " weights"], axes: Float[Tensor, "axes sensors"]
    ) -> Float[Tensor, " weights"]:
        """Weights whose dense input layers ignore all that is orthogonal to `axes`."""
        if self.encoders:
            return weights
        layers = unpack(weights := weights.clone(), self.matrices)
        for reading in layers[:1] * isinstance(self.head, MLP) + layers[-1:] * bool(self.linear_shape):
            self.project_layer(reading, axes)
        return weights

    def project_layer(self, layer: Tensor, axes: Float[Tensor, "axes sensors"]) -> None:
        """In place, for a layer whose first rows read `vectors`."""
        parts = axes.split([own.sensors for own in self.compressions], 1)  # type: ignore[misc]
        basis = torch.linalg.qr(torch.cat(self.vectors(parts), 1).T).Q
        layer[: len(basis)] = basis @ (basis.T @ layer[: len(basis)])

    def vectors(self, fields: Sequence[Tensor]) -> list[Float[Tensor, "functions features"]]:
        return [compress(field) for compress, field in zip(self.compressions, fields, strict=True)]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        parts = [part.initial_weights() for part in self.children_with_weights()]
        if self.linear_start is not None:
            # Start from the linear fit alone: its intercept is the head's last bias.
            rows, columns = self.head.matrices[-1]
            parts[-1][-rows * columns :] = 0
            parts[-1][-columns:] = self.linear_start[-1]
            parts.append(self.linear_start[:-1].flatten())
        elif self.linear_shape:
            parts.append(torch.zeros(math.prod(self.linear_shape), dtype=torch.float32))
        return torch.cat(parts)

    def children_with_weights(self) -> list[Part]:
        return [part for part in (*self.encoders.values(), self.head) if isinstance(part, Part)]

    def given(
        self, sites: Sites, weights: Weights, *fields: Float[Tensor, "functions *sensors"]
    ) -> Float[Tensor, "draws functions latent"]:
        pieces, draws = iter(weights.split_with_sizes(self.sizes, -1)), weights.shape[0]
        vectors = self.vectors(fields)
        encoded = [vector.expand(draws if self.encoders else 1, -1, -1) for vector in vectors]
        for name, encoder in self.encoders.items():
            source = vectors if isinstance(encoder, MLP) else fields
            encoded[int(name)] = encoder(next(pieces), source[int(name)])
        coefficients = self.head.given(sites, next(pieces), _joined(encoded))
        if self.linear_shape is None:
            return coefficients
        linear = next(pieces).unflatten(-1, self.linear_shape)
        return torch.baddbmm(coefficients, _joined(vectors).expand(draws, -1, -1), linear)

    def expanded(
        self, sites: Sites, site_steps: Sites, at: Weights, steps: Weights, *inputs: Tensor
    ) -> Expanded:
        if self.encoders:
            return super().expanded(sites, site_steps, at, steps, *inputs)
        vector, size = _joined(self.vectors(inputs)), self.head.size
        value, changes = self.head.expanded(sites, site_steps, at[:, :size], steps[:, :size], vector)
        if self.linear_shape is None:
            return Expanded(value, changes)
        linear, moves = (own[:, size:].unflatten(-1, self.linear_shape) for own in (at, steps))
        return Expanded(
            value.addmm(vector, linear[0]), changes.baddbmm(vector.expand(len(steps), -1, -1), moves)
        )


def _joined(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(features, -1)
