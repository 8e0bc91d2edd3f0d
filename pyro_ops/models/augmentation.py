"""Small random changes to training images that leave their labels as they are."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

Images = Float[Tensor, "examples height breadth channels"]

AUGMENTATIONS = ("warp", "mirror", "none")
_PIXELS_A_SHIFT = 14  # a side this long allows one pixel of shift
_WARP = 0.12  # the most that is added to an entry of the identity map
_MAX_ASYMMETRY = 0.1


def suited_augmentation(images: Images, labels: Int[Tensor, " examples"]) -> str:
    """ "mirror" if what sets the classes' mean images apart looks the same mirrored, as in photographs
    of objects and not in writing. Otherwise "warp". Sampling noise is asymmetric, so doubt gives "warp"."""
    _, members, counts = labels.unique(return_inverse=True, return_counts=True)
    centred = images - images.mean(0)
    sums = centred.new_zeros(len(counts), *images.shape[1:]).index_add_(0, members, centred)
    contrasts = sums / counts.sqrt()[:, None, None, None]
    asymmetry = ((contrasts - contrasts.flip(2)) / 2).square().sum()
    return "mirror" if asymmetry < _MAX_ASYMMETRY * contrasts.square().sum() else "warp"


def augmented(images: Images, kind: str) -> Images:
    """Both kinds shift by whole pixels. "warp" also turns, shears and stretches; "mirror" also flips."""
    count, height, breadth, _ = images.shape
    maps = torch.eye(2, 3, dtype=images.dtype, device=images.device).repeat(count, 1, 1)
    for axis, side in enumerate((breadth, height)):
        most = side // _PIXELS_A_SHIFT
        maps[:, axis, 2] = torch.randint(-most, most + 1, (count,), device=images.device) * 2 / side
    if kind == "mirror":
        maps[:, 0, 0] = 2 * torch.randint(2, (count,), device=images.device) - 1
    else:
        maps[:, :, :2] += _WARP * (2 * torch.rand_like(maps[:, :, :2]) - 1)
    planes = images.permute(0, 3, 1, 2)
    grid = functional.affine_grid(maps, list(planes.shape), align_corners=False)
    return functional.grid_sample(planes, grid, padding_mode="border", align_corners=False).permute(
        0, 2, 3, 1
    )
