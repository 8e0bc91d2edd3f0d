"""A user's own `torch.nn.Module` as a pure function of flat weights."""

import copy
import threading
from contextlib import nullcontext
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.func import functional_call, vmap

from pyro_ops.errors import InputError
from pyro_ops.networks.part import Part, Weights
from pyro_ops.networks.unfused import Unfused

_THREAD = threading.local()


def _as_real(value: Tensor) -> Tensor:
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


def _in_place_of(own: Tensor, numbers: Float[Tensor, " numbers"]) -> Tensor:
    """Give flat single-precision numbers the shape and type of the parameter `own`."""
    real = _as_real(own)
    value = numbers.view(real.shape)
    if real.dtype == torch.float64:
        value = value + (real - real.float())  # the digits that single precision dropped
    return torch.complex(*value.unbind(-1)) if own.is_complex() else value


def _leave_unpacked() -> None:
    """In place of a recurrent layer's packing of its weights for cuDNN, which would write to them."""


def _private_copy(module: nn.Module) -> nn.Module:
    for name, layer in module.named_modules():
        where = f"{type(layer).__name__} ({name or 'the module itself'})"
        if isinstance(layer, torch.jit.ScriptModule):
            raise InputError(
                f"{where} is TorchScript, whose weights cannot be swapped; give the Python module"
            )
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_mean is None:
            raise InputError(
                f"{where} is a batch norm without running statistics, which makes one function's result"
                " depend on the others in its batch; use track_running_stats=True, or GroupNorm"
            )
        if any(map(nn.parameter.is_lazy, layer.parameters(recurse=False))):
            raise InputError(f"{where} is lazy, and has no weights yet; call the module once first")
    try:
        result = copy.deepcopy(module).eval()
    except (RuntimeError, TypeError) as error:
        raise InputError(f"the module must work with copy.deepcopy, but does not ({error})") from error
    for layer in result.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters = _leave_unpacked  # type: ignore[method-assign]
    return result


class ModulePart(Part):
    """Every trainable parameter becomes Bayesian, and starts from the value that it has now.

    The module is copied, so the user's own is never changed. The copy runs in evaluation mode: dropout is
    off, and a batch norm uses the statistics that it has. Frozen parameters and buffers are kept as they
    are, and saved with the model. A complex weight is two real ones.

    Args:
        as_trained: keep double precision if the module has it, and if it is frozen whole, unfreeze it.
    """

    def __init__(self, module: nn.Module, as_trained: bool = False) -> None:
        super().__init__()
        self.module = _private_copy(module)
        if not (as_trained and any(own.dtype == torch.float64 for own in module.parameters())):
            self.module.float()
        parameters = {name: own for name, own in self.module.named_parameters() if own.numel()}
        self.names = [name for name, own in parameters.items() if own.requires_grad]
        if as_trained and not self.names:
            self.names = [name for name, own in parameters.items() if _as_real(own).is_floating_point()]
        self.module.requires_grad_(False)
        self.sizes = [_as_real(parameters[name]).numel() for name in self.names]
        rows = (len(parameters[name]) if parameters[name].ndim else 1 for name in self.names)
        self.matrices = [(count, size // count) for count, size in zip(rows, self.sizes, strict=True)]

    def initial_weights(self) -> Float[Tensor, " weights"]:
        values = [_as_real(self.module.get_parameter(name)).cpu().float().flatten() for name in self.names]
        return torch.cat([torch.zeros(0, dtype=torch.float32), *values])

    def forward(self, weights: Weights, *inputs: Tensor) -> Float[Tensor, "draws ..."]:
        stand_in = self._stand_in()
        fixed = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        # The fused kernels are quicker where they work. cuDNN's cannot go backwards in evaluation mode.
        tangents = (forward_ad.unpack_dual(own).tangent for own in (weights, *inputs))
        fused = len(weights) == 1 and weights.is_cpu and all(own is None for own in tangents)

        def run(flat: Tensor) -> Tensor:
            pieces = zip(self.names, flat.split(self.sizes) if self.names else (), strict=True)
            named = {name: _in_place_of(fixed[name], piece) for name, piece in pieces}
            copies = tuple(own.clone() for own in inputs)  # a module may write to its inputs
            with nullcontext() if fused else Unfused():
                return functional_call(stand_in, fixed | named, copies)

        if len(weights) == 1:
            return run(weights[0])[None]
        try:
            return vmap(run)(weights)
        except RuntimeError:
            # `vmap` forbids filling a new tensor in place, as spectral layers do. Another fault recurs here.
            return torch.stack([run(own) for own in weights])

    def _stand_in(self) -> nn.Module:
        """`functional_call` swaps a module's tensors while it runs, so each thread needs its own copy."""
        copies = vars(_THREAD).setdefault("copies", WeakKeyDictionary())
        if self not in copies:
            shared = {id(tensor): tensor for tensor in (*self.module.parameters(), *self.module.buffers())}
            copies[self] = copy.deepcopy(self.module, shared)
        return copies[self]

    def features(self, role: str, *example: Tensor) -> int:
        """How many numbers the module gives for each row of `example`."""
        shapes = ", ".join(str(tuple(array.shape)) for array in example)
        try:
            with torch.no_grad():
                output = self.module(*example)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"the {role} module fails on input of shape {shapes}: {error}") from error
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(example[0]):
            raise InputError(
                f"the {role} module must map input of shape {shapes} to one (rows, features) tensor"
            )
        return output.shape[1]
