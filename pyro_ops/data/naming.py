"""Which of a file's arrays are the inputs, the coordinates and the outputs."""

from collections.abc import Iterator
from typing import NamedTuple

from pyro_ops.data.formats.entry import Contents

_MOST_LISTED = 30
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
    return Roles(
        *(
            (role,) if role in contents else tuple(name for name in contents if name.startswith(f"{role}/"))
            for role in Roles._fields
        )
    )


def completed(given: Roles, contents: Contents) -> Roles:
    """Fill in the roles that the user left open, where the file's names leave no doubt."""
    usual = _native(contents)
    if not usual.inputs:
        for roles in _conventions(contents):
            used = {name.partition("[")[0] for names in (*roles, *given) for name in names}
            # An array left over may be the coordinates, or show that x and y mean something else.
            others = {name for name, entry in contents.items() if entry.kind != "text"} - used - _DERIVED
            if roles.inputs == given.inputs or not (others or given.inputs):
                usual = Roles(*(found or native for found, native in zip(roles, usual, strict=True)))
    taken = {name for names in given for name in names}
    free = (tuple(name for name in names if name not in taken) for names in usual)
    return Roles(*(chosen or names for chosen, names in zip(given, free, strict=True)))


def listing(contents: Contents) -> str:
    """The arrays with their shapes. Names come from the file, so control characters are left out."""
    names = ["".join(filter(str.isprintable, name))[:60] for name in contents][:_MOST_LISTED]
    width = max(map(len, names))
    shown = zip(names, contents.values(), strict=False)
    lines = [f"  {name:{width}}  {entry.shape}  {entry.kind}" for name, entry in shown]
    more = len(contents) - len(lines)
    return "\n".join(lines + ([f"  and {more} more"] if more else []))
