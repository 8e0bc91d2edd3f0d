"""Kennedy and O'Hagan's discrepancy: a Gaussian process for what the simulator lacks.

It is a function of the coordinates and the known inputs, with mean zero, and each result has its own. Its
correlation is the mean of Matérn-5/2 kernels at three length scales, so none has to be inferred from a few
readings. Its standard deviation is one unknown multiple of each result's noise.
"""

import numpy as np
import torch
from jaxtyping import Float
from scipy.spatial.distance import cdist

from pyro_ops.inference.readings import Readings
from pyro_ops.networks.kernels import correlations

SIZES = (0.1, 300.0)  # the bounds of that multiple, whose logarithm is uniform between them
_LENGTHS = (1 / 8, 1 / 2, 2)  # in the readings' own range of each condition
_MAX_LANDMARKS = 128


def size_at(shares: Float[np.ndarray, "*draws"]) -> Float[np.ndarray, "*draws"]:
    return SIZES[0] * (SIZES[1] / SIZES[0]) ** shares


def covariance_root(readings: Readings) -> Float[np.ndarray, "readings rank"]:
    """At a size of 1, in units of each reading's noise. Among many readings it is Nyström's approximation."""
    conditions = readings.conditions
    conditions = conditions / np.where((ranges := np.ptp(conditions, axis=0)) > 0, ranges, 1)
    blocks = []
    for result in np.unique(readings.result):
        own = readings.result == result
        landmarks = np.unique(conditions[own], axis=0)
        landmarks = np.random.default_rng(0).permutation(landmarks)[:_MAX_LANDMARKS]
        strengths, vectors = np.linalg.eigh(_correlation(landmarks, landmarks))
        kept = strengths > 1e-9 * strengths[-1]
        root = _correlation(conditions, landmarks) @ (vectors[:, kept] / np.sqrt(strengths[kept]))
        blocks.append(root * own[:, None] * np.sqrt(np.mean(readings.noise[own] ** 2)))
    return np.hstack(blocks) / readings.noise[:, None]


def _correlation(left: np.ndarray, right: np.ndarray) -> Float[np.ndarray, "left right"]:
    squared = torch.from_numpy(cdist(left, right, "sqeuclidean"))
    return np.mean([correlations(squared / length**2)[1].numpy() for length in _LENGTHS], axis=0)
