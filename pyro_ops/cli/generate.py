"""`pyro-ops data`."""

from pathlib import Path

import click


@click.command("data")
@click.argument("problem")
@click.option("--out", required=True, metavar="DIR", type=Path, help="The folder to write to.")
@click.option("--train", type=int, metavar="N", help="Training functions.  [default: the problem's]")
@click.option("--test", type=int, metavar="N", help="Test functions.  [default: the problem's]")
@click.option(
    "--points",
    type=int,
    metavar="N",
    help="Points of each training function, or along each axis of a grid.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def generate(
    problem: str, out: Path, train: int | None, test: int | None, points: int | None, seed: int
) -> None:
    """Solve a test problem, and write its training, test and out-of-distribution sets.

    PROBLEM is antiderivative, pendulum, diffusion-reaction, advection-diffusion or swinging-pendulum; or,
    on a grid, burgers, darcy, navier-stokes or kuramoto-sivashinsky (whole runs, for fit --trajectories).
    plate-void, plate-holes and block-holes change their shape, and have a .vtu file for each run.
    """
    import numpy as np

    from pyro_ops.atomic import replacing
    from pyro_ops.data import write
    from pyro_ops.errors import require_choice, require_count
    from pyro_ops.problems import GRID_PROBLEMS, PROBLEMS, SHAPE_PROBLEMS
    from pyro_ops.problems.problem import SPLITS

    require_choice([*PROBLEMS, *GRID_PROBLEMS, *SHAPE_PROBLEMS], PROBLEM=problem)
    require_count(10**6, train=train, test=test)
    sizes = {"train": train, "test": test}
    if problem in SHAPE_PROBLEMS:
        shapes = SHAPE_PROBLEMS[problem]
        for split in shapes.splits:
            count = shapes.write(out / split, split, sizes.get(split, test), points, seed)
            click.echo(f"{out / split}/*.vtu: {count} meshes, with the field {shapes.field}", err=True)
        return
    if problem in GRID_PROBLEMS:
        for split in GRID_PROBLEMS[problem].splits:
            arrays = GRID_PROBLEMS[problem].sample(split, sizes.get(split), points, seed)
            with replacing(out / f"{split}.npz") as draft, draft.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
            click.echo(f"{out / split}.npz: outputs of shape {arrays['outputs'].shape}", err=True)
        return
    for split in SPLITS:
        data = PROBLEMS[problem].sample(split, sizes.get(split), points if split == "train" else None, seed)
        write(out / f"{split}.npz", data)
        click.echo(f"{out / split}.npz: {len(data)} functions at {data.points} points", err=True)
