"""`pyro-ops inspect`."""

from pathlib import Path

import click

from pyro_ops.cli.data_options import Source, data_options

_ONE_RUN = """It is read as a mesh: its points are the coordinates, and the outputs are {}.
To fit, give a file for each run and their inputs: --inputs design.csv --outputs "runs/*{}\""""


@click.command()
@data_options
def inspect(source: Source) -> None:
    """Show how a data file will be read."""
    from pyro_ops.cli.description import describe
    from pyro_ops.data.files import HEADER_LIKENESSES
    from pyro_ops.data.formats import contents_of
    from pyro_ops.data.formats.entry import Options
    from pyro_ops.data.naming import listing
    from pyro_ops.data.screening import findings

    holds = ""
    if source.path is not None:
        options = Options(
            source.allow_pickle, source.header, source.max_gb, HEADER_LIKENESSES[source.header][0]
        )
        contents = contents_of(Path(source.path), options, folder_of_arrays=True)
        holds = f"{source} holds:\n{listing(contents)}\n"
        if "points" in contents and contents.positions and not source.inputs:
            click.echo(f"{holds}{_ONE_RUN.format(', '.join(contents.positions), Path(source.path).suffix)}")
            return
    data = source.read(need_outputs=False)
    click.echo(f"{holds}It is read as:\n{describe(data)}")
    for note in findings(data)[1]:
        click.echo(f"Warning: {note}", err=True)
