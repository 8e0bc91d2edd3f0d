"""Telling cheaply whether a model or a guide has changed."""

import operator

from torch import Tensor, nn

from pyro_ops.predictors.memo import same


class Snapshot:
    """Modules and buffers are known by their identity, and by torch's count of writes in place.

    Parameters are compared with copies, because some optimisers write through `.data`, which is not counted.
    """

    def __init__(self, *modules: nn.Module) -> None:
        self._objects, self._versions, uncounted = _contents(modules)
        self._copies = [tensor.detach().clone() for tensor in uncounted]

    def matches(self, *modules: nn.Module) -> bool:
        objects, versions, uncounted = _contents(modules)
        return (
            len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
            and versions == self._versions
            and all(map(same, uncounted, self._copies))
        )


def _contents(roots: tuple[nn.Module, ...]) -> tuple[list[object], list[int], list[Tensor]]:
    # Torch's own iterators build every name, which takes longer than a small prediction.
    modules = list(roots)
    for module in modules:
        if module._modules:
            modules += [child for child in module._modules.values() if child is not None]
    parameters = [own for module in modules for own in module._parameters.values() if own is not None]
    buffers = [own for module in modules for own in module._buffers.values() if own is not None]
    versions = [buffer._version for buffer in buffers if not buffer.is_inference()]
    uncounted = [*parameters, *(buffer for buffer in buffers if buffer.is_inference())]
    return [*modules, *parameters, *buffers], versions, uncounted
