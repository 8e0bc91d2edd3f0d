"""A linear state-space model in closed form, by Van Overschee and De Moor's subspace method, N4SID."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pyro_ops.statespace.recurrence import Recurrence
from pyro_ops.statespace.windows import Windows

_HORIZON, _MAX_ROWS = 24, 8000
_INPUT_RIDGE = 0.03  # as if the inputs had this much noise, in standard units


def _regression(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(features, targets, rcond=1e-7)[0]


def _interpolated(outputs: np.ndarray) -> np.ndarray:
    filled, times = np.zeros_like(outputs), np.arange(len(outputs))
    for window, channel in np.ndindex(outputs.shape[1:]):
        if (seen := ~np.isnan(own := outputs[:, window, channel])).any():
            filled[:, window, channel] = np.interp(times, times[seen], own[seen])
    return filled


def stable(matrix: np.ndarray) -> np.ndarray:
    """With each pole outside the unit circle reflected into it."""
    poles, modes = np.linalg.eig(matrix)
    if np.abs(poles).max() <= 1:
        return matrix
    return ((modes * (poles / np.maximum(np.abs(poles), 1) ** 2)) @ np.linalg.pinv(modes)).real


class Subspace:
    """The states are the combinations of past inputs and outputs that best predict the coming outputs."""

    def __init__(self, windows: Windows) -> None:
        times, _, self.inputs = windows.inputs.shape
        self.outputs, seen = windows.outputs.shape[-1], windows.seen
        usual_length = int(np.median(times - seen[::-1].max(-1).argmax(0)))
        per_column = int(seen.any(-1).sum()) // (8 * (2 * self.inputs + self.outputs))
        horizon = max(1, min(_HORIZON, usual_length // 4, per_column))
        counts = sliding_window_view(seen.sum(-1), 2 * horizon, 0).sum(-1)
        rows = np.argwhere(counts >= np.median(counts[counts > 0]))  # so that the longest gaps play no part
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_ROWS)).astype(int)]
        signals = np.concatenate([windows.inputs, _interpolated(windows.outputs)], -1)
        spans = sliding_window_view(signals, 2 * horizon, 0)[rows[:, 0], rows[:, 1]]

        def flat(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(rows), -1)

        past, later = flat(spans[..., :horizon]), flat(spans[..., 1 : horizon + 1])
        past, later, ones = past - past.mean(0), later - past.mean(0), np.ones((len(rows), 1))
        coming_inputs, coming = (
            flat(spans[:, : self.inputs, horizon:]),
            flat(spans[:, self.inputs :, horizon:]),
        )
        # A smooth input's past predicts its own future. Without a ridge, that would pass for a state.
        features = np.hstack([past, coming_inputs, ones])
        ridge = np.full(features.shape[1], _INPUT_RIDGE * len(rows) ** 0.5)
        ridge[self.inputs * horizon : past.shape[1]] = ridge[-1] = 0
        targets = np.pad(coming, ((0, len(ridge)), (0, 0)))
        from_past = _regression(np.vstack([features, np.diag(ridge)]), targets)[: past.shape[1]]
        _, strengths, directions = np.linalg.svd(past @ from_past, full_matrices=False)
        self.highest_order = max(1, int((strengths > 1e-7 * strengths[0]).sum()))
        to_states = from_past @ directions.T * (len(rows) ** 0.5 / np.maximum(strengths, 1e-12))
        self.states, self.next_states = past @ to_states, later @ to_states
        self.present_inputs = np.hstack([spans[:, : self.inputs, horizon], ones])
        self.present_outputs = spans[:, self.inputs :, horizon]

    def network(self, order: int) -> Recurrence:
        """It is stable, has no hidden units, and its states have about unit variance."""
        states, following = self.states[:, :order], self.next_states[:, :order]
        features = np.hstack([states, self.present_inputs])
        matrix = _regression(features, np.hstack([following, self.present_outputs])).T
        matrix[:order, :order] = stable(matrix[:order, :order]) - np.eye(order)
        rates = np.clip(np.sqrt(((following - states) ** 2).mean(0)), 1e-4, 1)
        matrix[:order] /= rates[:, None]
        return Recurrence(matrix.ravel(), rates, 0, self.inputs, self.outputs)
