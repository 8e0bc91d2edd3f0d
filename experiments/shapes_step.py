"""Where a training step of the shape model spends its time."""

import time
import warnings
from collections import Counter
from contextlib import ExitStack, suppress
from unittest.mock import patch

import torch
from record import ROOT, record
from shapes import solved

import pyro_ops
from pyro_ops.networks.mesh_operator import MeshOperator
from pyro_ops.training.loop import Trainer
from pyro_ops.training.soap import Soap

WARMING, TIMED = 20, 100
METHOD = f"""CPU milliseconds a step, over {TIMED} steps on plate-holes with the defaults. `rest` is Pyro's
traces, the guide and gathering the batch. The step's rate counts six operations for each of the network's
multiply-adds at each node. The matrix rate is that of a 1,024² product in single precision, the best of five
in the same process."""
PARTS = {
    "encoding": (pyro_ops.ShapeOperator, "encode"),
    "forwards": (MeshOperator, "forward"),
    "backwards": (torch.Tensor, "backward"),
    "optimiser": (Soap, "step"),
    "step": (Trainer, "_take_step"),
}


class EnoughStepsError(Exception):
    pass


def timed(part: str, call):
    def wrapper(*arguments, **options):
        began = time.process_time()
        result = call(*arguments, **options)
        spent[part] += 1000 * (time.process_time() - began) / TIMED
        if part == "step" and arguments[0].step == WARMING:
            spent.clear()
        if part == "step" and arguments[0].step == WARMING + TIMED:
            raise EnoughStepsError
        return result

    return wrapper


def matrix_rate() -> float:
    matrix, began = torch.ones(1024, 1024), time.process_time()
    matrix @ matrix
    return 2 * 1024**3 / (time.process_time() - began)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    data, spent = solved(ROOT / "data" / "shapes", "plate-holes", "train", 50), Counter()
    model = pyro_ops.ShapeOperator(data)
    with ExitStack() as stack, suppress(EnoughStepsError):
        for part, (owner, name) in PARTS.items():
            stack.enter_context(patch.object(owner, name, timed(part, getattr(owner, name))))
        pyro_ops.fit(model, data, progress=False)
    step, best = spent.pop("step"), max(matrix_rate() for _ in range(5))
    nodes = model.schedule(data).batch * float((~data.padding).sum(1).double().mean())
    rate = 6 * model.network.cost * nodes / (step / 1000)
    row = {"step": step, **spent, "rest": step - spent.total(), "GFLOP/s": rate / 1e9}
    row |= {"matrix rate": best / 1e9, "share": rate / best}
    record("122-shapes-step", "A training step", METHOD, [row])
