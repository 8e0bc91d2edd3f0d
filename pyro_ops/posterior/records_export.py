"""A state-space model for other programs: one step as ONNX, and draws as ArviZ's groups."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from pyro_ops.atomic import replacing
from pyro_ops.data import Records
from pyro_ops.errors import InputError
from pyro_ops.models import StateSpace
from pyro_ops.statespace.free_run import FreeRun
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.windows import Windows

_MAX_PREDICTIVE = 2**26  # numbers


def export_step(model: StateSpace, weights: Float[torch.Tensor, " weights"], path: str | Path) -> None:
    """From `state` and `inputs` to `next_state` and `mean`, in double precision and the user's units."""
    try:
        from onnx import TensorProto, checker, helper, numpy_helper
    except ImportError as error:
        raise InputError('export needs the extra "onnx"; install it with pip install ".[onnx]"') from error
    network, units = model.network(weights), (model.input_units, model.scaling.outputs)
    (shift, scale), (output_shift, output_scale) = (
        (u.shift.cpu().numpy(), u.scale.cpu().numpy()) for u in units
    )
    order, one = network.order, network.read - 1  # the place of the constant among the features
    linear = np.delete(network.step, one, 1).T
    constants = {
        "shift": shift,
        "scale": scale,
        "inner": network.inner[:, :one].T,
        "inner_bias": network.inner[:, one],
        "advance": linear[:, :order],
        "advance_bias": network.step[:order, one],
        "read_out": linear[:, order:] * output_scale,
        "read_out_bias": network.step[order:, one] * output_scale + output_shift,
    }
    node = helper.make_node
    nodes = [
        node("Sub", ["inputs", "shift"], ["centred"]),
        node("Div", ["centred", "scale"], ["standard"]),
        node("Concat", ["state", "standard"], ["read"], axis=1),
        node("Gemm", ["read", "inner", "inner_bias"], ["summed"]),
        node("Tanh", ["summed"], ["hidden"]),
        node("Concat", ["read", "hidden"], ["features"], axis=1),
        node("Gemm", ["features", "advance", "advance_bias"], ["next_state"]),
        node("Gemm", ["features", "read_out", "read_out_bias"], ["mean"]),
    ]
    if not network.width:
        nodes[3:6] = [node("Identity", ["read"], ["features"])]
        del constants["inner"], constants["inner_bias"]
    sizes = {"state": order, "inputs": network.inputs, "next_state": order, "mean": network.outputs}
    ends = [
        helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["records", n]) for name, n in sizes.items()
    ]
    held = [numpy_helper.from_array(np.ascontiguousarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "state_space_step", ends[:2], ends[2:], held)
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    usual = Windows.whole(np.zeros((1, 1, network.inputs)), np.zeros((1, 1, network.outputs)))
    described = {
        "inputs": [column.label for column in (*model.signal_columns, *model.parameter_columns)],
        "outputs": [column.label for column in model.signature.output_columns],
        "time_step": None if model.time_step.isnan() else float(model.time_step),
        "rest_state": model.start(network, usual, 0).state[0].tolist(),
    }
    helper.set_model_props(file, {name: json.dumps(value) for name, value in described.items()})
    checker.check_model(file)
    with replacing(path) as draft:
        draft.write_bytes(file.SerializeToString())


def arviz_groups(
    model: StateSpace,
    data: Records,
    run: FreeRun,
    noise: Noise,
    chains: int,
    length: int,
    statistics: dict[str, torch.Tensor],
) -> dict[str, Any]:
    """`length` draws of the weights from each chain, with their uncalibrated runs and coloured noise."""
    draws = chains * length
    if draws * run.records.outputs.size > _MAX_PREDICTIVE:
        raise InputError(
            f"{draws} draws of these records are too many numbers; give fewer, or shorter records"
        )
    random, units = np.random.default_rng(0), model.scaling.outputs
    directions, mean = run.directions(draws, random), run.moments(spread=False).mean
    drawn = noise.drawn((*mean.shape, draws), random) + mean[..., None]
    with np.errstate(all="ignore"):
        for times, some, deviations in run.deviations(directions):
            drawn[times, some] += deviations
    drawn = units.shift.cpu().numpy() + units.scale.cpu().numpy() * drawn.transpose(3, 1, 0, 2)
    drawn[:, data.padding.cpu().numpy()] = np.nan
    weights, axes = run.network.weights + directions[: len(run.root)].T, ("record", "sample", "channel")
    variables: dict[str, dict[str, Any]] = {
        "posterior": {"weights": (("chain", "draw", "weight"), weights.reshape(chains, length, -1))},
        "posterior_predictive": {
            "obs": (("chain", "draw", *axes), drawn.reshape(chains, length, *drawn.shape[1:]))
        },
        "observed_data": {} if data.values is None else {"obs": (axes, data.values.cpu().numpy())},
        "sample_stats": {
            name: (("chain", "draw"), own.numpy()[:, np.arange(length) * own.shape[1] // length])
            for name, own in statistics.items()
        },
    }
    coords = {
        "chain": np.arange(chains),
        "draw": np.arange(length),
        "channel": np.array(model.signature.channel_names),
    }
    return {
        group: {
            "data_vars": own,
            "coords": {axis: coords[axis] for dims, _ in own.values() for axis in dims if axis in coords},
            "attrs": {"inference_library": "pyro_ops"},
        }
        for group, own in variables.items()
        if own
    }
