"""An orthogonal basis in which a network's curvature is nearly diagonal."""

import math
from itertools import islice

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.models.linearisable import SiteLayout
from pyro_ops.networks.part import pack, unpack

Flat = Float[Tensor, "*draws weights"]

_LARGEST_SIDE = 1100  # a longer side keeps the coordinate axes, which makes that factor diagonal
_LARGEST_PATH_SIDE = 2400  # one rotation serves all of a path's steps
_AXES = {"left": -2, "right": -1, "depth": -3}  # of a stack of matrices, that each factor turns


class Eigenbasis(nn.Module):
    """A left and a right rotation for each matrix of a flat vector, and then perhaps some reflections.

    A path's matrices get a third rotation, across the steps: an increment moves the weights of every later
    step, so the data tie the increments closely together. The reflections give an axis each to the `leading`
    directions of the whole curvature, which run through all the matrices.
    """

    reflectors: Float[Tensor, "weights leading"] | None
    reflector_scales: Float[Tensor, " leading"] | None

    def __init__(self, sites: list[SiteLayout], largest_side: int | None = None, leading: int = 0) -> None:
        super().__init__()
        self.sites, self.size = sites, sum(site.shape.numel() for site in sites)
        stacks = [(*site.steps, *shape) for site in sites for shape in site.matrices]
        for number, shape in enumerate(stacks):
            usual = _LARGEST_PATH_SIDE if shape[2:] else _LARGEST_SIDE
            largest = usual if largest_side is None else largest_side
            for side, axis in _AXES.items():
                turns = -axis <= len(shape) and shape[axis] <= largest
                rotation = torch.eye(shape[axis], dtype=torch.float32) if turns else None
                self.register_buffer(f"{side}{number}", rotation)
        for name, shape in (("reflectors", (self.size, leading)), ("reflector_scales", (leading,))):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32) if leading else None)

    @property
    def leading(self) -> int:
        return 0 if self.reflectors is None else self.reflectors.shape[1]

    @property
    def sizes(self) -> list[int]:
        """The sizes of the consecutive blocks of weights that must share one prior scale."""
        if self.leading:
            return [self.size]
        runs = [[site.shape] if site.one_scale else site.matrices for site in self.sites]
        return [math.prod(shape) for shapes in runs for shape in shapes]

    def rotations(self, number: int) -> dict[int, Tensor]:
        """Those of one matrix, by the axis that each turns."""
        found = {axis: getattr(self, f"{side}{number}") for side, axis in _AXES.items()}
        return {axis: rotation for axis, rotation in found.items() if rotation is not None}

    def matrices(self, flat: Flat) -> list[Tensor]:
        pieces = flat.split([site.shape.numel() for site in self.sites], -1)
        return [
            matrix
            for site, piece in zip(self.sites, pieces, strict=True)
            for matrix in unpack(piece.unflatten(-1, site.shape), site.matrices)
        ]

    def lead_with(self, directions: Float[Tensor, "leading weights"]) -> None:
        """Make these orthogonal directions the first axes. The rotations must be final."""
        self.reflectors, self.reflector_scales = torch.geqrf(self._rotated(directions, False).T)

    def forward(self, flat: Flat, back: bool = False) -> Flat:
        """Into the eigenbasis, or `back` from it."""
        if back:
            return self._rotated(self._reflected(flat, back), back)
        return self._reflected(self._rotated(flat, back), back)

    def _rotated(self, flat: Flat, back: bool) -> Flat:
        turned = []
        for number, matrix in enumerate(self.matrices(flat)):
            for axis, rotation in self.rotations(number).items():
                matrix = (matrix.transpose(axis, -1) @ (rotation.T if back else rotation)).transpose(axis, -1)
            turned.append(matrix)
        each = iter(turned)
        sites = [pack(islice(each, len(site.matrices))).flatten(flat.ndim - 1) for site in self.sites]
        return sites[0] if len(sites) == 1 else torch.cat(sites, -1)

    def _reflected(self, flat: Flat, back: bool) -> Flat:
        if self.reflectors is None or self.reflector_scales is None:
            return flat
        columns = flat.reshape(-1, self.size).T
        return self.reflectors.ormqr(self.reflector_scales, columns, transpose=not back).T.reshape(flat.shape)
