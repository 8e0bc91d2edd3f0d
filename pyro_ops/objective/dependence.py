"""Which latent sites are independent of all the others, found by following values through torch."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

_LEAVES_TORCH = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}
_USES_SHAPE_ONLY = {"new_zeros", "new_ones", "new_full", "new_tensor", "zeros_like", "ones_like", "full_like"}


def has_density(site: dict[str, Any]) -> bool:
    """A sample site, other than those that record a plate's indices or a deterministic value."""
    return (
        site["type"] == "sample" and not site_is_subsample(site) and not site["infer"].get("_deterministic")
    )


class _Origins(TorchFunctionMode):
    """Marks each tensor with the sites that it was computed from.

    Comparing values would miss a dependence whose weight is still zero, and autograd would miss a
    discrete one. A value that leaves torch, as in `if z > 0`, is taken to affect all that follows.
    """

    def __init__(self) -> None:
        super().__init__()
        self.marks = WeakIdKeyDictionary()
        self.escaped: frozenset[str] = frozenset()

    def of(self, tree: Any) -> frozenset[str]:
        tensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
        return frozenset().union(*(self.marks.get(tensor, ()) for tensor in tensors))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        origins = self.of((args, kwargs))
        if not origins or name in _USES_SHAPE_ONLY:
            return result
        if name in _LEAVES_TORCH:
            self.escaped |= origins
        if name == "broadcast_tensors":
            for source, target in zip(tree_leaves(args), result, strict=True):
                self.marks[target] = self.of(source)
            return result
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        changed = [args[0], args[0]._base] if in_place and isinstance(args[0], Tensor) else []
        for tensor in [*tree_leaves(result), *changed]:
            if isinstance(tensor, Tensor):
                self.marks[tensor] = self.marks.get(tensor, frozenset()) | origins
        return result


class _Parents(Messenger):
    """Records, for each latent site, the sites that its distribution was built from."""

    def __init__(self, origins: _Origins, include_observed: bool) -> None:
        super().__init__()
        self.origins, self.include_observed = origins, include_observed
        self.parents: dict[str, frozenset[str]] = {}

    def _pyro_post_sample(self, site: dict[str, Any]) -> None:
        if not has_density(site) or (site["is_observed"] and not self.include_observed):
            return
        name, origins = site["name"], self.origins
        parents = origins.of((_tensors_in(site["fn"]), site["mask"], site["scale"])) | origins.escaped
        self.parents[name] = parents - {name}
        site["value"] = site["value"].clone()
        origins.marks[site["value"]] = frozenset({name})


def _tensors_in(thing: Any) -> list[Tensor]:
    if isinstance(thing, torch.distributions.Distribution | torch.distributions.Transform):
        thing = [value for name, value in vars(thing).items() if name != "_inv"]
    if isinstance(thing, list | tuple | dict):
        return [tensor for leaf in tree_leaves(thing) for tensor in _tensors_in(leaf)]
    return [thing] if isinstance(thing, Tensor) else []


def parents_in(program: Callable[[], Any], include_observed: bool) -> tuple[dict[str, frozenset[str]], Any]:
    """Run a Pyro program once. Returns each latent site's parents, and the trace."""
    origins = _Origins()
    recorder = _Parents(origins, include_observed)
    # Validation branches on values, which would count as their leaving torch.
    with pyro.validation_enabled(False), pyro.poutine.trace() as tracer, origins, recorder:
        program()
    return recorder.parents, tracer.trace
