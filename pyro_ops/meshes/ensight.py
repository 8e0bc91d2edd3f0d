"""Whether an EnSight case's files are whole. VTK makes up the end of a truncated one, and says nothing."""

import glob
import re
from pathlib import Path

from pyro_ops.meshes.blocks import Block

_VARIABLE = re.compile(
    r'^\s*(?:scalar|vector|tensor \w+) per (node|element):.*?(\S+)\s+"?([^\s"]+)"?\s*$', re.M
)
_HEADING = 80  # bytes in a binary file, where a text has a line
_PART_HEAD = 2 * _HEADING + 4  # the word part, its number, and where its values are


def require_whole(case: Path, blocks: list[Block], step: int, steps: int) -> None:
    """Each field's file must be long enough for the values that VTK says it read there."""
    for place, name, pattern in _VARIABLE.findall(case.read_text(errors="replace")):
        numbered = glob.escape(str(case.parent / pattern)).replace("[*]", "[0-9]")
        files = sorted(map(Path, glob.glob(numbered)))  # noqa: PTH207
        # A field with times of its own, or with files that the case does not list, cannot be checked.
        if len(files) not in (1, steps):
            continue
        content = (file := files[min(step, len(files) - 1)]).read_bytes()
        if b"partial" in content or b"BEGIN TIME STEP" in content:
            continue
        fields = (block.on_nodes if place == "node" else block.on_cells for block in blocks)
        sizes = [own[name].size for own in fields if name in own]
        if b"\n" in content[: _HEADING + 2] and b"\0" not in content:
            short = len(content.splitlines()) < 1 + 3 * len(sizes) + sum(sizes)
        else:
            short = len(content) < _HEADING + _PART_HEAD * len(sizes) + 4 * sum(sizes)
            # VTK drops a part that stops within its head. An empty part may stop after its number.
            last_part = re.search(rb"part[ \0]{8}", tail := content[1 - _PART_HEAD :])
            short |= last_part is not None and len(tail) - last_part.start() != _HEADING + 4
        if short:
            raise ValueError(f"{file.name} ends before its last value")
