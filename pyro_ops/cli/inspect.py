"""`pyro-ops inspect`."""

import click

from pyro_ops.cli.data_options import Source, data_options


@click.command()
@data_options
def inspect(source: Source) -> None:
    """Show how a data file will be read."""
    from pyro_ops.data.description import describe

    click.echo(f"{source}\n{describe(source.read(need_outputs=False))}")
