"""Writing CSV files whose text stays text in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pyro_ops.atomic import replacing

# A spreadsheet may also start a new cell at a semicolon or a tab, depending on its locale.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
_ESCAPE = re.compile(r"(^|[;\t\r\n])'(?=\s*[=+\-@])")


def escaped(text: str) -> str:
    return _FORMULA.sub(r"\1'", text)


def unescaped(text: str) -> str:
    return _ESCAPE.sub(r"\1", text)


def write_csv(path: str | Path, columns: Mapping[str, Iterable[Any]]) -> None:
    """Write columns of equal length, whole or not at all. An apostrophe goes before any formula."""
    # Excel takes a file for UTF-8 only by its byte-order mark.
    encoding = "utf-8" if "".join(columns).isascii() else "utf-8-sig"
    with replacing(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(escaped, columns))
        for row in zip(*columns.values(), strict=True):
            writer.writerow([escaped(cell) if isinstance(cell, str) else cell for cell in row])
