"""`SensorModel`: the distribution of a model's inputs, in the user's units."""

import math
from collections.abc import Iterator
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Data
from pyro_ops.errors import InputError
from pyro_ops.imputation.estimation import estimated
from pyro_ops.imputation.factors import MIN_NOISE, Factors, Rows
from pyro_ops.imputation.stationary import stationary

Fields = tuple[Tensor, ...]

_FUNCTIONS, _NUMBERS = (200, 1000), 2**22  # that it is fitted to
_MAX_PARAMETERS = 16  # an input this short is taken for separate quantities
_LOG_IS_BETTER = 0.9  # the ratio of the two variances, once the logarithm's Jacobian is allowed for
_RECURS = 0.05  # of the readings. A lowest or highest value that is this common is a bound
_DRAWN_AT_ONCE = 2**22


def _rows(fields: Fields) -> Rows:
    return torch.cat([field.flatten(1).cpu().double() for field in fields], 1)


def _fields(rows: Rows, like: Fields) -> Fields:
    parts = rows.split([math.prod(field.shape[1:]) for field in like], 1)
    return tuple(part.reshape(-1, *own.shape[1:]).to(own) for part, own in zip(parts, like, strict=True))


def _moments(rows: Rows) -> tuple[Float[Tensor, " sensors"], Float[Tensor, " sensors"]]:
    mean = rows.nanmean(0)
    return mean, (rows - mean).square().nanmean(0).sqrt()


def _knee_and_bounds(rows: Rows) -> Float[Tensor, "3 sensors"]:
    """The knee of one quantity's asinh transform (0 for none), and its lower and upper bounds."""
    values = rows[~rows.isnan()]
    low, high = map(float, values.aminmax())
    logarithms = values.log()
    skewed = low > 0 and logarithms.var() * (2 * logarithms.mean()).exp() < _LOG_IS_BETTER * values.var()
    bounds = [
        end if (values == end).sum() > 1 + _RECURS * len(values) else beyond
        for end, beyond in ((low, -math.inf), (high, math.inf))
    ]
    return rows.new_tensor([low / 4 if skewed else 0, *bounds])[:, None].expand(3, rows.shape[1])


class SensorModel(nn.Module):
    """One Gaussian over all the numbers of all the inputs, so that each input informs the others.

    A positive, skewed quantity is Gaussian in asinh(x / knee), which is its logarithm over the training
    range. Values are kept within any bound that the training readings often reach. It computes on the CPU.
    """

    knee: Float[Tensor, " sensors"]  # 0 where no logarithm is taken
    bounds: Float[Tensor, "2 sensors"]
    units: Float[Tensor, "shift_and_scale sensors"]
    mean: Float[Tensor, " sensors"]
    loadings: Float[Tensor, "sensors factors"]
    noise: Float[Tensor, " sensors"]

    def __init__(self) -> None:
        """Empty, until it is measured or read from a model file."""
        super().__init__()
        for name in ("knee", "bounds", "units", *Factors._fields):
            self.register_buffer(name, None)

    def measure(self, data: Data) -> Self:
        """From conformed functions. Values that were filled in do not count."""
        generator, shapes = torch.Generator().manual_seed(0), [tuple(own.shape[1:]) for own in data.fields]
        sizes = list(map(math.prod, shapes))
        count = min(max(_NUMBERS // sum(sizes), _FUNCTIONS[0]), _FUNCTIONS[1])
        rows = self._readings(data[torch.randperm(len(data), generator=generator)[:count]])
        quantities: list[Tensor] = []
        for name, own in zip(data.input_names, rows.split(sizes, 1), strict=True):
            quantities += (parts := own.split(1, 1) if own.shape[1] <= _MAX_PARAMETERS else [own])
            if any(part.isnan().all() for part in parts):
                raise InputError(f"{name}, or a column of it, has no reading in any function; leave it out")
        found = torch.cat(list(map(_knee_and_bounds, quantities)), 1)
        self.knee, self.bounds = found[0].clone(), found[1:].clone()
        parts = zip(self._compressed(rows).split(sizes, 1), shapes, strict=True)
        units, starts = zip(*(_start(*part, generator) for part in parts), strict=True)
        self.units = torch.cat(units, 1)
        means, loadings, noises = zip(*starts, strict=True)
        start = Factors(torch.cat(means), torch.block_diag(*loadings), torch.cat(noises))
        self.mean, self.loadings, self.noise = estimated(self._standard(rows), start, generator)
        return self

    @property
    def factors(self) -> Factors:
        return Factors(self.mean.cpu(), self.loadings.cpu(), self.noise.cpu())

    @staticmethod
    def _readings(data: Data) -> Rows:
        rows = _rows(data.fields)
        return rows if data.unread is None else rows.masked_fill(data.unread.cpu(), torch.nan)

    def _compressed(self, rows: Rows) -> Rows:
        knee = self.knee.cpu()
        return torch.where(knee > 0, (rows / knee.where(knee > 0, 1)).asinh(), rows)

    def _standard(self, rows: Rows) -> Rows:
        shift, scale = self.units.cpu()
        known = (self._compressed(rows.nan_to_num()) - shift) / scale  # NaN would spoil a gradient
        return known.masked_fill(rows.isnan(), torch.nan)

    def _restored(self, standard: Float[Tensor, "*draws functions sensors"], readings: Rows) -> Tensor:
        (shift, scale), knee = self.units.cpu(), self.knee.cpu()
        values = shift + scale * standard
        if (taken := knee > 0).any():
            values = torch.where(taken, knee * (values * taken).sinh(), values)
        return torch.where(readings.isnan(), values.clamp(*self.bounds.cpu()), readings)

    def filled(self, data: Data) -> Data:
        """Conformed data with the expected value for each NaN in its inputs, and `unread` to say where."""
        readings = self._readings(data)
        if not (unread := readings.isnan()).any():
            return data.replace(unfilled=False)
        fields = _fields(
            self._restored(self.factors.expected(self._standard(readings)), readings), data.fields
        )
        return data.replace(fields=fields, unread=unread.to(fields[0].device), unfilled=False)

    def completions(self, data: Data, draws: int, seed: int, shared: bool) -> Iterator[tuple[slice, Fields]]:
        """Ranges of filled functions, each with its inputs drawn anew: `(functions × draws, sensors…)`.

        If `shared`, all functions use the same quasi-random numbers. That estimates each one's variance
        best, and independently of the others in the call, but makes their draws alike.
        """
        factors, generator = self.factors, torch.Generator().manual_seed(seed)
        sensors, rank = factors.loadings.shape
        uniform = torch.quasirandom.SobolEngine(rank, True, seed).draw(draws, dtype=torch.float64)
        moves = torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6)).T[None]
        noise = torch.randn(draws, 1, sensors, generator=generator).double()
        readings, first = self._readings(data), 0
        for some in readings.split(max(1, _DRAWN_AT_ONCE // (draws * sensors))):
            for given in factors.conditionals(self._standard(some)):
                rows = slice(first, first := first + len(given.rows))
                if not shared:
                    shapes = (len(given.rows), rank, draws), (draws, *given.rows.shape)
                    moves, noise = (torch.randn(shape, generator=generator).double() for shape in shapes)
                drawn = self._restored(factors.drawn(given, moves, noise, widen=True), readings[rows])
                yield rows, _fields(drawn.transpose(0, 1).flatten(0, 1), data.fields)


def _start(
    rows: Rows, shape: tuple[int, ...], generator: torch.Generator
) -> tuple[Float[Tensor, "shift_and_scale sensors"], Factors]:
    """One input's units, and a first guess at its distribution in them."""
    mean, spread = _moments(rows.reshape(-1, 1))
    sampled = rows.shape[1] > _MAX_PARAMETERS and spread > 0
    if sampled and (process := stationary((rows - mean) / spread, shape, generator)):
        return torch.stack([mean, spread]).expand(2, rows.shape[1]), process
    means, spreads = _moments(rows)
    # A sensor with one reading or none is not known to be constant.
    spreads = torch.where((~rows.isnan()).sum(0) > 1, spreads, spread)
    means = torch.where(means.isnan(), mean, means)
    varies = spreads > 1e-12 * means.abs()
    stand_in = means.abs().where(means != 0, 1)
    noise = torch.where(varies, 1.0, MIN_NOISE).double()
    units = torch.stack([means, torch.where(varies, spreads, stand_in)])
    return units, Factors(torch.zeros_like(noise), rows.new_zeros(rows.shape[1], 1), noise)


def filled_in(data: Data) -> Data:
    """Conformed data, filled from its own readings, for a look at it before there is a model."""
    return SensorModel().measure(data).filled(data) if data.unfilled else data
