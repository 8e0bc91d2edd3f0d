"""Touchstone files of network parameters, version 1: `.s1p` to `.s4p`."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from pyro_ops.data.columns import Column
from pyro_ops.data.formats.cells import text_of
from pyro_ops.data.formats.entry import Contents, Options, declared
from pyro_ops.data.labelled import Labelled
from pyro_ops.data.limits import require_size
from pyro_ops.errors import InputError

_HERTZ = {"HZ": 1.0, "KHZ": 1e3, "MHZ": 1e6, "GHZ": 1e9}


def touchstone_contents(path: Path, options: Options) -> Contents:
    """`Frequency` in Hz, and the complex parameters `S11`, `S21`, …"""
    require_size(4 * path.stat().st_size, options.max_gb)
    text, ports = re.sub(r"!.*", "", text_of(path, options.encoding)).upper(), int(path.suffix[2])
    if "[" in text:
        raise InputError("it is in version 2 of the Touchstone format; export it in version 1")
    settings = " ".join(re.findall(r"#(.*)", text)[:1]).split()
    rows = [row for line in re.sub(r"#.*", "", text).splitlines() if (row := line.split())]
    if ports == 2:  # its noise parameters may follow, five to a line
        while rows and len(rows[-1]) == 5:
            rows.pop()
    numbers = np.array([cell for row in rows for cell in row], float)
    if not numbers.size or numbers.size % (width := 1 + 2 * ports**2):
        raise InputError(f"it lacks some of the {1 + 2 * ports**2} numbers of a frequency; export it again")
    table = numbers.reshape(-1, width)
    first, second = table[:, 1::2], table[:, 2::2]
    size = 10 ** (first / 20) if "DB" in settings else first
    values = first + 1j * second if "RI" in settings else size * np.exp(1j * np.radians(second))
    kind = next((word for word in settings if word in "SYZHG"), "S")
    # Two ports alone are listed by columns.
    pairs = [(j, i) if ports == 2 else (i, j) for i in range(1, ports + 1) for j in range(1, ports + 1)]
    arrays = {Column(f"{kind}{i}{j}", part="complex"): v for (i, j), v in zip(pairs, values.T, strict=True)}
    contents = Contents()
    contents.positions = {column.name: ("Frequency",) for column in arrays}
    arrays[Column("Frequency", "Hz")] = table[:, 0] * next((_HERTZ[w] for w in settings if w in _HERTZ), 1e9)
    for column, array in arrays.items():
        contents[column.name] = declared(array.shape, array.dtype, partial(Labelled, array, (column,)))
    return contents
