"""What a residual's function is given as `u`."""

from collections.abc import Callable
from numbers import Integral

import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Signature
from pyro_ops.errors import InputError, few
from pyro_ops.physics.derivatives import Axes, Derivatives, Points

Values = Float[Tensor, "draws functions points *channels"]


class Solution:
    """A candidate solution at some points, in the user's units. Derivatives are computed on demand."""

    def __init__(self, signature: Signature, source: Callable[[Points], Derivatives], points: Points) -> None:
        self._signature, self._source, self._points = signature, source, points
        self._derivatives = source(points)
        self._known: dict[Axes, Values] = {}

    @property
    def value(self) -> Values:
        return self.d()

    def d(self, *coordinates: int | str) -> Values:
        """The derivative by each of these coordinates in turn, given by position or by name."""
        axes = tuple(sorted(map(self._axis, coordinates)))
        if axes not in self._known:
            values = self._derivatives(axes)
            has_channels = self._signature.channel_axis or self._signature.channels > 1
            self._known[axes] = values if has_channels else values.squeeze(-1)
        return self._known[axes]

    def at(self, points: Points) -> "Solution":
        """The same solution at other points, as a periodic condition or a delay needs."""
        points = torch.as_tensor(points, device=self._points.device)
        if points.ndim != 2 or points.shape[1] != self._signature.dim:
            raise InputError(
                f"u.at takes points of shape (n, {self._signature.dim}), not {tuple(points.shape)}"
            )
        return Solution(self._signature, self._source, points)

    def _axis(self, coordinate: int | str) -> int:
        columns = self._signature.coord_columns
        if isinstance(coordinate, Integral) and -len(columns) <= int(coordinate) < len(columns):
            return int(coordinate) % len(columns)
        for axis, column in enumerate(columns):
            if coordinate in (column.name, column.bare_name):
                return axis
        known = few(f"{axis} or {column.name!r}" for axis, column in enumerate(columns))
        raise InputError(f"u.d was asked for the coordinate {coordinate!r}; the coordinates are {known}")
