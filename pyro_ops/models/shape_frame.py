"""The frame in which a shape model sees every mesh, and one mesh as seen in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from pyro_ops.errors import InputError
from pyro_ops.meshes.cells import centres
from pyro_ops.meshes.geometry import Facets, Geometry, Points, geometry_of
from pyro_ops.meshes.moments import Boundary, boxes_of, feature_count, summed
from pyro_ops.meshes.run_mesh import RunMesh

MAX_WHOLE = 3000  # points. With more in training, integrals are taken over boxes, and steps sample the points
_BOXES = 1500
_PADDED_PERIOD = 1.25  # of the training shapes' extent, so that opposite sides do not touch
_THINNEST = 0.05  # of the longest side: the least extent that an axis's waves are made for
# The Gaussians' widths, over the longest side. The finest follows the mesh, within what is affordable.
_FINEST, _COARSEST, _RATIO = {2: (0.004, 0.025), 3: (0.05, 0.05)}, 0.4, 2.6
_OUTLINE_MODES = 40
_KINDS = {"plane": "a plane mesh", "solid": "a solid", "surface": "a surface in space"}


def geometry(run: RunMesh) -> Geometry:
    if Geometry not in run.derived:
        try:
            run.derived[Geometry] = geometry_of(run.mesh)
        except InputError as error:
            raise InputError(f"{run.path or 'a mesh'}: {error}") from None
    return run.derived[Geometry]


def _described(kind: str, axes: tuple[int, ...]) -> str:
    return _KINDS[kind] + f" in {' and '.join('xyz'[axis] for axis in axes)}" * (kind == "plane")


@dataclass(frozen=True)
class Frame:
    """Lengths are in units of the longest side of the box that holds all the training shapes."""

    kind: str
    axes: tuple[int, ...]
    on_cells: bool
    centre: tuple[float, ...]  # in the user's units, as are `length` and `size`
    length: float
    size: float  # a typical shape's area or volume
    extents: tuple[float, ...]
    scales: tuple[float, ...]
    box: float  # the side of the boxes that integrals are taken over; 0 if over the points themselves

    @classmethod
    def of(cls, runs: Sequence[RunMesh], on_cells: bool) -> "Frame":
        first = geometry(runs[0])
        alike = [run for run in runs if geometry(run)[:2] == first[:2]]  # `Shape` refuses the others by name
        ends = np.concatenate([[own.min(0), own.max(0)] for own in (run.mesh["points"] for run in alike)])
        low, high = (end(ends[:, first.axes].astype(float), 0) for end in (np.min, np.max))
        length, size = (
            float((high - low).max()),
            float(np.mean([geometry(run).cell_sizes.sum() for run in alike])),
        )
        facets = np.concatenate([geometry(run).boundaries[0].sizes for run in alike])
        finest = np.clip(1.25 * np.quantile(facets, 0.1) / length, *_FINEST[len(first.axes)])
        scales = np.geomspace(finest, _COARSEST, 1 + math.ceil(math.log(_COARSEST / finest, _RATIO)))
        points = np.median(
            [len(own.cell_sizes if on_cells else own.node_sizes) for own in map(geometry, alike)]
        )
        box = (size / _BOXES) ** (1 / (3 if first.kind == "solid" else 2)) / length * bool(points > MAX_WHOLE)
        centre, extents = tuple(((low + high) / 2).tolist()), tuple(((high - low) / length).tolist())
        return cls(
            first.kind, first.axes, on_cells, centre, length, size, extents, tuple(scales.tolist()), box
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Frame":
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**values)

    @property
    def features(self) -> int:
        dim = len(self.axes)
        return dim + (1 + (self.kind == "surface")) * feature_count(dim, len(self.scales))

    def waves(self, count: int) -> Float[np.ndarray, "count dim"]:
        """The longest ones that are periodic in the padded box, with one of each opposite pair."""
        dim, periods = len(self.axes), _PADDED_PERIOD * np.maximum(self.extents, _THINNEST)
        reach = min(count, math.ceil((2 * count) ** (1 / dim) / _THINNEST), 40)
        numbers = np.indices((2 * reach + 1,) * dim).reshape(dim, -1).T - reach
        waves = math.tau * numbers[len(numbers) // 2 :] / periods
        return waves[np.linalg.norm(waves, axis=1).round(6).argsort(kind="stable")[:count]]

    def shapes(self, runs: Sequence[RunMesh]) -> list["Shape"]:
        from tqdm.auto import tqdm

        new = [run for run in dict.fromkeys(runs) if self not in run.derived]
        waves = self.waves(_OUTLINE_MODES) if new else None
        for run in tqdm(new, "measuring shapes", unit=" meshes", delay=2, leave=False):
            run.derived[self] = Shape(run, self, waves)
        return [run.derived[self] for run in runs]


class Shape:
    """A point's features begin with its position. `sources` are those that integrals sum over."""

    def __init__(self, run: RunMesh, frame: Frame, waves: Any) -> None:
        own = geometry(run)
        if own[:2] != (frame.kind, frame.axes):
            raise InputError(
                f"{run.path or 'a mesh'} is {_described(*own[:2])}, but the model's meshes are each"
                f" {_described(frame.kind, frame.axes)}; give meshes of one kind"
            )
        places = centres(run.mesh) if frame.on_cells else run.mesh["points"]
        self.points = (np.nan_to_num(places[:, frame.axes]) - frame.centre) / frame.length
        self.boundaries = [Boundary(_in_frame(facets, frame), frame.scales) for facets in own.boundaries]
        # What novelty judges: the boundary's longest waves, in units of the box's own boundary.
        self.outline = sum(boundary.spectrum(waves) for boundary in self.boundaries) / (2 * len(frame.axes))
        self.euler_characteristic = own.euler_characteristic
        sources, weights = self.points, (own.cell_sizes if frame.on_cells else own.node_sizes) / frame.size
        if frame.box:
            moments = weights[:, None] * np.column_stack([np.ones(len(sources)), sources])
            moments = summed(boxes_of(sources[weights > 0], frame.box), moments[weights > 0])
            sources, weights = moments[:, 1:] / moments[:, :1], moments[:, 0]
        self.sources, self.weights = self.features(sources), weights.astype(np.float32)
        if not frame.box:
            self.boundaries = []  # every point has its features now

    def features(self, points: Points) -> Float[np.ndarray, "points features"]:
        return np.hstack([points.astype(np.float32), *(own.features(points) for own in self.boundaries)])


def _in_frame(facets: Facets, frame: Frame) -> Facets:
    order = facets.corners.shape[1] - 1
    return Facets(
        (facets.corners - frame.centre) / frame.length, facets.normals, facets.sizes / frame.length**order
    )
