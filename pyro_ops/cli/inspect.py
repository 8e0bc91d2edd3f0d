"""`pyro-ops inspect`."""

from pathlib import Path

import click

from pyro_ops.cli.data_options import Source, data_options


@click.command()
@data_options
def inspect(source: Source) -> None:
    """Show how a data file will be read."""
    from pyro_ops.data.description import describe
    from pyro_ops.data.formats import contents_of
    from pyro_ops.data.formats.entry import Options
    from pyro_ops.data.naming import listing

    data = source.read(need_outputs=False)
    if source.path is not None:
        contents = contents_of(Path(source.path), Options(source.allow_pickle, source.header, source.max_gb))
        click.echo(f"{source} holds:\n{listing(contents)}")
    click.echo(f"It is read as:\n{describe(data)}")
