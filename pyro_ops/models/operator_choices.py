"""What a DeepONet chooses from the shape of its data: its networks, its training and its blocks."""

import math
from typing import Any

from torch import Tensor, nn

from pyro_ops.data import Data, Signature
from pyro_ops.errors import InputError, require_choice
from pyro_ops.models.scaling import grid_axes
from pyro_ops.models.schedule import LARGEST_PRECONDITIONED_SIDE, Schedule, default_schedule
from pyro_ops.models.surrogate import Block
from pyro_ops.networks.operator import OperatorNetwork
from pyro_ops.networks.pod import noise_share

PAPER_SCHEDULE = Schedule(
    10_000, None, 1e-3, particles=25, precondition=False, anneal=False, monte_carlo=True, plain_svi=True
)
_MIN_POD_POINTS = 32  # on a coarser grid, interpolating the modes would be the largest error
_NOISY = 1e-4  # of the power. Modes copy the noise, where a network smooths it
_TRUNK_ROWS = 3200  # in a step
_BATCHES = (32, 128)
# Training is given a fixed amount of arithmetic, in multiply-adds of the forward pass.
_WORK, _STEP_OVERHEAD = 2e11, 4e7
_EPOCHS = (30, 1000)
_MIN_STEPS = 1500


def branch_kind(branch: Any, signature: Signature, plain: bool) -> str:
    if isinstance(branch, nn.Module):
        return "custom"
    if branch is None:
        gridded = any(len(grid_axes(shape)) in (2, 3) for shape in signature.input_shapes)
        return "conv" if gridded and not plain else "mlp"
    require_choice(("mlp", "separate", "conv"), branch=branch)
    if branch == "conv" and not any(convolved_axes(signature)):
        raise InputError(
            f"a convolution needs an input on a grid, not {signature.input_shapes}; use --branch mlp"
        )
    return branch


def convolved_axes(signature: Signature) -> list[tuple[int, ...]]:
    """For each input, the axes to convolve: those of the grids or, where there is none, of long vectors."""
    grids = [grid_axes(shape) for shape in signature.input_shapes]
    lines = [tuple(axis for axis, size in enumerate(shape) if size > 16) for shape in signature.input_shapes]
    return grids if any(grids) else lines


def trunk_kind(trunk: Any, signature: Signature, values: Tensor | None, plain: bool, periodic: bool) -> str:
    """`values` are the standardised outputs, where there are any."""
    if isinstance(trunk, nn.Module):
        return "custom"
    complete = signature.shared_coords and not (values is not None and values.isnan().any())
    if trunk is None:
        dense = math.prod(signature.point_shape) >= _MIN_POD_POINTS
        if plain or periodic or not (complete and dense):
            return "mlp"
        return "mlp" if values is not None and noise_share(values) > _NOISY else "pod"
    require_choice(("mlp", "pod"), trunk=trunk)
    if trunk == "pod" and not complete:
        raise InputError("a POD trunk needs every function observed at the same points; use --trunk mlp")
    if trunk == "pod" and periodic:
        raise InputError("a POD trunk cannot be made periodic; leave out --periodic, or use --trunk mlp")
    return trunk


def operator_schedule(data: Data, network: OperatorNetwork, point_cost: int) -> Schedule:
    """Costs are in multiply-adds; `point_cost` is that of one observation."""
    branch_cost, trunk_cost = network.branch.cost, network.trunk.cost
    distinct = len(data.batch().locations)
    own_points = data.coords is not None and data.coords.ndim == 3
    points, (fewest, batch) = data.points, _BATCHES
    if trunk_cost and distinct > _TRUNK_ROWS:
        points = min(points, _TRUNK_ROWS // fewest if own_points else _TRUNK_ROWS)
        batch = min(batch, _TRUNK_ROWS // points) if own_points else batch
    batch = min(len(data), batch, max(fewest, int(_STEP_OVERHEAD / (branch_cost + points * point_cost))))
    rows = min(distinct, batch * points if own_points else points)
    cost = _STEP_OVERHEAD + batch * (branch_cost + points * point_cost) + rows * trunk_cost
    # The preconditioner rotates each matrix, and now and then decomposes it.
    sides = [(side, math.prod(shape)) for shape in network.matrices for side in shape]
    cost += sum(side * size + side**3 / 3 for side, size in sides if side <= LARGEST_PRECONDITIONED_SIDE)
    epoch = len(data) / batch * data.points / points
    steps = max(min(_WORK / cost, max(_EPOCHS[1] * epoch, 2 * _MIN_STEPS)), _EPOCHS[0] * epoch, _MIN_STEPS)
    point_batch = points if points < data.points else None
    return default_schedule(int(round(steps, -2)), batch, point_batch)


def operator_block(data: Data, draws: int, signature: Signature, fixed_trunk: bool = False) -> Block:
    """A block with enough functions and points that neither the branch nor the trunk is rerun too often.

    The branch runs once for each block. So a block has more points if there are more sensors, and all of them
    if the trunk is fixed.
    """
    own_points = data.coords is not None and data.coords.ndim == 3
    sensors = sum(map(math.prod, signature.input_shapes))
    points = data.points if fixed_trunk and not own_points else min(data.points, max(1024, sensors // 4))
    cells = 2**11 if own_points else 2**19 // signature.channels
    functions = min(len(data), cells // points, max(4, 2**16 // sensors))
    return Block(min(draws, 8, max(1, 2**17 // max(points, sensors))), max(1, functions), points)
