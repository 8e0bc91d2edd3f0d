"""A boundary as it looks from any point: its distance, and Gaussian-weighted integrals over it.

They are properties of the shape, so they hardly depend on the mesh. The boundary is summed into boxes in
proportion to each Gaussian's width, so the cost of a point does not grow with the number of facets.
"""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from pyro_ops.meshes.geometry import Facets, Points

_BOX = {2: 0.5, 3: 1.0}  # over the Gaussian's width, by the dimension
_BOX_OFFSET = 2**-0.5  # keeps a wall at a round coordinate from lying between two boxes
_MAX_DIVISIONS = 64
_PAIRS_AT_ONCE = 2**16
_REACH = 5.0  # in widths, beyond which a Gaussian counts for nothing


def feature_count(dim: int, scales: int, fields: int = 0) -> int:
    return 2 + scales * (1 + 2 * dim + dim * (dim + 1) // 2 + dim**2 + fields)


def boxes_of(points: Points, side: float) -> Int[np.ndarray, " points"]:
    """The number of the box that each point is in, counting only those that are occupied."""
    cells = np.floor(points / side + _BOX_OFFSET).astype(np.int64)
    cells -= cells.min(0, initial=0)
    return np.unique(np.ravel_multi_index(tuple(cells.T), cells.max(0, initial=0) + 1), return_inverse=True)[
        1
    ]


def summed(boxes: Int[np.ndarray, " points"], values: Float[np.ndarray, "points columns"]) -> np.ndarray:
    shape = (boxes.max(initial=-1) + 1, len(boxes))
    return csr_array((np.ones(len(boxes)), (boxes, np.arange(len(boxes)))), shape) @ values


def spectrum(
    points: Points, masses: Float[np.ndarray, "points columns"], waves: Float[np.ndarray, "modes dim"]
) -> Float[np.ndarray, " columns_times_twice_modes"]:
    angles = points @ waves.T
    return (masses.T @ np.hstack([np.cos(angles), np.sin(angles)])).ravel()


def _piece_centres(corners: int, divisions: int) -> Float[np.ndarray, "pieces corners"]:
    """In barycentric coordinates, for a segment or a triangle that is cut into equal pieces."""
    steps = np.indices((divisions,) * (corners - 1)).reshape(corners - 1, -1).T
    inner = [steps + 1 / 2]
    if corners == 3:
        inner = [steps[steps.sum(1) < divisions] + 1 / 3, steps[steps.sum(1) < divisions - 1] + 2 / 3]
    shares = np.concatenate(inner) / divisions
    return np.column_stack([shares, 1 - shares.sum(1)])


def _outer(one: Points, other: Points) -> Float[np.ndarray, "points dim_squared"]:
    return (one[:, :, None] * other[:, None]).reshape(len(one), one.shape[1] ** 2)


class Boundary:
    """Facets as small pieces, and those pieces' moments in the boxes of each scale.

    `fields` are further quantities to integrate over it, such as a marker of its inlet.
    """

    def __init__(
        self,
        facets: Facets,
        scales: Sequence[float],
        fields: Float[np.ndarray, "facets fields"] | None = None,
    ) -> None:
        fields = np.zeros((len(facets.sizes), 0)) if fields is None else fields
        _, corners, dim = facets.corners.shape
        self.scales, self.order, self.fields = scales, corners - 1, fields.shape[1]
        longest = np.linalg.norm(facets.corners - np.roll(facets.corners, 1, 1), axis=2).max(1)
        divisions = np.ceil(longest / (_BOX[dim] * scales[0]) + 1e-6).clip(1, _MAX_DIVISIONS).astype(int)
        places, owners = [np.zeros((0, dim))], [np.zeros(0, int)]
        for count in np.unique(divisions[facets.sizes > 0]):
            chosen, shares = (
                np.flatnonzero((divisions == count) & (facets.sizes > 0)),
                _piece_centres(corners, count),
            )
            places.append((shares @ facets.corners[chosen]).reshape(-1, dim))
            owners.append(chosen.repeat(len(shares)))
        at, owner = np.concatenate(places), np.concatenate(owners)
        self.tree, self.normals = KDTree(at), facets.normals[owner]
        self.radii = (longest / divisions)[owner] / 2
        moments = np.column_stack(
            [np.ones(len(at)), at, self.normals, _outer(at, at), _outer(at, self.normals), fields[owner]]
        )
        moments *= (facets.sizes / divisions**self.order)[owner, None]
        self.moments = [summed(boxes_of(at, _BOX[dim] * scale), moments) for scale in scales]
        self.centres = [own[:, 1 : 1 + dim] / own[:, :1] for own in self.moments]

    def spectrum(self, waves: Float[np.ndarray, "modes dim"]) -> Float[np.ndarray, " numbers"]:
        """The integral over it of each wave's cosine and sine, alone and then times each field."""
        return spectrum(self.centres[0], self.moments[0][:, [0, *range(-self.fields, 0)]], waves)

    def features(self, points: Points) -> Float[np.ndarray, "points features"]:
        """Each is of order one. All are zero if there is no boundary, as on the rim of a closed surface."""
        count = feature_count(points.shape[1], len(self.scales), self.fields)
        found = np.zeros((len(points), count), np.float32)
        if not len(self.radii):
            return found
        distances = self._distances(points)
        found[:, 0], found[:, 1] = (
            distances / self.scales[-1],
            np.exp(-(distances / self.scales[0]).clip(max=30)),
        )
        by_scale = np.split(found[:, 2:], len(self.scales), 1)
        for columns, scale, *boxes in zip(by_scale, self.scales, self.centres, self.moments, strict=True):
            near = np.flatnonzero(distances < _REACH * scale)
            columns[near] = self._integrals(points[near], scale, *boxes)
        return found

    def _distances(self, points: Points) -> Float[np.ndarray, " points"]:
        """To the nearest piece, as a disc, so that a node on the boundary is at none."""
        to_centre, nearest = self.tree.query(points)
        across = ((points - self.tree.data[nearest]) * self.normals[nearest]).sum(1)
        along = np.sqrt((to_centre**2 - across**2).clip(min=0))
        return np.hypot(across, (along - self.radii[nearest]).clip(min=0))

    def _integrals(self, points: Points, scale: float, centres: Points, moments: np.ndarray) -> np.ndarray:
        """Of 1, the offset r, the normal n, r rᵀ, r nᵀ and the fields, with r in units of the scale."""
        dim, x, y = points.shape[1], points / scale, centres / scale
        # One product gives −|x − y|² / 2 for every pair.
        left = np.column_stack([x, -(x**2).sum(1) / 2, np.ones(len(x))])
        right = np.column_stack([y, np.ones(len(y)), -(y**2).sum(1) / 2]).T
        sums = []
        for some in np.array_split(left, 1 + len(x) * len(y) // _PAIRS_AT_ONCE):
            # The floor keeps the weights from becoming denormal numbers, which are slow.
            sums.append(np.exp((some @ right).astype(np.float32).clip(min=-60)) @ moments)
        whole = np.concatenate(sums) / (math.tau**0.5 * scale) ** self.order
        ends = np.cumsum([1, dim, dim, dim**2, dim**2])
        mass, first, normal, second, mixed, fields = np.split(whole, ends, 1)
        offset = first / scale - mass * x
        second = second / scale**2 - _outer(first / scale, x) - _outer(x, offset)
        upper = np.triu(np.ones((dim, dim), bool)).ravel()
        return np.hstack([mass, offset, normal, second[:, upper], mixed / scale - _outer(x, normal), fields])
