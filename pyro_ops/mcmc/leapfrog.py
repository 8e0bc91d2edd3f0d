"""One leapfrog step on a density, compiled: on a small network, Python costs five times the arithmetic."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from pyro_ops.mcmc.density import Density, Position

Root = Float[Tensor, "latents latents"]  # position = root @ whitened


class Phase(NamedTuple):
    """In whitened coordinates."""

    position: Position
    momentum: Position
    gradient: Position
    potential: Float[Tensor, ""]


# (position, momentum, gradient, step size, root) to the fields of a `Phase`.
Leapfrog = Callable[[Position, Position, Position, Float[Tensor, ""], Root], tuple[Tensor, ...]]


def plain_leapfrog(density: Density) -> Leapfrog:
    def leapfrog(
        position: Tensor, momentum: Tensor, gradient: Tensor, size: Tensor, root: Root
    ) -> tuple[Tensor, ...]:
        momentum = torch.addcmul(momentum, size, gradient, value=-0.5)
        position = torch.addcmul(position, size, momentum)
        with torch.inference_mode(False), torch.enable_grad():
            original = root.mv(position).requires_grad_()
            potential = density.potential(original)
            gradient = root.T.mv(torch.autograd.grad(potential, original)[0])
        return position, torch.addcmul(momentum, size, gradient, value=-0.5), gradient, potential.detach()

    return leapfrog


@lru_cache(maxsize=1)
def compiled_leapfrog(density: Density) -> Leapfrog:
    """The step and its backward pass as one graph, in which all that depends only on the data is constant.

    A network that cannot be traced, or whose trace does not hold elsewhere, runs as it is.
    """
    plain, size = plain_leapfrog(density), len(density.loc)
    generator = torch.Generator().manual_seed(0)

    def arguments() -> tuple[Tensor, ...]:
        vectors = 0.3 * torch.randn(3, size, generator=generator, dtype=torch.float32)
        return *(vector.clone() for vector in vectors), torch.tensor(0.1).float(), torch.eye(size).float()

    plain(*arguments())  # a model's own error is raised here, and whatever it caches is cached
    for prepare in (_in_torchscript, _in_python):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            graph = make_fx(plain, _error_on_data_dependent_ops=False)(*arguments())
            if _branches_on_arguments(graph):
                break
            compiled = prepare(_with_fewer_views(graph), arguments())
            trials = [(given, compiled(*given)) for given in (arguments() for _ in range(3))]
            pairs = (pair for given, found in trials for pair in zip(found, plain(*given), strict=True))
            if all((found - expected).norm() <= 1e-4 * expected.norm() for found, expected in pairs):
                return compiled
    return plain


def _in_torchscript(module: GraphModule, example: tuple[Tensor, ...]) -> Leapfrog:
    """Twice as quick as `_in_python`, but deprecated. `torch.compile` would need a C++ compiler."""
    return torch.jit.freeze(torch.jit.trace(module.eval(), example, check_trace=False)).forward


def _in_python(module: GraphModule, _: tuple[Tensor, ...]) -> Leapfrog:
    """Through the tensors' own methods, which take half as long to call as the graph's operators."""
    for node in module.graph.nodes:
        name = node.target.overloadpacket.__name__ if hasattr(node.target, "overloadpacket") else ""
        # `Tensor.where` alone takes its arguments in another order.
        if hasattr(Tensor, name) and name != "where" and isinstance(node.args[0], Node):
            node.op, node.target = "call_method", name
    module.recompile()
    return module.forward


def _branches_on_arguments(module: GraphModule) -> bool:
    """A trace fixes each value that Python reads, which is right only for one that follows from the data."""
    varying: set[Node] = set()
    for node in module.graph.nodes:
        if node.op == "placeholder" or varying.intersection(node.all_input_nodes):
            varying.add(node)
    return any(torch.Tag.data_dependent_output in getattr(node.target, "tags", ()) for node in varying)


def _with_fewer_views(module: GraphModule) -> GraphModule:
    """A third of the operations only reshape, and each costs as much as a small product. Merge them."""
    aten = torch.ops.aten
    views = (aten.view.default, aten._unsafe_view.default, aten.squeeze.dim, aten.unsqueeze.default)
    for node in module.graph.nodes:
        if node.target in views:
            source, shape = node.args[0], node.meta["val"].shape
            source = source.args[0] if source.target == aten.reshape.default else source
            node.target, node.args = aten.reshape.default, (source, list(shape))
            if "val" in source.meta and source.meta["val"].shape == shape:
                node.replace_all_uses_with(source)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module
