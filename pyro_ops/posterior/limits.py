"""The value that each channel is compared with, for the probability of exceeding it."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real

from pyro_ops.data.columns import Columns
from pyro_ops.errors import Caution, InputError, few

Limits = float | Mapping[str, float]


def channel_limits(above: Limits, channels: Columns) -> list[float]:
    """NaN for a channel that `above` does not name. A name may leave out its unit."""
    given = above if isinstance(above, Mapping) else {channel.name: float(above) for channel in channels}
    if not given or not all(isinstance(limit, Real) and not math.isnan(limit) for limit in given.values()):
        raise InputError(f"above takes a number, or a number for each channel by name, not {above!r}")
    spellings = [(channel.name, channel.label, channel.bare_name) for channel in channels]
    if unknown := [name for name in given if not any(name in own for own in spellings)]:
        raise InputError(
            f"--above names {few(unknown)}, but the channels are {few(c.name for c in channels)}"
        )
    return [next((float(given[name]) for name in own if name in given), math.nan) for own in spellings]


def limit_cautions(above: Limits, channels: Columns) -> Iterator[Caution]:
    """One number suits several channels only if they are known to share a unit."""
    units = {channel.unit or channel.name.removesuffix(f".{channel.part}") for channel in channels}
    if not isinstance(above, Mapping) and len(units) > 1:
        claim = f"{few(channel.label for channel in channels)} are all compared with {above:g}"
        example = f'--above "{channels[0].bare_name}={above:g}"'
        yield Caution("one-limit", claim, f"if their units differ, give each its own, as in {example}")
