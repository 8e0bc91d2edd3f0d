"""What an FNO chooses from the shape of its data: its size, its training and its blocks."""

import math
from dataclasses import replace

from pyro_ops.data import Data
from pyro_ops.models.grid import MAX_AXES, MAX_CHANNELS, MIN_SIDE, Grid, Shape, grid_position
from pyro_ops.models.schedule import Schedule, default_schedule
from pyro_ops.models.surrogate import Block
from pyro_ops.networks.spectral import SpectralOperator

_MODES = {1: 24, 2: 12, 3: 8}  # by the number of axes
_POINTS_A_STEP, _MAX_BATCH = 4096, 32
# Training is given a fixed amount of arithmetic, in multiply-adds of the forward pass. The optimiser's
# work on one weight takes about as long as 300 of them.
_WORK, _COST_OF_A_WEIGHT = 6.4e11, 300
_MIN_STEPS = 1000
_EPOCHS_AT_16 = 20  # and more as the square of the longest axis, since a finer grid has more detail to learn
_HELD_OUT_POINTS, _MIN_HELD_OUT, _MAX_HELD_OUT = 2**15, 10, {1: 50, 2: 32, 3: 32}
_PROBED_POINTS, _MIN_PROBED = 2**19, 60
_BLOCK_CELLS = 2**18  # hidden values of one layer, which then stay in the cache


def obstacle(data: Data) -> str | None:
    """Why an FNO cannot be built for `data`, if it cannot."""
    grid = Grid.of(data.coords)
    if grid is None:
        return (
            f"the outputs are not on one evenly spaced grid of 1 to {MAX_AXES} axes,"
            f" each of at least {MIN_SIDE} points"
        )
    for name, field in zip(data.input_names, data.fields, strict=True):
        shape = tuple(field.shape[1:])
        if not grid_position(shape, grid.shape) and math.prod(shape) > MAX_CHANNELS:
            return (
                f"{name}, of shape {shape}, is neither on the outputs' grid {grid.shape} nor a few parameters"
            )
    return None


def default_size(shape: Shape, channels: int) -> dict[str, int]:
    """The default size. For a given time, depth gains more accuracy than width does."""
    modes = min(_MODES[len(shape)], max(2, 3 * max(shape) // 8))
    return {"width": max(16, 4 * min(channels, 6), 2 * channels), "depth": 6, "modes": modes}


def fno_schedule(functions: int, network: SpectralOperator) -> Schedule:
    points = math.prod(network.grid)
    batch = max(1, min(functions, _MAX_BATCH, _POINTS_A_STEP // points))
    affordable = _WORK / (batch * network.cost + _COST_OF_A_WEIGHT * network.size)
    epochs = _EPOCHS_AT_16 * (max(network.grid) / 16) ** 2
    steps = max(_MIN_STEPS, min(affordable, epochs * functions / batch))
    held_out = min(max(_HELD_OUT_POINTS // points, _MIN_HELD_OUT), _MAX_HELD_OUT[len(network.grid)])
    return replace(
        default_schedule(int(round(steps, -2)), batch),
        rate=3e-2,
        scale_rate=1e-5,  # the curvature sets the scales afterwards, and until then they only add noise
        checks=10,
        most_held_out=held_out,
        max_probed=max(_MIN_PROBED, _PROBED_POINTS // points),
        draws=32 if points <= _POINTS_A_STEP else 16,  # a draw costs twice a pass of the network
    )


def fno_block(network: SpectralOperator, points: int, draws: int) -> Block:
    """A block holds whole functions, since every point depends on all the others."""
    fields = max(1, _BLOCK_CELLS // (network.width * math.prod(network.grid)))
    at_once = min(draws, 8, fields)
    return Block(at_once, max(1, fields // at_once), points)
