"""A block of a results file, and several as one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from pyro_ops.errors import InputError, few
from pyro_ops.meshes.cells import Cells

Fields = dict[str, np.ndarray]


class Block(NamedTuple):
    points: Float[np.ndarray, "nodes 3"]
    cells: Cells
    on_nodes: Fields
    on_cells: Fields


class Step(NamedTuple):
    """What a file holds at one time."""

    blocks: dict[str, Block]  # the whole mesh under "", and then any blocks that can be named
    constants: Fields  # which belong to no node or cell
    times: list[float]  # of all the file's steps


def joined(blocks: Sequence[Block]) -> Block:
    """A field is NaN, which means not observed, on a block that lacks it."""
    if len(blocks) == 1:
        return blocks[0]
    on_nodes = {name: values for block in blocks for name, values in block.on_nodes.items()}
    # The blocks of an Exodus file each bring all of its nodes.
    shared = all(
        np.array_equal(block.points, blocks[0].points)
        and all(np.array_equal(own, on_nodes[name], equal_nan=True) for name, own in block.on_nodes.items())
        for block in blocks
    )
    node_counts, cell_counts = [len(b.points) for b in blocks], [len(b.cells.types) for b in blocks]
    first_nodes, first_cells = np.cumsum([0, *node_counts]) * (not shared), np.cumsum([0, *cell_counts])
    renumbered = (
        own._replace(nodes=own.nodes + node, faces=own.faces + node, face_cells=own.face_cells + cell)
        for own, node, cell in zip((block.cells for block in blocks), first_nodes, first_cells, strict=False)
    )
    return Block(
        blocks[0].points if shared else np.concatenate([block.points for block in blocks]),
        Cells(*map(np.concatenate, zip(*renumbered, strict=True))),
        on_nodes if shared else _end_to_end([block.on_nodes for block in blocks], node_counts),
        _end_to_end([block.on_cells for block in blocks], cell_counts),
    )


def _end_to_end(fields: list[Fields], counts: list[int]) -> Fields:
    found = {}
    for name in dict.fromkeys(name for own in fields for name in own):
        shape, *others = {own[name].shape[1:] for own in fields if name in own}
        if others:
            raise InputError(f"{few([name])} has more components in one block than in another; rename one")
        found[name] = np.concatenate(
            [
                own[name] if name in own else np.full((count, *shape), np.nan, np.float32)
                for own, count in zip(fields, counts, strict=True)
            ]
        )
    return found
