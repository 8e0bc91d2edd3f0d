"""A user's own `torch.nn.Module` as a pure function of flat weights."""

import copy
import threading
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import functional_call, vmap

from pyro_ops.errors import InputError
from pyro_ops.networks.part import Part, Weights

_DROPOUTS = (nn.modules.dropout._DropoutNd, nn.RReLU)
_THREAD = threading.local()


class ModulePart(Part):
    """Every trainable parameter becomes Bayesian, and starts from the value that it has now.

    The module is copied, so the user's own is never changed. Frozen parameters and buffers are
    kept as they are, and saved with the model.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        for name, layer in module.named_modules():
            where = f"{type(layer).__name__} ({name or 'the module itself'})"
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(
                layer, "track_running_stats", False
            ):
                raise InputError(
                    f"{where} is a batch norm, which makes one function's result depend on the others"
                    " in its batch; use LayerNorm or GroupNorm"
                )
            if isinstance(layer, _DROPOUTS) and layer.training and getattr(layer, "p", 1) > 0:
                raise InputError(
                    f"{where} is active dropout, which adds noise that the posterior does not describe;"
                    " remove it or call .eval() on the module"
                )
        self.module = copy.deepcopy(module).float().eval()
        trainable = {name: value for name, value in self.module.named_parameters() if value.requires_grad}
        self.shapes = {name: value.shape for name, value in trainable.items()}
        self.matrices = [
            (len(value), value[0].numel()) if value.ndim else (1, 1) for value in trainable.values()
        ]
        self.module.requires_grad_(False)

    def initial_weights(self) -> Float[Tensor, " weights"]:
        values = [self.module.get_parameter(name).detach().cpu().flatten() for name in self.shapes]
        return torch.cat([torch.zeros(0, dtype=torch.float32), *values])

    def forward(self, weights: Weights, *inputs: Tensor) -> Float[Tensor, "draws ..."]:
        stand_in = self._stand_in()
        fixed = dict(self.module.named_parameters()) | dict(self.module.named_buffers())

        def run(flat: Tensor) -> Tensor:
            pieces = flat.split([shape.numel() for shape in self.shapes.values()]) if self.shapes else ()
            named = {
                name: piece.view(shape)
                for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
            }
            return functional_call(stand_in, fixed | named, inputs)

        return run(weights[0])[None] if len(weights) == 1 else vmap(run)(weights)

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
