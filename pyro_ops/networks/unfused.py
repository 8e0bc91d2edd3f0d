"""Attention and recurrent layers in elementary operations.

Torch's fused kernels for them have no forward-mode derivative. Its own switches for turning those kernels off
are global, and would change what a user's other threads compute. A function mode affects only this thread.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

State = Sequence[Float[Tensor, "rows _"]]  # the hidden state first
# From the input's part of the gates, the hidden state's part, and the state, to the next state.
Cell = Callable[[Tensor, Tensor, State], State]


def _attention(
    query: Float[Tensor, "... heads queries width"],
    key: Float[Tensor, "... key_heads keys width"],
    value: Float[Tensor, "... key_heads keys features"],
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Float[Tensor, "... heads queries features"]:
    if enable_gqa:
        key, value = (own.repeat_interleave(query.shape[-3] // own.shape[-3], -3) for own in (key, value))
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.mT
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    if attn_mask is None:
        return functional.dropout(scores.softmax(-1), dropout_p) @ value
    bias = torch.where(attn_mask, 0.0, -torch.inf) if attn_mask.dtype == torch.bool else attn_mask
    unattended = bias.isneginf().all(-1, keepdim=True)  # torch gives such a query zero, not NaN
    shares = (scores + bias.masked_fill(unattended, 0)).softmax(-1).masked_fill(unattended, 0)
    return functional.dropout(shares, dropout_p) @ value


def _multi_head_attention(*given: Any, need_weights: bool = True, **named: Any) -> tuple[Tensor, Any]:
    """Asked for the attention's weights, torch computes it without a fused kernel."""
    named["need_weights"] = True
    output, shares = functional.multi_head_attention_forward(*given, **named)
    return output, shares if need_weights else None


def _lstm_cell(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    write, keep, candidate, read = (from_input + from_hidden).chunk(4, -1)
    memory = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * memory.tanh(), memory


def _gru_cell(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    (reset, keep, candidate), hidden = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    candidate = (candidate + (reset + hidden[0]).sigmoid() * hidden[2]).tanh()
    return (candidate + (keep + hidden[1]).sigmoid() * (state[0] - candidate),)


def _elman_cell(
    activation: Callable[[Tensor], Tensor], from_input: Tensor, from_hidden: Tensor, _: State
) -> State:
    return (activation(from_input + from_hidden),)


def _recurrence(cell: Cell, *arguments: Any) -> tuple[Tensor, ...]:
    """Takes the arguments of `torch.lstm`, and gives its results."""
    sequence, initial, parameters, biased, layers, _dropout, _training, both_ways, batch_first = arguments
    if isinstance(biased, Sequence):
        raise RuntimeError("a recurrent layer was given a PackedSequence, and only a padded one is supported")
    initial, directions = [initial] if isinstance(initial, Tensor) else initial, 1 + both_ways
    sequence, count = (
        sequence.transpose(0, 1) if batch_first else sequence,
        len(parameters) // len(initial[0]),
    )
    finals = []
    for layer in range(layers):
        passes = []
        for backwards in range(directions):
            number = layer * directions + backwards
            input_weight, hidden_weight, *rest = parameters[number * count : (number + 1) * count]
            input_bias, hidden_bias, *projection = rest if biased else (None, None, *rest)
            steps = functional.linear(sequence, input_weight, input_bias).unbind()
            state: State = [own[number] for own in initial]
            outputs = []
            for step in steps[::-1] if backwards else steps:
                state = cell(step, functional.linear(state[0], hidden_weight, hidden_bias), state)
                if projection:
                    state = (functional.linear(state[0], rest[-1]), *state[1:])
                outputs.append(state[0])
            passes.append(torch.stack(outputs[::-1] if backwards else outputs))
            finals.append(state)
        sequence = torch.cat(passes, -1)
    return sequence.transpose(0, 1) if batch_first else sequence, *map(torch.stack, zip(*finals, strict=True))


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    functional.scaled_dot_product_attention: _attention,
    functional.multi_head_attention_forward: _multi_head_attention,
    torch.lstm: partial(_recurrence, _lstm_cell),
    torch.gru: partial(_recurrence, _gru_cell),
    torch.rnn_tanh: partial(_recurrence, partial(_elman_cell, torch.tanh)),
    torch.rnn_relu: partial(_recurrence, partial(_elman_cell, torch.relu)),
}


class Unfused(TorchFunctionMode):
    """For a module in evaluation mode. Under any function mode, a Transformer skips its fused path too."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))
