"""What solvers write above their tables to name the columns."""

import re

from pyro_ops.data.formats.cells import Lines
from pyro_ops.errors import InputError

_COMPONENTS = (
    [""],
    ["_x", "_y", "_z"],
    ["_xx", "_xy", "_xz", "_yy", "_yz", "_zz"],
    [f"_{row}{column}" for row in "xyz" for column in "xyz"],
)


def stated_names(top: list[str], width: int) -> list[str]:
    """The names of `width` columns, if the lines above the data give them in some solver's way."""
    text = "\n".join(top)
    found = [_tecplot(text), *_openfoam(text, width)]
    if top and top[-1].startswith("%"):  # COMSOL and Dakota
        found += spaced_names(top[-1][1:])
    if top and top[-1].startswith('("'):  # Fluent's report files
        found.append(re.findall(r'"([^"]*)"', top[-1]))
    return next((names for names in found if len(names) == width), [])


def spaced_names(line: str) -> list[list[str]]:
    """Two ways to split a header whose names hold spaces: at wide gaps, or anywhere but before a unit."""
    return [re.split(gap, line.strip()) for gap in (r"\s{2,}|\t", r"(?<![@,;\s])\s+(?![\s(\[@])")]


def _openfoam(text: str, width: int) -> list[list[str]]:
    """Its header has one name for all the components of a vector, and lists the probes on other lines."""
    stems = [f"probe{n}" for n in range(len(set(re.findall(r"^#\s*Probe +(\d+)", text, re.M))))]
    if not stems and (header := re.search(r"^#\s*Time\s+(.*\(.*)", text, re.M)):
        groups = re.findall(r"(\w*)\(([\w ,]+)\)", header[1])  # forces(pressure viscous)
        stems = [f"{a}_{b}".lstrip("_") for a, parts in groups for b in re.findall(r"\w+", parts)]
    found = [["Time", *(stem + part for stem in stems for part in parts)] for parts in _COMPONENTS if stems]
    if (header := re.search(r"^#\s*Time\s+forces\b.*", text, re.M)) and len(header[0][1:].split()) < width:
        found.append(["Time", *(f"column{n}" for n in range(1, width))])  # if its names do not add up
    return found


def _tecplot(text: str) -> list[str]:
    listed = re.search(
        r"^\s*VARIABLES\s*=(.*?)(^\s*(ZONE\b|\w+\s*=|\w*AUXDATA)|\Z)", text, re.I | re.M | re.S
    )
    return [a or b for a, b in re.findall(r'"([^"]*)"|([^\s,]+)', listed[1])] if listed else []


def tecplot_rows(top: list[str], body: Lines) -> Lines:
    """The rows that hold a zone's nodes, without any cells that follow. Other tables are left whole."""
    text = re.sub(r'"[^"]*"', "name", "\n".join(top))
    if not _tecplot(text):
        return body
    if re.search(r"=\s*(FE)?BLOCK\b", text, re.I):
        raise InputError("it is a Tecplot file in BLOCK format; export it with DATAPACKING=POINT")
    if second := next((n for n, line in body.items() if re.match(r"\s*ZONE\b", line, re.I)), None):
        raise InputError(f"line {second} starts a second Tecplot zone; save each run as one zone, in a file")
    nodes = re.search(r"\b(?:N|NODES)\s*=\s*(\d+)", text, re.I)
    return dict(list(body.items())[: int(nodes[1])]) if nodes else body


def descriptions(top: list[str]) -> dict[str, str]:
    """Ansys Workbench heads its columns P1, P2, …, and explains them in a comment: `P5 - sag [m]`."""
    comments = "\n".join(line for line in top if line.lstrip('"').startswith("#"))
    return {name: text.strip() for name, text in re.findall(r'\b(P\d+) - ([^,;\t\n"]+)', comments)}
