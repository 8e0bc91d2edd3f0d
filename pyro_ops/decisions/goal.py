"""What an optimisation is for: one quantity to make least or greatest, and limits on others."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

from pyro_ops.data import Signature
from pyro_ops.data.columns import Column, decode, encode, place_of
from pyro_ops.decisions.reductions import REDUCTIONS
from pyro_ops.decisions.space import MAX_PARAMETERS
from pyro_ops.errors import InputError, few, printable

_LIMIT = re.compile(r"(?P<name>.+?)\s*(?P<relation><=?|>=?|≤|≥)\s*(?P<value>[^<>=≤≥]+)")
_REDUCED = re.compile(rf"({'|'.join(REDUCTIONS)})\((.+)\)")


class Quantity(NamedTuple):
    """One number for each run: a result, a field's reduction, or one of the inputs."""

    column: Column
    place: int  # among the channels, or among the inputs
    reduction: str | None  # None for an input
    label: str
    sign: int  # 1 if lower is better or safer, and −1 if higher is

    def to_loss(self, values: Float[np.ndarray, "*runs"]) -> Float[np.ndarray, "*runs"]:
        """From the user's units to a scale on which predictions are Gaussian, and lower is better."""
        given = torch.as_tensor(values, dtype=torch.float64)[..., None]
        return self.sign * encode(given, (self.column,))[..., 0].numpy()

    def from_loss(self, losses: Float[np.ndarray, "*runs"]) -> Float[np.ndarray, "*runs"]:
        return decode(torch.as_tensor(self.sign * losses)[..., None], (self.column,))[..., 0].numpy()


class Limit(NamedTuple):
    quantity: Quantity
    value: float

    def __str__(self) -> str:
        return f"{self.quantity.label} {'<=' if self.quantity.sign > 0 else '>='} {self.value:.12g}"


@dataclass(frozen=True)
class Goal:
    objective: Quantity
    limits: tuple[Limit, ...]

    @classmethod
    def of(
        cls,
        signature: Signature,
        minimise: str | None,
        maximise: str | None,
        limits: str | Sequence[str],
        reduce: str | None,
    ) -> "Goal":
        if (minimise is None) == (maximise is None):
            results = few(column.name for column in signature.output_columns)
            raise InputError(f"give either --minimise NAME or --maximise NAME; the results are {results}")
        if not isinstance(limits, Sequence):
            raise InputError(f'limits must be a list, as in ["stress<=200"], not {limits!r}')
        objective = _quantity(signature, str(minimise or maximise), 1 if maximise is None else -1, reduce)
        texts = [limits] if isinstance(limits, str) else limits
        return cls(objective, tuple(dict.fromkeys(_limit(signature, str(text), reduce) for text in texts)))

    @property
    def quantities(self) -> list[Quantity]:
        """The objective, and then the quantity of each limit."""
        return [self.objective, *(limit.quantity for limit in self.limits)]

    @property
    def ceilings(self) -> Float[np.ndarray, " limits"]:
        """The largest loss that each limit allows."""
        return np.array([limit.quantity.to_loss(np.array(limit.value)) for limit in self.limits])

    def __str__(self) -> str:
        aim = f"the {'least' if self.objective.sign > 0 else 'greatest'} {self.objective.label}"
        return aim + f" with {' and '.join(map(str, self.limits))}" * bool(self.limits)


def _limit(signature: Signature, text: str, reduce: str | None) -> Limit:
    found = _LIMIT.fullmatch(text.strip())
    try:
        value = float(found["value"]) if found else math.nan
    except ValueError:
        value = math.nan
    if not (found and math.isfinite(value)):
        raise InputError(
            f'a limit is a name, <= or >=, and a number, in quotes, as in "stress<=200"; not {text!r}'
        )
    quantity = _quantity(signature, found["name"], 1 if found["relation"][0] in "<≤" else -1, reduce)
    if quantity.column.log and value <= 0:
        raise InputError(
            f"the logarithm of {quantity.label} is fitted, so it is always above 0; give a limit above 0"
        )
    return Limit(quantity, value)


def _quantity(signature: Signature, name: str, sign: int, reduce: str | None) -> Quantity:
    """A name may leave out its unit. Unless a reduction is given, a field is taken at its worst point."""
    results, name = signature.output_columns, name.strip()
    inputs = signature.flat_inputs if sum(map(math.prod, signature.given_shapes)) <= MAX_PARAMETERS else ()
    choices = [(name, reduce or ("max" if sign > 0 else "min"))]
    choices += [(found[2].strip(), found[1])] if (found := _REDUCED.fullmatch(name)) else []
    is_field = math.prod(signature.point_shape) > 1
    for bare, reduction in choices:
        if (place := place_of(bare, results)) is not None:
            label = printable(results[place].name)
            return Quantity(
                results[place], place, reduction, f"{reduction}({label})" if is_field else label, sign
            )
    if (place := place_of(name, inputs)) is not None and not inputs[place].categories:
        return Quantity(inputs[place], place, None, printable(inputs[place].name), sign)
    numbers = few((column.name for column in inputs if not column.categories), 30)
    raise InputError(
        f"nothing numeric is named {name!r}; the results are {few((each.name for each in results), 30)}"
        + f", and the numeric inputs are {numbers}" * bool(numbers)
    )
