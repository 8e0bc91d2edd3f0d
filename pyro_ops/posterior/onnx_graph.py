"""A function of one row as an ONNX graph over any number of rows.

The function is traced with real tensors, so that all that does not depend on the row (draws, trunk, kernels'
factors) becomes constants. A `Scan` then runs it row by row, in memory that does not grow with the rows.
"""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx

from pyro_ops.errors import InputError

OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset, for runtimes that refuse newer ones
_MAX_BYTES = 2**31 - 2**24  # of a protocol buffer, less room for the nodes
aten = torch.ops.aten


def _solve_triangular(matrix: Tensor, right: Tensor, **_: Any) -> Tensor:
    """The inverse is a constant. One step of refinement wins back the digits that using it loses."""
    inverse = torch.linalg.inv(matrix)
    solution = inverse @ right
    return solution + inverse @ (right - matrix @ solution)


def _asinh(x: Tensor) -> Tensor:
    return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()


def _silu_backward(change: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return change * (gate * (1 + x * (1 - gate)))


# What ONNX has no operator for, or its runtime none in double precision.
_REWRITES: dict[Any, Callable[..., Tensor]] = {
    aten.linalg_solve_triangular.default: _solve_triangular,
    aten.asinh.default: _asinh,
    aten.silu_backward.default: _silu_backward,
}


def _folded(traced: fx.GraphModule) -> fx.GraphModule:
    """With every operation that does not depend on the input replaced by its result."""
    interpreter, graph, constants = fx.Interpreter(traced), fx.Graph(), nn.Module()
    known = interpreter.env
    copies: dict[fx.Node, fx.Node] = {}

    def copied(node: fx.Node) -> fx.Node:
        if node not in copies:
            name, value = f"folded_{len(copies)}", known[node]
            constants.register_buffer(name, value.new_empty(value.shape).copy_(value))
            copies[node] = graph.get_attr(name)
        return copies[node]

    for node in traced.graph.nodes:
        if node.op not in ("placeholder", "output") and all(own in known for own in node.all_input_nodes):
            known[node] = interpreter.run_node(node)
        else:
            copies[node] = graph.node_copy(node, copied)
    return fx.GraphModule(constants, graph)


def _require_no_branches(traced: fx.GraphModule) -> None:
    varying = set()
    for node in traced.graph.nodes:
        if node.op == "placeholder" or any(own in varying for own in node.all_input_nodes):
            varying.add(node)
            if torch.Tag.data_dependent_output in getattr(node.target, "tags", ()):
                raise InputError("its network branches in Python on its inputs' values; use torch.where")


@torch.no_grad()
def _traced(function: Callable[[Tensor], tuple[Tensor, ...]], row: Tensor) -> fx.GraphModule:
    traced = make_fx(function, _error_on_data_dependent_ops=False)(row)
    _require_no_branches(traced)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    traced = make_fx(torch.func.functionalize(traced), _REWRITES)(row)
    traced.graph.eliminate_dead_code()
    return _folded(traced)


def _one_row(
    function: Callable[[Tensor], tuple[Tensor, ...]], row: Tensor, names: list[str]
) -> onnx.ModelProto:
    module = _traced(function, row).eval()
    if (size := sum(buffer.nbytes for buffer in module.buffers())) > _MAX_BYTES:
        raise InputError(
            f"it would take {size / 2**30:.1f} GB, and an ONNX file holds 2; use fewer --draws or points"
        )
    # The exporter logs and warns about its own insides, such as that torchvision is absent.
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (row,),
                input_names=names[:1],
                output_names=names[1:],
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(
            f"torch's exporter cannot translate its network ({str(cause).splitlines()[0]})"
        ) from error
    finally:
        logger.setLevel(level)
    assert program is not None
    return program.model_proto


def _with_rows(name: str, value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    tensor = value.type.tensor_type
    return helper.make_tensor_value_info(
        name, tensor.elem_type, ["rows", *(d.dim_value for d in tensor.shape.dim)]
    )


def over_rows(
    function: Callable[[Tensor], tuple[Tensor, ...]], row: Tensor, names: list[str], metadata: dict[str, str]
) -> bytes:
    """The file's contents. `names` are those of the input and then of the outputs."""
    one = _one_row(function, row, [f"row_of_{name}" for name in names])
    body = one.graph
    for part in (body, *body.node, *body.value_info, *body.initializer, *body.input, *body.output):
        del part.metadata_props[:]  # stack traces, with this computer's paths
    scan = helper.make_node("Scan", names[:1], names[1:], body=body, num_scan_inputs=1)
    given, *results = map(_with_rows, names, (*body.input, *body.output))
    graph = helper.make_graph([scan], "surrogate", [given], results)
    model = helper.make_model(
        graph,
        opset_imports=one.opset_import,
        functions=one.functions,
        ir_version=_IR_VERSION,
        producer_name="pyro_ops",
    )
    helper.set_model_props(model, metadata)
    return model.SerializeToString()
