"""The frame in which a shape model sees every mesh, and one mesh as seen in it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from tqdm.auto import tqdm

from pyro_ops.errors import InputError
from pyro_ops.meshes.cells import centres
from pyro_ops.meshes.geometry import Facets, Geometry, Points, geometry_of
from pyro_ops.meshes.moments import Boundary, boxes_of, feature_count, spectrum, summed
from pyro_ops.meshes.run_mesh import RunMesh
from pyro_ops.models.shape_inputs import InputColumn, input_columns, standard_inputs

MAX_WHOLE = 3000  # points. With more in training, integrals are taken over boxes, and steps sample the points
_MAX_NEW_WHOLE = 10_000  # points. A new mesh with more is summed over boxes too, whatever training did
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


def _progress(runs: Sequence[RunMesh], label: str) -> Iterable[RunMesh]:
    return tqdm(runs, label, unit=" meshes", delay=2, leave=False)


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
    sampled: bool  # whether the training meshes are too large to be taken whole
    inputs: tuple[InputColumn, ...]

    @classmethod
    def of(cls, runs: Sequence[RunMesh], on_cells: bool) -> "Frame":
        inputs, (kind, axes) = input_columns(runs), geometry(runs[0])[:2]
        found = [geometry(run) for run in _progress(runs, "finding boundaries")]
        alike = [own for own in found if own[:2] == (kind, axes)]  # `Shape` refuses the others by name
        nodes = (run.mesh["points"] for run in runs)
        ends = np.concatenate([[own.min(0), own.max(0)] for own in nodes])[:, axes].astype(float)
        low, high = ends.min(0), ends.max(0)
        length, size = float((high - low).max()), float(np.mean([own.cell_sizes.sum() for own in alike]))
        facets = np.concatenate([own.boundaries[0].sizes for own in alike])
        finest = np.clip(1.25 * np.quantile(facets, 0.1) / length, *_FINEST[len(axes)])
        scales = np.geomspace(finest, _COARSEST, 1 + math.ceil(math.log(_COARSEST / finest, _RATIO)))
        points = np.median([len(own.cell_sizes if on_cells else own.node_sizes) for own in alike])
        return cls(
            kind=kind,
            axes=axes,
            on_cells=on_cells,
            centre=tuple(((low + high) / 2).tolist()),
            length=length,
            size=size,
            extents=tuple(((high - low) / length).tolist()),
            scales=tuple(scales.tolist()),
            sampled=bool(points > MAX_WHOLE),
            inputs=inputs,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Frame":
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        values["inputs"] = tuple(InputColumn(*own) for own in values["inputs"])
        return cls(**values)

    @property
    def features(self) -> int:
        dim, fields = len(self.axes), len(self.inputs)
        return dim + fields + (1 + (self.kind == "surface")) * feature_count(dim, len(self.scales), fields)

    @property
    def descriptors(self) -> tuple[str, ...]:
        """The inputs that follow the user's own. They tell runs apart and judge novelty, and no more."""
        extremes = (f"{end} {column.name}" for column in self.inputs for end in ("least", "greatest"))
        return ("Euler characteristic", *extremes, "outline")

    @property
    def box(self) -> float:
        """The side of the boxes that integrals over a large mesh are taken over."""
        return (self.size / _BOXES) ** (1 / (3 if self.kind == "solid" else 2)) / self.length

    def sums_boxes(self, points: int) -> bool:
        return self.sampled or points > _MAX_NEW_WHOLE

    def waves(self, count: int) -> Float[np.ndarray, "count dim"]:
        """The longest ones that are periodic in the padded box, with one of each opposite pair."""
        dim, periods = len(self.axes), _PADDED_PERIOD * np.maximum(self.extents, _THINNEST)
        reach = min(count, math.ceil((2 * count) ** (1 / dim) / _THINNEST), 40)
        numbers = np.indices((2 * reach + 1,) * dim).reshape(dim, -1).T - reach
        waves = math.tau * numbers[len(numbers) // 2 :] / periods
        return waves[np.linalg.norm(waves, axis=1).round(6).argsort(kind="stable")[:count]]

    def shapes(self, runs: Sequence[RunMesh]) -> list["Shape"]:
        new = [run for run in dict.fromkeys(runs) if self not in run.derived]
        waves = self.waves(_OUTLINE_MODES) if new else None
        for run in _progress(new, "measuring shapes") if new else ():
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
        places = np.nan_to_num(centres(run.mesh)) if frame.on_cells else run.mesh["points"]
        self.points = (places[:, frame.axes] - frame.centre) / frame.length
        self.inputs = standard_inputs(run, frame.inputs, own.cell_sizes, frame.on_cells)
        self.boundaries = [
            Boundary(_in_frame(facets, frame), frame.scales, fields)
            for facets, fields in zip(own.boundaries, _inputs_on_boundaries(run, own, frame), strict=True)
        ]
        sources, inputs = self.points, self.inputs
        weights = (own.cell_sizes if frame.on_cells else own.node_sizes) / frame.size
        self.boxed = frame.sums_boxes(len(sources))
        if self.boxed:
            moments = weights[:, None] * np.column_stack([np.ones(len(sources)), sources, inputs])
            moments = summed(boxes_of(sources[weights > 0], frame.box), moments[weights > 0])
            weights, means = moments[:, 0], moments[:, 1:] / moments[:, :1]
            sources, inputs = np.split(means, [len(frame.axes)], 1)
        self.sources, self.weights = self._features(sources, inputs), weights.astype(np.float32)
        # Novelty judges the longest waves of the boundary, in units of the box's own, and of the inputs.
        outline = sum(boundary.spectrum(waves) for boundary in self.boundaries) / (2 * len(frame.axes))
        outline = np.r_[outline, spectrum(sources, weights[:, None] * inputs, waves)]
        given = (run.inputs[column.field].values[:, column.component] for column in frame.inputs)
        extremes = [[float(end(values))] for values in given for end in (np.min, np.max)]
        self.descriptors = [[own.euler_characteristic], *extremes, outline]
        if not self.boxed:
            self.boundaries = []  # every point has its features now

    def features(self, places: Int[np.ndarray, " points"]) -> Float[np.ndarray, "points features"]:
        """Of some of its nodes or cells."""
        return (
            self._features(self.points[places], self.inputs[places]) if self.boxed else self.sources[places]
        )

    def _features(self, points: Points, inputs: np.ndarray) -> Float[np.ndarray, "points features"]:
        return np.hstack(
            [points, inputs, *(own.features(points) for own in self.boundaries)], dtype=np.float32
        )


def _inputs_on_boundaries(run: RunMesh, own: Geometry, frame: Frame) -> list[np.ndarray | None]:
    """Each facet's mean. A value on the boundary fills no volume, so only an integral there sees it."""
    if not frame.inputs:
        return [None] * len(own.boundaries)
    nodes = KDTree(run.mesh["points"][:, frame.axes], balanced_tree=False)
    values = standard_inputs(run, frame.inputs, own.cell_sizes, on_cells=False)
    return [values[nodes.query(facets.corners)[1]].mean(1) for facets in own.boundaries]


def _in_frame(facets: Facets, frame: Frame) -> Facets:
    order = facets.corners.shape[1] - 1
    return Facets(
        (facets.corners - frame.centre) / frame.length, facets.normals, facets.sizes / frame.length**order
    )
