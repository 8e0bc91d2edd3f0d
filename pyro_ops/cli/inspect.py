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
    from pyro_ops.data.files import reading_options
    from pyro_ops.data.formats import contents_of
    from pyro_ops.data.formats.meshes import MeshContents
    from pyro_ops.data.naming import listing
    from pyro_ops.data.screening import findings

    holds = ""
    if source.path is not None:
        text = (source.encoding, source.decimal, source.date_format, source.missing)
        options = reading_options(source.allow_pickle, source.header, source.max_gb, *text)
        contents = contents_of(Path(source.path), options, folder_of_arrays=True)
        holds = f"{source} holds:\n{listing(contents)}\n"
        if "points" in contents and contents.positions and not source.inputs:
            click.echo(f"{holds}{_ONE_RUN.format(', '.join(contents.positions), Path(source.path).suffix)}")
            return
        if isinstance(contents, MeshContents) and not source.inputs:
            click.echo(f"{holds}It is a mesh with no fields. To predict on it, give it as --coords")
            return
    notes: list[str] = []
    data = source.read(need_outputs=False, notes=notes)
    click.echo(f"{holds}It is read as:\n{describe(data, notes)}")
    for note in findings(data)[1]:
        click.echo(f"Warning: {note}", err=True)
