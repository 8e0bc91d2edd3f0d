"""The mesh of one run among many."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from pyro_ops.meshes.cells import Mesh, same_cells


class MeshField(NamedTuple):
    values: Float[np.ndarray, "nodes_or_cells columns"]
    on_cells: bool


@dataclass(eq=False, repr=False)
class RunMesh:
    mesh: Mesh
    path: Path | None = None  # that it was read from
    derived: dict[Hashable, Any] = field(default_factory=dict)  # what has been computed from it, for reuse
    inputs: dict[str, MeshField] = field(default_factory=dict)  # the fields on it that are inputs

    @classmethod
    def compact(cls, mesh: Mesh, path: Path, first: "RunMesh | None" = None) -> "RunMesh":
        """It holds no second copy of what the first run has, and its cells take half the memory."""
        if first is None or not same_cells(first.mesh, mesh):
            return cls(
                {key: own if key == "points" else own.astype(np.int32) for key, own in mesh.items()}, path
            )
        moved = not np.array_equal(first.mesh["points"], mesh["points"])
        return cls({**first.mesh, "points": mesh["points"]} if moved else first.mesh, path)


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """The files' stems or, where those repeat, the parts of their paths that differ."""
    names = [path.stem for path in paths]
    if len(set(names)) < len(names):
        common = set.intersection(*(set(enumerate(path.parts)) for path in paths))
        names = [
            "_".join(part for n, part in enumerate(path.parts) if (n, part) not in common) for path in paths
        ]
    return names if len(set(names)) == len(names) else [f"{name}_{n}" for n, name in enumerate(names)]
