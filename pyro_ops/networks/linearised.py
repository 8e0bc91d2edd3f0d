"""A network's first-order expansion in its weights."""

from collections.abc import Callable

from jaxtyping import Float
from torch import Tensor
from torch.func import jvp, vmap

from pyro_ops.networks.part import Weights


def linearised(
    network: Callable[[Weights], Float[Tensor, "draws ..."]], anchor: Float[Tensor, " weights"]
) -> Callable[[Weights], Float[Tensor, "draws ..."]]:
    """f(anchor) + J · (w − anchor). The value at the anchor is computed once for all draws."""

    def expansion(weights: Float[Tensor, " weights"]) -> Tensor:
        value, change = jvp(network, (anchor[None],), ((weights - anchor)[None],))[:2]
        return (value + change)[0]

    return vmap(expansion)
