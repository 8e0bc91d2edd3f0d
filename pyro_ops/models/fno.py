"""The Bayesian Fourier neural operator."""

import math
from dataclasses import asdict, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.screening import findings
from pyro_ops.errors import Caution, InputError, require_count, require_positive
from pyro_ops.likelihoods import Laplace, Latents, Likelihood, NoiseOption
from pyro_ops.models.architecture import Architecture, Means
from pyro_ops.models.fno_choices import default_size, fno_block, fno_schedule, obstacle
from pyro_ops.models.grid import Grid, OnGrid, found_periods, grid_position, on_grid
from pyro_ops.models.hyperprior import PriorOption
from pyro_ops.models.regridding import regridded
from pyro_ops.models.scaling import Affine
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block
from pyro_ops.networks.part import Weights
from pyro_ops.networks.spectral import SpectralOperator

_POINTS_MEASURED = 2**20
_SKEWED = 1.0


class InputChannel(Affine):
    """Standardises each channel of one input, alike at every point, so that a shifted field stays shifted.

    A positive, skewed channel, such as a conductivity, is first taken to its logarithm. asinh(x / knee) is
    that logarithm over the training range, and is defined below it too.
    """

    knee: Float[Tensor, " channels"]  # 0 where no logarithm is taken

    def __init__(self, channels: int) -> None:
        super().__init__((channels,))
        self.register_buffer("knee", torch.zeros(channels, dtype=torch.float64))

    def forward(self, user: OnGrid) -> OnGrid:
        return super().forward(self._compressed(user))

    def _compressed(self, user: Tensor) -> Tensor:
        taken = self.knee > 0
        if taken.is_cpu and not taken.any():  # looking would make a GPU wait
            return user
        return torch.where(taken, (user / self.knee.where(taken, 1)).asinh(), user)

    def measure(self, field: OnGrid) -> None:
        values = field.flatten(0, 1).double()
        plain, logarithmic = (((x - x.mean(0)) / x.std(0)).pow(3).mean(0) for x in (values, values.log()))
        helps = (values.amin(0) > 0) & (plain > _SKEWED) & (logarithmic.abs() < plain / 2)
        self.knee = torch.where(helps, values.amin(0) / 4, 0)
        std, self.shift = torch.std_mean(self._compressed(values), 0, correction=0)
        self.scale = torch.where(std > 1e-13 * self.shift.abs(), std, self.shift.abs().clamp(min=1))


class FNO(Architecture):
    """An operator between fields on one regular grid of up to three axes, with Gaussian priors.

    Each input is a field on the outputs' grid, with or without channels, or a few parameters. The network
    always runs on the training grid: other grids are interpolated to it and from it.

    Args:
        data: gives the shapes and the scales.
        width: the hidden channels. Left out, 16, or more for over four output channels.
        depth: the residual blocks; 6 if left out.
        modes: the Fourier modes along each axis, as far as the grid has them. Left out, 24, 12 or 8 in one,
            two or three dimensions.
        periodic: the period of each periodic column of the coordinates. The last node may repeat the first.
            Left out, the data decide.
        noise: a standard deviation in the outputs' units, "learned" or "field", for Gaussian noise. Left
            out, the likelihood is Laplace's, under which a few hard functions do not decide the whole fit.
        prior_scale: of every weight. Left out, it is 1, and the Gauss–Newton guide fits it.
        prior: "hierarchical", "horseshoe", or a function with Pyro sites. See docs/priors.md.
        grid: what `config` recorded of the data's grid.
    """

    kind = "fno"
    differentiable = False
    network: SpectralOperator
    default_coords: Float[Tensor, "points dim"]
    midpoint_error: Float[Tensor, "axes channels"]
    typical_change: Float[Tensor, ""] | None
    familiar_growth: Float[Tensor, " largest_and_power"] | None  # files before format 3 have none

    def __init__(
        self,
        data: Data | Signature,
        *,
        width: int | None = None,
        depth: int | None = None,
        modes: int | None = None,
        periodic: dict[int, float] | None = None,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        prior: PriorOption | None = None,
        grid: dict[str, list[int]] | None = None,
    ) -> None:
        require_count(256, width=width, modes=modes)
        require_count(64, depth=depth)
        options: dict[str, Any] = {"width": width, "depth": depth, "modes": modes, "periodic": periodic}
        options |= {"noise": noise, "prior_scale": prior_scale}
        super().__init__(data, noise, prior_scale, options, prior)
        signature = self.signature
        self.periodic = {int(column): period for column, period in (periodic or {}).items()}
        if isinstance(data, Data):
            sample = super().placed(data[:: -(-len(data) * data.points // _POINTS_MEASURED)])
            sample = findings(sample)[0].to("cpu")
            self.domain = self._found_grid(sample, periodic is None)
        elif grid is None:
            raise InputError("an FNO is built from data, or from a signature with its model's config()")
        else:
            self.domain = Grid(**{name: tuple(value) for name, value in grid.items()})
        shape = self.domain.shape
        channels = [
            math.prod(own) // (math.prod(shape) if grid_position(own, shape) else 1)
            for own in signature.input_shapes
        ]
        self.inputs = nn.ModuleList(map(InputChannel, channels))
        self.register_buffer(
            "midpoint_error", torch.zeros(len(shape), signature.channels, dtype=torch.float32)
        )
        if isinstance(data, Data):
            assert sample.values is not None
            for units, field in zip(self.inputs, sample.fields, strict=True):
                units.measure(on_grid(field, shape))  # type: ignore[operator]
            self.midpoint_error = self.domain.midpoint_error(self.scaling.outputs(sample.values))
        self.register_buffer("typical_change", None)
        self.register_buffer("familiar_growth", None)
        self.size = default_size(shape, signature.channels)
        self.size |= {name: options[name] for name in self.size if options[name]}
        self.set_network(
            SpectralOperator(shape, self.domain.periods, sum(channels), signature.channels, **self.size)
        )

    def _found_grid(self, data: Data, detect: bool) -> Grid:
        if reason := obstacle(data):
            raise InputError(f"an FNO cannot fit this data: {reason}; use --model deeponet")
        grid = Grid.of(data.coords)
        assert grid and data.values is not None
        spacings = dict(zip(grid.columns, grid.spacing(self.default_coords).abs().tolist(), strict=True))
        if detect:
            fields = [own for field in data.fields if (own := on_grid(field, grid.shape)).shape[1] > 1]
            periods = found_periods(grid.shape, [*fields, data.values])
            self.periodic = {c: n * spacings[c] for c, n in zip(grid.columns, periods, strict=True) if n}
        for column, period in self.periodic.items():
            require_positive(period=period)
            if column not in spacings:
                raise InputError(f"the periodic axis must be from 0 to {len(spacings) - 1}, not {column}")
            size, spacing = grid.shape[grid.columns.index(column)], spacings[column]
            if round(period / spacing) not in (size, size - 1):
                raise InputError(
                    f"axis {column} of the grid spans {size * spacing:g}, so its period is not {period:g}"
                )
        return replace(
            grid, periods=tuple(round(self.periodic.get(c, 0) / spacings[c]) for c in grid.columns)
        )

    def _regression(self, noise: NoiseOption) -> Likelihood:
        if self.noise_left_open and noise == "learned":
            return Laplace(noise, self.signature, self.scaling.outputs.scale).to(self.device)
        return super()._regression(noise)

    def placed(self, data: Data) -> Data:
        if isinstance(data, Data):
            data = regridded(data, self.signature, self.domain, self.default_coords)
        return super().placed(data)

    def _cells(self, batch: Batch) -> Float[Tensor, "distinct axes"]:
        """The points' positions in grid cells.

        It is empty at the grid's own points, which need no interpolation.
        """
        own, asked = self.default_coords, batch.locations
        if batch.index is None and (asked is own or torch.equal(asked.double(), own)):
            return own[:0]
        return self.domain.cells(asked, own)

    def read_inputs(self, fields: tuple[Tensor, ...]) -> tuple[OnGrid, ...]:
        pairs = zip(self.inputs, fields, strict=True)
        return tuple(units(on_grid(field, self.domain.shape)) for units, field in pairs)

    def encode(self, batch: Batch) -> Batch:
        points = math.prod(self.domain.shape)
        fields = [own.expand(-1, points, -1).permute(2, 0, 1) for own in self.read_inputs(batch.fields)]
        return Batch((torch.cat(fields),), self._cells(batch), batch.index)

    def apply_network(self, weights: Weights, batch: Batch, latents: Latents) -> Means:
        return self._at_points(self.network(weights, *batch.fields).permute(0, 2, 3, 1), batch)

    def expansion(
        self, at: Float[Tensor, " weights"], steps: Weights, batch: Batch
    ) -> tuple[Float[Tensor, "functions points channels"], Means]:
        """A change of r > 1 times the typical one in a familiar function, which `fit` measures, grows faster.

        The first-order term ranks inputs well, but understates how much worse the hard ones are. Up to the
        largest familiar r, a change is multiplied by the power of r that held-out errors show. Beyond that,
        it grows as its square.
        """
        value, changes = super().expansion(at, steps, Batch(batch.fields, batch.locations[:0], None))
        if self.typical_change is not None:
            powers = changes.square().mean((2, 3), keepdim=True) / self.typical_change.square()
            factors = powers.clamp(min=1).sqrt()
            if self.familiar_growth is not None:
                largest, power = self.familiar_growth
                factors = factors * factors.minimum(largest) ** (power - 1)
            changes = changes * factors
        return self._at_points(value[None], batch)[0], self._at_points(changes, batch)

    def _at_points(self, outputs: Means, batch: Batch) -> Means:
        if len(batch.locations):
            outputs = self.domain.interpolate(outputs.mT, batch.locations).mT
        return outputs if batch.index is None else outputs.take_along_dim(batch.index[None, ..., None], 2)

    def interpolated(
        self, values: Float[Tensor, "... points channels"], coords: Float[Tensor, "asked dim"]
    ) -> Float[Tensor, "... asked channels"]:
        return self.domain.interpolate(
            values.mT, self.domain.cells(coords.to(self.device), self.default_coords)
        ).mT

    def interpolation_std(self, batch: Batch) -> Float[Tensor, "#functions points channels"] | None:
        if not len(cells := self._cells(batch)):
            return None
        beyond = torch.maximum(-cells, cells + 1 - cells.new_tensor(self.domain.shape)).clamp(0, 1)
        beyond = beyond * (cells.new_tensor(self.domain.periods) == 0)
        # A cubic's error term, over its value half way between two nodes. It is 43 a cell past the edge.
        growth = torch.maximum((math.pi * cells).sin().abs(), 43 * beyond**1.6).float()
        std = (growth.square() @ self.midpoint_error.square()).sqrt() * self.scaling.varies
        return std[None] if batch.index is None else std[batch.index]

    def cautions(self, data: Data) -> list[Caution]:
        if not any(given < own for given, own in zip(data.input_grid, self.domain.shape, strict=False)):
            return []
        claim = "the inputs are on a coarser grid than the model was fitted on"
        return [Caution("coarser-inputs", claim, "the error bars do not allow for detail that it misses")]

    def config(self) -> dict[str, Any]:
        return self.options | self.size | {"periodic": self.periodic, "grid": asdict(self.domain)}

    def schedule(self, data: Data) -> Schedule:
        return fno_schedule(len(data), self.network)

    def block(self, data: Data, draws: int) -> Block:
        return fno_block(self.network, data.points, draws)
