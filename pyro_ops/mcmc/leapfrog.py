"""One leapfrog step on a density, compiled: on a small network, Python costs five times the arithmetic."""

import warnings
from functools import lru_cache

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from pyro_ops.mcmc.density import Density
from pyro_ops.nuts_kernel import Leapfrog, Root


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

    A network that cannot be traced, or whose trace does not hold elsewhere, runs as it is, with a warning.
    """
    plain, size = plain_leapfrog(density), len(density.loc)
    if not density.compilable:
        return plain
    generator = torch.Generator().manual_seed(0)

    def arguments() -> tuple[Tensor, ...]:
        vectors = 0.3 * torch.randn(3, size, generator=generator, dtype=torch.float32)
        return *(vector.clone() for vector in vectors), torch.tensor(0.1).float(), torch.eye(size).float()

    plain(*arguments())  # a model's own error is raised here, and whatever it caches is cached
    try:
        # TorchScript warns that it is deprecated. `torch.compile` would need a C++ compiler.
        with warnings.catch_warnings(action="ignore"):
            graph = make_fx(plain, _error_on_data_dependent_ops=False)(*arguments())
            if _branches_on_arguments(graph):
                raise RuntimeError("the network branches in Python on its weights")
            traced = torch.jit.trace(_with_fewer_views(graph).eval(), arguments(), check_trace=False)
            compiled = torch.jit.freeze(traced).forward
            for given in (arguments() for _ in range(3)):
                pairs = zip(compiled(*given), plain(*given), strict=True)
                if not all((found - expected).norm() <= 1e-4 * expected.norm() for found, expected in pairs):
                    raise RuntimeError("its trace gives other numbers than the network does")
    except Exception as error:  # tracing runs the user's code, which may raise anything
        cause = (str(error) or repr(error)).splitlines()[0]
        warnings.warn(
            f"NUTS runs several times slower, as its step cannot be compiled: {cause}", stacklevel=1
        )
        return plain
    return compiled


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
