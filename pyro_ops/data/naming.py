"""Which of a file's arrays are the inputs, the coordinates and the outputs."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from pyro_ops.data.arrays import squeezed
from pyro_ops.data.formats.entry import Contents
from pyro_ops.data.formats.table import Table
from pyro_ops.data.labelled import doubt
from pyro_ops.errors import few

_MAX_LISTED = 30
_PACKED = ((2,), (3,))  # DeepXDE keeps one or two input functions and the coordinates in one array
# Arrays that come with the Fourier neural operator's Burgers and Darcy files, derived from the inputs.
_DERIVED = {"a_smooth", "a_smooth_x", "a_x", "Kcoeff", "Kcoeff_x", "Kcoeff_y"}


class Roles(NamedTuple):
    inputs: tuple[str, ...] = ()
    coords: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


def _conventions(contents: Contents) -> Iterator[Roles]:
    """The usual names of DeepXDE, neuraloperator and Keras, wherever the file has such inputs."""
    for split in ("", "_train", "_test"):
        outputs = tuple(name for name in (f"y{split}", f"Y{split}") if name in contents)[:1]
        for x in (f"x{split}", f"X{split}"):
            if x in contents and contents[x].kind in ("pickled", "list") and contents[x].shape in _PACKED:
                *branches, trunk = (f"{x}[{index}]" for index in range(contents[x].shape[0]))
                yield Roles(tuple(branches), (trunk,), outputs)
            elif x in contents:
                yield Roles((x,), (), outputs)
            elif f"{x}0" in contents and f"{x}1" in contents:
                yield Roles((f"{x}0",), (f"{x}1",), outputs)
    for inputs, output in (("a", "u"), ("coeff", "sol")):
        if inputs in contents and output in contents:
            yield Roles((inputs,), (), (output,))


def _native(contents: Contents) -> Roles:
    """`inputs`, or several arrays in a group of that name; and likewise for the others."""
    names = [name for name, entry in contents.items() if entry.kind != "attribute"]
    groups = ((role, tuple(name for name in names if name.startswith(f"{role}/"))) for role in Roles._fields)
    return Roles(*((role,) if role in names else group for role, group in groups))


def _unread(roles: Roles, given: Roles, contents: Contents) -> list[str] | None:
    """The other arrays that have a value for each run; or None if the convention may not hold.

    An array left over may be the coordinates, or show that x and y mean something else.
    """
    if given.inputs:
        return [] if roles.inputs == given.inputs else None
    used = {name.partition("[")[0] for names in (*roles, *given) for name in names} | _DERIVED
    arrays = {
        name: entry.shape for name, entry in contents.items() if entry.kind not in ("text", "attribute")
    }
    others = {name: squeezed(shape) for name, shape in arrays.items() if name not in used}
    inputs, outputs = (contents[own[0].partition("[")[0]].shape for own in (roles[0], roles[2] or roles[0]))
    points = {*outputs[1:], math.prod(outputs[1:])}
    doubtful = any(shape and (len(squeezed(inputs)) < 2 or points & {*shape}) for shape in others.values())
    if doubtful or (others and isinstance(contents, Table)):  # a table is also read whole
        return None
    return [name for name, shape in others.items() if inputs[0] in shape]


def completed(given: Roles, contents: Contents) -> Roles:
    """Fill in the roles that the user left open, where the arrays' names are unambiguous."""
    usual = _native(contents)
    if contents.usual_inputs and not usual.inputs:
        usual = Roles(contents.usual_inputs, (), tuple(contents.positions))
    unread = {roles: _unread(roles, given, contents) for roles in _conventions(contents) if not usual.inputs}
    fitting = [roles for roles in unread if unread[roles] is not None]
    if len(fitting) == 1:  # ambiguous if the file holds both a training and a test set
        usual = Roles(*(found or native for found, native in zip(fitting[0], usual, strict=True)))
        if names := unread[fitting[0]]:
            doubt(f"{few(names)} is not read; if it is an input, name each input with --inputs")
    taken = {name for names in given for name in names}
    free = (tuple(name for name in names if name not in taken) for names in usual)
    return Roles(*(chosen or names for chosen, names in zip(given, free, strict=True)))


def listing(contents: Contents) -> str:
    """The arrays with their shapes. Those of numbered groups are listed once, with a `*`."""
    groups: dict[str, list[str]] = {}
    for name in contents:
        groups.setdefault(re.sub(r"\d+(?=[^/]*/)", "*", name), []).append(name)
    rows = [(few([key if group[1:] else group[0]]), group) for key, group in groups.items()][:_MAX_LISTED]
    width, lines = max(len(name) for name, _ in rows), []
    for name, group in rows:
        count, entry = f"{len(group)} x " * (len(group) > 1), contents[group[0]]
        lines.append(f"  {name:{width}}  {count}{entry.shape}  {entry.kind}")
    more = len(groups) - len(lines)
    return "\n".join(lines + ([f"  and {more} more"] if more else []))
