"""A pretend GPU: tensors that compute on the CPU, but obey a GPU's rules and note when it would wait."""

import traceback
from pathlib import Path

import pytest
import torch
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import pyro_ops

DEVICE = torch.device("cpu", 1)
# Their results, or their checks for errors, are read by the host.
WAITING = {
    *("item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "equal", "allclose"),
    *("nonzero", "unique", "masked_select", "bincount", "repeat_interleave"),
    *(f"linalg_{name}" for name in ("eigh", "eigvalsh", "svd", "solve", "cholesky", "inv", "lstsq")),
}
MAY_MIX = {"broadcast_tensors", "view_as", "expand_as", "_has_compatible_shallow_copy_type", "__set__"}


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on_device(tensor):
    return getattr(_storage(tensor), "pretend", False)


def _placed(tensor):
    _storage(tensor).pretend = True
    return tensor


def _caller():
    package = str(Path(pyro_ops.__file__).parent)
    frames = [frame for frame in traceback.extract_stack() if frame.filename.startswith(package)]
    return f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "outside the package"


class PretendGPU(TorchFunctionMode):
    """`faults` lists what a GPU would refuse. `waits` lists each wait for it, with `step` at the time."""

    device = DEVICE

    def __init__(self):
        super().__init__()
        self.faults, self.waits, self.step = set(), set(), None

    def _wait(self, name):
        if self.step is not None:
            self.waits.add((self.step, f"{name} at {_caller()}"))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu"):
            return self._moved(func, name, args, kwargs)
        given = _tensors(args[0] if name == "__deepcopy__" else (args, kwargs))
        there = [_on_device(tensor) for tensor in given]
        self._check(name, args, given, there)
        result = func(*args, **kwargs)
        wanted = any(there)
        if kwargs.get("device") is not None:
            wanted = torch.device(kwargs["device"]) == DEVICE
            if name in ("tensor", "as_tensor") and wanted != any(there):
                self._wait(name)
                result = result.clone()
        elif name == "new_tensor" and wanted:
            self._wait(name)
        views = {id(_storage(tensor)) for tensor in given}
        for tensor in _tensors(result) if wanted else ():
            if id(_storage(tensor)) not in views:
                _placed(tensor)
        return result

    def _attribute(self, func, tensor):
        value = func(tensor)
        if not _on_device(tensor):
            return value
        answers = {"device": DEVICE, "is_cpu": False}
        return (
            _placed(value) if isinstance(value, torch.Tensor) else answers.get(func.__self__.__name__, value)
        )

    def _moved(self, func, name, args, kwargs):
        result, was = func(*args, **kwargs), _on_device(args[0])
        goes = was and name == "to"
        for target in (*args[1:], *kwargs.values()):
            if isinstance(target, torch.Tensor):
                goes = _on_device(target)
            elif isinstance(target, str | torch.device):
                goes = torch.device(target) == DEVICE
        if goes != was:
            if not (goes and kwargs.get("non_blocking")):
                self._wait("a copy")
            result = result.clone()
        return _placed(result) if goes else result

    def _check(self, name, args, given, there):
        if not any(there) or name in MAY_MIX:
            return
        if name in ("__getitem__", "__setitem__"):
            indices = _tensors(args[1])
            refused = not there[0] and any(map(_on_device, indices))
            if not all(there) or any(index.dtype == torch.bool or not index.ndim for index in indices):
                self._wait("indexing")
        elif name == "copy_":
            refused = False
            if not all(there):
                self._wait(name)
        else:
            scalars_pass = name not in ("cat", "stack")
            strays = [t for t, placed in zip(given, there, strict=True) if not placed]
            refused = name in ("numpy", "__array__") or any(t.ndim or not scalars_pass for t in strays)
            if name in WAITING:
                self._wait(name)
        if refused:
            self.faults.add(f"{name} at {_caller()}")


@pytest.fixture
def gpu():
    return PretendGPU()
