"""Data whose batches bring their shapes along, for the model that reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.arrays import padded
from pyro_ops.data.columns import Column
from pyro_ops.data.dataset import EVERYTHING, Selection
from pyro_ops.data.layout import ONLY_MESHES
from pyro_ops.data.points import settled
from pyro_ops.errors import InputError
from pyro_ops.meshes.cells import centres
from pyro_ops.meshes.placement import Placement, by_position
from pyro_ops.meshes.run_mesh import RunMesh
from pyro_ops.models.shape_frame import Frame, Shape

NEEDS_MESHES = (
    "a shape model answers only for meshes that it is given, with their cells, so it cannot make up designs"
    ' or be exported; give a file for each, as in --coords "new/*.vtu"'
)
_PLACES = {False: "nodes", True: "cells"}


@dataclass(frozen=True)
class Asked:
    """The last of a batch's fields. It stays on the CPU until the model encodes it."""

    shapes: Sequence[Shape]
    places: Int[np.ndarray, "functions points"]  # the node or the cell that each point is

    def to(self, _: Any) -> Self:
        return self


class ShapeData(Data):
    frame: Frame
    places: Int[Tensor, "functions points"]

    @classmethod
    def of(cls, data: Data, frame: Frame | None = None) -> "ShapeData":
        """Without a frame, it keeps the one that it has, or is measured for one."""
        if isinstance(data, ShapeData):
            if frame in (None, data.frame):
                return data
            data = _with_inputs(Signature.restore(data), data.input_names[: -len(data.frame.descriptors)])
        runs, device = _runs(data), data.coords.device if data.coords is not None else None
        data = _with_inputs(Signature.restore(data), parameter_names(data))
        if frame and data.values is None and _placement(data, runs, 0).on_cells != frame.on_cells:
            data = _at_places(data, runs, frame.on_cells)
        found = [_placement(data, runs, number) for number in range(len(runs))]
        frame = frame or Frame.of(runs, found[0].on_cells)
        places = np.zeros((len(runs), data.points), np.int32)
        for number, (run, own) in enumerate(zip(runs, found, strict=True)):
            if own.on_cells != frame.on_cells:
                raise InputError(
                    f"{run.path or 'a mesh'} has its outputs on the {_PLACES[own.on_cells]}, but the model's"
                    f" are on the {_PLACES[frame.on_cells]}; save them there"
                )
            places[number, np.flatnonzero(_real(data, number))[own.points[0]]] = np.arange(
                own.points.shape[1]
            )
        shapes, result = frame.shapes(runs), cls.__new__(cls)
        descriptors = map(np.array, zip(*(own.descriptors for own in shapes), strict=True))
        assert data.coords is not None
        vars(result).update(vars(data.replace(coords=None)), frame=frame, mesh=None)
        result.meshes, result.places = np.array(runs, object), torch.from_numpy(places)
        result.coords = data.coords.expand(len(runs), -1, -1)
        result.fields += tuple(torch.tensor(own, dtype=torch.float64, device=device) for own in descriptors)
        result.input_names += frame.descriptors
        result.input_columns += tuple((Column(name),) for name in frame.descriptors)
        return result

    @property
    def ragged_inputs(self) -> list[str]:
        """None, since the descriptors stand for them."""
        return []

    def thinned(self, points: int, seed: int) -> "Data":
        """The same meshes, observed only at so many of their points, chosen at random."""
        assert self.coords is not None and self.values is not None
        if self.points <= points:
            return self
        ranks = torch.rand(len(self), self.points, generator=torch.Generator().manual_seed(seed))
        ranks = ranks if self.padding is None else ranks + self.padding.cpu()
        kept = torch.arange(len(self))[:, None], ranks.topk(points, largest=False).indices.sort().values
        return self.replace(
            coords=self.coords[kept],
            values=self.values[kept],
            places=self.places[kept],
            padding=None if self.padding is None else self.padding[kept],
            point_shape=(points,),
        )

    def __getitem__(self, functions: Selection | int) -> Self:
        chosen = (
            functions if isinstance(functions, slice) else torch.atleast_1d(torch.as_tensor(functions).cpu())
        )
        return super().__getitem__(functions).replace(places=self.places[chosen])

    def batch(self, functions: Selection = EVERYTHING, points: Selection = EVERYTHING) -> Batch:
        assert self.coords is not None and self.meshes is not None
        rows, columns = (own if isinstance(own, slice) else own.cpu().numpy() for own in (functions, points))
        asked: Any = Asked(
            self.frame.shapes(self.meshes[rows].tolist()), self.places.numpy()[rows][:, columns]
        )
        coords = self.coords[functions][:, points]
        index = torch.arange(coords[..., 0].numel(), device=coords.device).view(coords.shape[:2])
        return Batch((*(field[functions] for field in self.fields), asked), coords.flatten(0, 1), index)


def parameter_names(data: Data) -> list[str]:
    """Of the user's inputs that are not fields on the meshes."""
    fields = () if data.meshes is None or not len(data.meshes) else data.meshes[0].inputs
    return [name for name in data.input_names if name != ONLY_MESHES and name not in fields]


def _with_inputs(data: Data, names: Sequence[str]) -> Data:
    kept = [place for place, name in enumerate(data.input_names) if name in names]
    parts = ("fields", "input_names", "input_columns")
    return data.replace(**{part: tuple(getattr(data, part)[place] for place in kept) for part in parts})


def _runs(data: Data) -> list[RunMesh]:
    if data.coords is None or data.rows is not None or (data.meshes is None and not data.mesh):
        raise InputError(NEEDS_MESHES)
    return [RunMesh(data.mesh or {})] * len(data) if data.meshes is None else data.meshes.tolist()


def _real(data: Data, number: int) -> np.ndarray:
    return np.ones(data.points, bool) if data.padding is None else ~data.padding[number].numpy(force=True)


def _placement(data: Data, runs: list[RunMesh], number: int) -> Placement:
    assert data.coords is not None
    coords = (data.coords[number] if data.coords.ndim == 3 else data.coords).numpy(force=True)
    found = by_position(runs[number].mesh, coords[_real(data, number)])
    if found is None or len(found.points) > 1:
        raise InputError(
            f"{runs[number].path or 'a mesh'}: a shape model needs one value at each node or at each cell;"
            " give whole fields at the mesh's own points, and of a file with times one step, as last/NAME"
        )
    return found


def _at_places(data: Data, runs: list[RunMesh], on_cells: bool) -> Data:
    """A mesh that is given to predict on need not say whether its nodes or its cells are meant."""
    assert data.coords is not None
    places = [centres(run.mesh) if on_cells else run.mesh["points"] for run in runs]
    whole = padded("coords", [own[:, : data.coords.shape[-1]] for own in places])[0].to(data.coords.device)
    coords, padding = settled("coords", whole, None)
    return data.replace(coords=coords, padding=padding, point_shape=(whole.shape[1],))
