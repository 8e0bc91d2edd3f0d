"""Named quantities, and the transforms between the user's values and those that a model reads."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pyro_ops.errors import InputError

_WITH_UNIT = re.compile(r"(.*?\S)(?:\s*\[(?!\d+\])([^\[\]]+)\]|\s+\((?!\d+\))(.+)\))")
_NUMBER = re.compile(r"(?:(?<![^\W_])-)?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?", re.IGNORECASE)


class Column(NamedTuple):
    """A column of a table, a coordinate, a channel, or the whole of an array that has no column names."""

    name: str  # as the user wrote it
    unit: str = ""
    in_header: bool = False  # the name is a table's own, so other tables must use it too
    categories: tuple[str, ...] = ()  # the column holds positions in this list, and a model reads indicators
    part: str = ""  # "real" or "imag", of a complex quantity
    log: bool = False
    linear_below: float = 0.0  # if set, a model reads asinh(value / this)

    @classmethod
    def headed(cls, name: str, unit: str = "") -> "Column":
        found = _WITH_UNIT.fullmatch(name)
        return cls(name, (found[2] or found[3]) if found else unit, in_header=True)

    @classmethod
    def from_json(cls, stored: Any) -> "Column":
        parts: list[Any] = [tuple(part) if isinstance(part, list) else part for part in stored]
        if list(map(type, parts)) != list(map(type, cls(""))):
            raise InputError("the description of a column is malformed")
        return cls(*parts)

    @property
    def bare_name(self) -> str:
        return found[1] if (found := _WITH_UNIT.fullmatch(self.name)) else self.name

    @property
    def label(self) -> str:
        """The name with its unit, for people to read."""
        return f"{self.name} ({self.unit})" if self.unit and self.bare_name == self.name else self.name

    @property
    def transformed(self) -> bool:
        return bool(self.categories or self.log or self.linear_below)

    def numbered(self, count: int) -> "Columns":
        return (self,) if count == 1 else tuple(self._replace(name=f"{self.name}{n}") for n in range(count))


Columns = tuple[Column, ...]


def place_of(name: str, columns: Sequence[Column]) -> int | None:
    """Which column has that name. The unit may be left off, unless two columns differ in nothing else."""
    exact = [place for place, column in enumerate(columns) if name in (column.name, column.label)]
    bare = [place for place, column in enumerate(columns) if name == column.bare_name]
    return exact[0] if exact else bare[0] if len(bare) == 1 else None


def curves(columns: Sequence[Column]) -> dict[str, list[int]]:
    """Group columns whose names differ only in their numbers: they are samples of one curve."""
    groups: dict[str, list[int]] = {}
    for position, column in enumerate(columns):
        groups.setdefault(_NUMBER.sub("#", column.name), []).append(position)
    return groups


def encode(values: Float[Tensor, "... columns"], columns: Columns) -> Float[Tensor, "... encoded"]:
    """From the user's values to a model's. A single column describes all the values."""
    if not any(column.transformed for column in columns):
        return values
    parts = []
    for column, part in zip(columns, values.chunk(len(columns), -1), strict=True):
        if column.categories:
            part = (part == torch.arange(len(column.categories), device=part.device)).to(part.dtype)
        elif column.transformed:
            part = part.double().log() if column.log else (part.double() / column.linear_below).asinh()
        parts.append(part)
    return torch.cat(parts, -1)


def decode(values: Float[Tensor, "... encoded"], columns: Columns) -> Float[Tensor, "... columns"]:
    """The inverse of `encode`. The largest indicator gives the category."""
    if not any(column.transformed for column in columns):
        return values
    widths = [len(column.categories) or 1 for column in columns] if len(columns) > 1 else values.shape[-1]
    parts = []
    for column, part in zip(columns, values.split(widths, -1), strict=True):
        if column.categories:
            part = part.argmax(-1, keepdim=True).to(part.dtype)
        elif column.transformed:
            part = part.exp() if column.log else part.sinh() * column.linear_below
        parts.append(part)
    return torch.cat(parts, -1)


def logged(columns: Columns, device: torch.device | None = None) -> Bool[Tensor, " columns"]:
    return torch.tensor([column.log for column in columns], device=device)


def decoded_std(mean: Tensor, std: Tensor, columns: Columns) -> Tensor:
    """The standard deviation of decoded outputs, to first order."""
    return std * (mean * logged(columns, mean.device)).exp() if any(c.log for c in columns) else std


def stretched(column: Column, values: Float[Tensor, " points"]) -> Column:
    """Give an asinh scale to a coordinate that spans decades, or its small values would merge in float32."""
    sizes = values[:: 1 + len(values) // 100_000].double().abs().unique()
    sizes = sizes[sizes > 0]
    # Values that are two empty decades below all the others are taken for rounding errors about zero.
    sizes = sizes[max((sizes[1:] > 101 * sizes[:-1]).nonzero().flatten().tolist(), default=-1) + 1 :]
    crowded = len(sizes) > 4 and sizes[len(sizes) // 4] < 1e-3 * sizes[-1]
    return column._replace(linear_below=float(sizes[0])) if crowded and not column.log else column


def join_complex(values: Tensor, columns: Columns) -> Tensor:
    """The inverse of `split_complex`. A lone channel loses its axis."""
    if not any(column.part for column in columns):
        return values
    parts = values.unbind(-1)
    pairs = [
        (parts[n], parts[n + 1] if c.part else parts[n].new_zeros(()))
        for n, c in enumerate(columns)
        if c.part != "imag"
    ]
    return torch.stack([torch.complex(*pair) for pair in pairs], -1).squeeze(-1)


def split_complex(values: Tensor, columns: Columns) -> tuple[Tensor, Columns]:
    """Each column whose `part` is "complex" becomes two real ones."""
    if not values.is_complex():
        return values, columns
    parts = []
    for column, part in zip(columns, values.unbind(-1), strict=True):
        for kind in ("real", "imag") if column.part else ("",):
            half = (part.imag if kind == "imag" else part.real).masked_fill(part.isnan(), torch.nan)
            parts.append((half, column._replace(name=f"{column.name}.{kind}", part=kind) if kind else column))
    halves, names = zip(*parts, strict=True)
    return torch.stack(halves, -1), names
