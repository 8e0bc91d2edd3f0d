"""Transform coding for the kernel model's fields, which on a large mesh would be four times its data.

At each point the model holds its modes, and a cross-validated mean and standard deviation for every run.
Each of those numbers is divided by its tolerance, a small share of the model's own error at that point. Most
are then nearly combinations of the others, so they are rotated to their principal axes, rounded to whole
numbers and compressed. A rotation keeps the rounding errors as small as they were, and independent.

The mean field is kept exactly, as is everything on a small mesh.
"""

import zlib

import numpy as np
import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor

from pyro_ops.models import KernelDeepONet, Surrogate
from pyro_ops.models.kernel import REMAINDER

MODES, MEANS, VARIANCES = "model/trunk.modes", "left_out/mean", "left_out/variance"
_LEAST_PACKED = 2**20  # numbers in a channel's modes
# The rounding errors, as shares of the model's own error.
_OF_PREDICTIONS, _OF_ERROR_BARS, _OF_LEFT_OUT = 1e-3, 5e-3, 1e-2
_LEAST_SIZE = 1e-4  # of the remainder, which is 1 at a typical point and 0 on a wall
_RESOLUTION = 1e-8  # in standard units
_POINTS_AT_ONCE = 2**12
_MAX_EXPANSION = 1000  # numbers that a file may declare, for each that it holds


def packed(model: Surrogate, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A file's tensors, with those three replaced if they are large."""
    if not isinstance(model, KernelDeepONet) or MEANS not in tensors:
        return tensors
    if tensors[MODES][:, 0].numel() < _LEAST_PACKED:
        return tensors
    rest = dict(tensors)
    modes, means, variances = (rest.pop(name) for name in (MODES, MEANS, VARIANCES))
    rest |= {"packed/mean_field": modes[..., 0].contiguous(), "packed/runs": torch.tensor(len(means))}
    for channel in range(modes.shape[1]):
        own, stds = modes[:, channel], variances[..., channel].T.sqrt()
        sizes = own[:, model.columns(REMAINDER)].norm(dim=1).clamp(min=_LEAST_SIZE)
        errors = (stds / sizes[:, None]).median(0).values  # of each run, at a typical point
        # A prediction sums `rank` modes, with coefficients of about unit size.
        of_modes = torch.full(own.shape[1:], _OF_PREDICTIONS * float(errors.median()))
        of_modes[model.columns(REMAINDER)] = _OF_ERROR_BARS
        tolerances = torch.cat([of_modes[1:] / model.rank**0.5, _OF_LEFT_OUT * errors.repeat(2)])
        table = torch.cat([own[:, 1:], means[..., channel].T - own[:, :1], stds], 1)
        coded = _encoded(table, sizes, tolerances.clamp(min=_RESOLUTION))
        if not all(part.isfinite().all() for part in coded.values()):
            return tensors
        rest |= {f"packed/{channel}.{name}": part for name, part in coded.items()}
    return rest


def unpacked(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    if (mean_field := tensors.get("packed/mean_field")) is None:
        return tensors
    runs, channels = int(tensors["packed/runs"]), range(mean_field.shape[1])
    coded = [
        [tensors[f"packed/{n}.{name}"] for name in ("sizes", "axes", "planes", "ends")] for n in channels
    ]
    declared = sum(len(sizes) * max(axes.shape) for sizes, axes, *_ in coded)
    if declared > _MAX_EXPANSION * (held := sum(map(torch.numel, tensors.values()))):
        raise ValueError(f"it declares fields of {declared:,} numbers, but holds {held:,}")
    # The table's first column is the mean field, so that the modes are a view of it.
    table = mean_field.new_empty(*mean_field.shape, 1 + coded[0][1].shape[1])
    table[..., 0] = mean_field
    for channel, own in enumerate(coded):
        _decode(table[:, channel, 1:], *own)
    modes, means, stds = table.tensor_split([-2 * runs, -runs], 2)
    return {name: tensor for name, tensor in tensors.items() if not name.startswith("packed/")} | {
        MODES: modes,
        MEANS: (means + mean_field[..., None]).permute(2, 0, 1),
        VARIANCES: stds.square().permute(2, 0, 1),
    }


def _encoded(
    table: Float[Tensor, "points columns"],
    sizes: Float[Tensor, " points"],
    tolerances: Float[Tensor, " columns"],
) -> dict[str, Tensor]:
    """Each entry's error has a standard deviation of about its point's size times its column's tolerance."""
    steps = 12**0.5 * tolerances.double()
    blocks = list(zip(table.split(_POINTS_AT_ONCE), sizes[:, None].split(_POINTS_AT_ONCE), strict=True))
    gram = steps.new_zeros(len(steps), len(steps))
    for rows, size in blocks:
        scaled = rows / steps / size
        gram += scaled.T @ scaled
    if not gram.isfinite().all():
        return {"axes": gram}
    axes = torch.linalg.eigh(gram).eigenvectors.T
    whole = torch.cat([(axes @ (rows / steps / size).T).round().long() for rows, size in blocks], 1)
    kept = whole.any(1)
    streams = [_compressed(component) for component in whole[kept].numpy()]
    return {
        "sizes": sizes,
        "axes": (axes[kept] * steps).contiguous(),
        "planes": torch.from_numpy(np.frombuffer(b"".join(streams), np.uint8).copy()),
        "ends": torch.tensor([0, *map(len, streams)]).cumsum(0),
    }


def _decode(
    table: Float[Tensor, "points columns"],
    sizes: Float[Tensor, " points"],
    axes: Float[Tensor, "components columns"],
    planes: UInt8[Tensor, " bytes"],
    ends: Int[Tensor, " components_and_one"],
) -> None:
    """Fills in `table`. Single precision rounds each term far less than the coding did."""
    whole = np.empty((len(axes), len(sizes)), np.float32)
    for component, stream in zip(whole, planes.tensor_split(ends)[1:-1], strict=True):
        component[:] = _decompressed(stream.numpy().tobytes(), len(sizes))
    blocks = (part.split(_POINTS_AT_ONCE) for part in (table, torch.from_numpy(whole).T, sizes[:, None]))
    for rows, numbers, size in zip(*blocks, strict=True):
        torch.mul(numbers @ axes.float(), size, out=rows)


def _compressed(numbers: Int[np.ndarray, " points"]) -> bytes:
    """Neighbouring nodes often have neighbouring numbers, so the differences are stored, a byte at a time."""
    changes = np.diff(numbers, prepend=0)
    unsigned = ((changes << 1) ^ (changes >> 63)).astype("<u8")  # 0, −1, 1, −2… become 0, 1, 2, 3…
    width = -(-int(unsigned.max()).bit_length() // 8)
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # several times quicker, and as good on such bytes
    return (
        compressor.compress(unsigned.view(np.uint8).reshape(-1, 8).T[:width].tobytes()) + compressor.flush()
    )


def _decompressed(stream: bytes, points: int) -> Int[np.ndarray, " points"]:
    try:
        planes = np.frombuffer(zlib.decompressobj().decompress(stream, 8 * points), np.uint8)
    except zlib.error as error:
        raise ValueError(error) from error
    unsigned: np.ndarray = np.zeros(points, np.int32 if len(planes) < 4 * points else np.int64)
    for plane in planes.reshape(-1, points)[::-1]:
        unsigned <<= 8
        unsigned |= plane
    return ((unsigned >> 1) ^ -(unsigned & 1)).cumsum(dtype=np.int64)
