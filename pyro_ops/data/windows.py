"""Putting overlapping windows back into the records that they were cut from, in whatever order they come."""

import numpy as np
from jaxtyping import Int, Shaped

Numbers = Int[np.ndarray, " windows"]
Links = Int[np.ndarray, "links 3"]  # a window, another, and how many samples later the other starts

_SHORTEST_WINDOW, _PHRASE = 6, 8  # a phrase is a few consecutive samples
_MAX_PHRASES, _MAX_CHANNELS = 2**21, 8
_MIXER = 6364136223846793005  # Knuth's multiplier


def places_in_records(windows: Shaped[np.ndarray, "windows samples ..."]) -> tuple[Numbers, Numbers] | None:
    """Each window's record and its first sample there, if most windows overlap another exactly."""
    if windows.shape[1] < _SHORTEST_WINDOW:
        return None
    channels = windows.reshape(*windows.shape[:2], -1)
    channels = channels[..., :: -(-channels.shape[-1] // _MAX_CHANNELS)]
    # Integers, so that a sample's channels add up to the same value wherever it stands.
    samples = (channels.astype(np.float64) + 0).view(np.int64).sum(-1)
    links = _verified(samples, _candidates(samples))
    if 2 * len(np.unique(links[links[:, 2] != 0, :2])) < len(samples):
        return None
    return _assembled(len(samples), links)


def _candidates(samples: Int[np.ndarray, "windows samples"]) -> Links:
    """Pairs of windows that have a few consecutive samples in common.

    A constant stretch, or a signal of two levels, does not count, since it recurs by chance.
    """
    size = min(_PHRASE, samples.shape[1] // 2)
    parts = [samples[:, start : samples.shape[1] - size + 1 + start] for start in range(size)]
    keys, varied = np.zeros_like(parts[0]), np.zeros(parts[0].shape, np.int8)
    for start, part in enumerate(parts):
        keys = (keys ^ (keys >> 32) ^ part) * _MIXER
        varied += np.logical_and.reduce([part != earlier for earlier in parts[:start]])
    # A large set is thinned by the phrases' values, so that overlapping windows keep the same ones.
    window, offset = np.nonzero((2 * varied > size + 1) & ((keys >> 32) % -(-keys.size // _MAX_PHRASES) == 0))
    keys = keys[window, offset]
    order = np.lexsort((-offset, keys))
    same = keys[order[:-1]] == keys[order[1:]]
    one, other = order[:-1][same], order[1:][same]
    shape = (len(samples), *samples.shape)
    links = np.ravel_multi_index((window[one], window[other], offset[one] - offset[other]), shape)
    return np.stack(np.unravel_index(np.unique(links), shape), 1)


def _verified(samples: Int[np.ndarray, "windows samples"], links: Links) -> Links:
    """Those along which the two windows agree wherever they overlap."""
    agree = np.zeros(len(links), bool)
    for shift in np.unique(links[:, 2]):
        one, other, _ = links[chosen := links[:, 2] == shift].T
        agree[chosen] = (samples[one, shift:] == samples[other, : samples.shape[1] - shift]).all(1)
    return links[agree]


def _assembled(count: int, links: Links) -> tuple[Numbers, Numbers]:
    neighbours: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    for one, other, shift in links.tolist():
        neighbours[one].append((other, shift))
        neighbours[other].append((one, -shift))
    record, start, records = np.full(count, -1), np.zeros(count, np.int64), 0
    for first in range(count):
        if record[first] >= 0:
            continue
        record[first], members, period = records, [first], 0
        for one in members:
            for other, shift in neighbours[one]:
                if record[other] < 0:
                    record[other], start[other] = records, start[one] + shift
                    members.append(other)
                elif mismatch := start[one] + shift - start[other]:  # the record repeats itself
                    period = np.gcd(period, mismatch)
        start[members] = start[members] % period if period else start[members] - start[members].min()
        records += 1
    return record, start
