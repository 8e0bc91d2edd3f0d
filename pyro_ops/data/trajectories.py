"""Whole runs in time, as the steps from each frame to the next."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from pyro_ops.data.arrays import as_tensor, by_name, padded
from pyro_ops.data.columns import Column
from pyro_ops.data.dataset import Data
from pyro_ops.data.labelled import Labelled, join, labelled
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError

STATE = "state"


@plain_torch()
def transitions(outputs: Any, inputs: Any = None, coords: Any = None, **layout: Any) -> Data:
    """Data in which each function is one time step: from a frame and its run's inputs, to the next frame.

    A model fitted to it has `Posterior.rollout`, and is validated on whole runs.

    Args:
        outputs: `(runs, times, points…)`, evenly spaced in time. NaN frames fill out a shorter run.
        inputs: the runs' parameters or fixed fields, `(runs, …)`, if they have any.
        coords: the points, which all the frames share. Without it each frame is a grid.
        layout: the keywords of `Data`. They describe one frame of each run.
    """
    if outputs is None:
        raise InputError("there are no trajectories; name an array (runs, times, points…) with --outputs")
    if layout.get("missing_sensors"):
        raise InputError("a roll-out needs whole frames and inputs; leave out --missing-sensors")
    given = {name: labelled(name, array) for name, array in by_name("outputs", outputs).items()}
    runs_last = layout.pop("runs_last", False)
    for name, array in given.items():
        array.values = padded(name, array.values)[0]
        if array.values.ndim < 3:
            raise InputError(
                f"{name} has shape {tuple(array.values.shape)}, but trajectories are (runs, times, points…);"
                " give a single run, or a single point, an axis of length 1"
            )
        array.values = array.values.movedim(-1, 0) if runs_last else array.values
    if len({array.values.shape[:2] for array in given.values()}) > 1:
        raise InputError(f"{' and '.join(given)} differ in their numbers of runs or of times")
    runs = len(next(iter(given.values())).values)
    fixed = {} if inputs is None else by_name("inputs", inputs, runs)
    fixed = {name: labelled(name, array) for name, array in fixed.items()}
    if STATE in fixed:
        raise InputError(f"an input is called {STATE}, which is the current frame's name; rename it")
    join(fixed, {}, given)
    runs, times = next(iter(given.values())).values.shape[:2]
    run_of = torch.arange(runs).repeat_interleave(times)

    def each_frame(name: str, array: Labelled) -> Labelled:
        values = as_tensor(name, array.values)
        values = values.movedim(-1, 0) if runs_last else values
        if len(values) != runs:
            raise InputError(
                f"{name} has {len(values)} rows, but there are {runs} runs; give one row of inputs for each"
            )
        aside = {c: own[run_of.numpy()] for c, own in array.set_aside.items() if len(own) == runs}
        return replace(array, values=values[run_of], axes=(), ids=(), per_run=True, set_aside=aside)

    def frame_axes(array: Labelled) -> tuple[str, ...]:
        return ("", *(array.axes[1:-1] if runs_last else array.axes[2:])) if array.axes else ()

    frames = Data(
        {name: each_frame(name, array) for name, array in fixed.items()} or torch.arange(runs * times),
        coords,
        {
            name: replace(
                array, values=array.values.flatten(0, 1), axes=frame_axes(array), ids=(), per_run=True
            )
            for name, array in given.items()
        },
        **layout,
    )
    ids = next((np.array(a.ids) for a in given.values() if a.ids), np.arange(runs).astype(str))
    # Every frame has the same points, so no run keeps a mesh of its own.
    frames = frames.replace(runs=run_of.to(frames.fields[0].device), ids=ids[run_of.numpy()], meshes=None)
    return _paired(frames if fixed else frames.replace(input_names=()), times)


def _paired(frames: Data, times: int) -> Data:
    assert frames.values is not None and frames.coords is not None and frames.ids is not None
    if frames.coords.ndim == 3:
        raise InputError("trajectories need the same points in every frame; give coords as (points, dim)")
    missing = frames.values.isnan().flatten(1).unflatten(0, (-1, times))
    whole = ~missing.any(-1)
    # Once a frame is missing, the run must have ended.
    if (bad := (whole.cumprod(1) == 0) & ~missing.all(-1)).any() or not whole[:, 0].all():
        run, time = (bad if bad.any() else ~whole).nonzero()[0].tolist()
        raise InputError(
            f"run {frames.ids[run * times]} has NaN at or before time {time}, and each frame is the"
            " next step's input; fill it in, or end the run there with frames that are wholly NaN"
        )
    followed = torch.cat([whole[:, 1:], whole.new_full((len(whole), 1), times == 1)], 1)
    rows = followed.flatten().nonzero().flatten()
    steps, count = frames[rows], len(frames.input_names)
    state = Column(STATE, log=all(column.log for column in frames.output_columns))
    return steps.replace(
        fields=(steps.outputs, *steps.fields[:count]),
        input_names=(STATE, *frames.input_names),
        input_columns=((state,), *frames.input_columns[:count]),
        values=None if times == 1 else frames.values[rows + 1],
    )


def steps_of_runs(data: Data) -> list[Int[Tensor, " steps"]]:
    """The rows of each run, in order."""
    assert data.runs is not None
    return list(torch.arange(len(data)).split(data.runs.unique_consecutive(return_counts=True)[1].tolist()))
