"""`pyro-ops data`."""

from pathlib import Path

import click


@click.command("data")
@click.argument("problem")
@click.option("--out", required=True, metavar="DIR", type=Path, help="The folder to write to.")
@click.option("--train", type=int, metavar="N", help="Training functions.  [default: the paper's]")
@click.option("--test", type=int, metavar="N", help="Test functions.  [default: the paper's 10000]")
@click.option(
    "--points", type=int, metavar="N", help="Points of each training function.  [default: the paper's]"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def generate(
    problem: str, out: Path, train: int | None, test: int | None, points: int | None, seed: int
) -> None:
    """Solve a test problem, and write its training, test and out-of-distribution sets.

    PROBLEM is antiderivative, pendulum, diffusion-reaction, advection-diffusion or swinging-pendulum.
    """
    from pyro_ops.data import write
    from pyro_ops.errors import require_choice, require_count
    from pyro_ops.problems import PROBLEMS
    from pyro_ops.problems.problem import SPLITS

    require_choice(PROBLEMS, PROBLEM=problem)
    require_count(10**6, train=train, test=test)
    chosen = PROBLEMS[problem]
    sizes = {"train": train, "test": test}
    for split in SPLITS:
        data = chosen.sample(split, sizes.get(split), points if split == "train" else None, seed)
        write(out / f"{split}.npz", data)
        click.echo(f"{out / split}.npz: {len(data)} functions at {data.points} points", err=True)
