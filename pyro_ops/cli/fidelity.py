"""What the commands take and say where runs are at several levels of fidelity."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pyro_ops.cli.data_options import Source
from pyro_ops.cli.files import naming
from pyro_ops.cli.fit_options import Settings
from pyro_ops.cli.text import escaped
from pyro_ops.errors import InputError

if TYPE_CHECKING:
    from pyro_ops.data import Data

Table = Callable[[dict[str, Any]], str]


def _costs(_context: Any, _option: Any, given: tuple[str, ...]) -> dict[str, float] | None:
    try:
        return {level: float(cost) for level, cost in (each.rsplit("=", 1) for each in given)} or None
    except ValueError:
        raise click.BadParameter("give a level and the cost of a run at it, as in coarse=1") from None


cost_option = click.option(
    "--cost",
    "costs",
    multiple=True,
    metavar="VALUE=COST",
    callback=_costs,
    help="The cost of a run at one level of fidelity. Give each level's, and the levels are chosen too.",
)


cheaper_option = click.option(
    "--cheaper",
    multiple=True,
    metavar="FILE",
    help="Runs at a lower level of fidelity than DATA's, under the same names. Repeat it for several levels.",
)


def with_cheaper(
    data: "Data", source: Source, files: tuple[str, ...], settings: Settings
) -> tuple["Data", Settings]:
    """Each file is a level, which takes the file's name."""
    from pyro_ops.data import Signature
    from pyro_ops.data.fidelity import joined_levels, level_name
    from pyro_ops.meshes.run_mesh import distinct_names

    if source.path is None or "fidelity" in settings.model_options:
        raise InputError(
            "--cheaper is for levels in separate files, with the best as DATA;"
            " where an input names each run's level, give --fidelity alone"
        )
    names = distinct_names([Path(file) for file in (source.path, *files)])
    best, *others = (level_name(name.replace(":", "_")) for name in names)
    signature = Signature.of(data)
    parts = {best: signature.conform(data, data.coords)}
    for level, file in zip(others, files, strict=True):
        read = source.read_other(file)
        with naming(file):
            parts[level] = signature.conform(read, data.coords)
    options = settings.model_options | {"fidelity": f"fidelity:{best}"}
    return joined_levels(parts), replace(settings, model_options=options)


def fitted_levels(summary: dict[str, Any], table: Table) -> Iterator[str]:
    column, best, levels = (summary["fidelity"][key] for key in ("column", "best", "levels"))
    for level, own in levels.items():
        yield escaped(f"On the {own['runs']} runs where {column} is {level}, by cross-validation:")
        yield table(own["scores"])
        if helps := own.get("helps"):
            chances = (f"{chance:.2f}" + f" for {name}" * (len(helps) > 1) for name, chance in helps.items())
            yield escaped(f"The {own['corrects']} runs help with probability {', '.join(chances)}.")
    if not summary["cross_validated"]:
        yield "On the runs that were given for validation:"
        yield by_level(summary["validation"], table)
    yield escaped(f"Predictions are for {best}, unless the data gives another {column}.")


def by_level(scores: dict[str, Any], table: Table) -> str:
    """A table for each level, or just one for a model without levels."""
    if "fidelities" not in scores:
        return table(scores)
    return "\n\n".join(f"At {escaped(level)}:\n{table(own)}" for level, own in scores["fidelities"].items())
