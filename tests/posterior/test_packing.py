"""The kernel model on a large mesh: its file, and its reductions."""

import numpy as np
import pytest

import pyro_ops
from pyro_ops.decisions import reductions
from pyro_ops.posterior import packing

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
X, RUNS = np.linspace(0, 1, 400), np.random.default_rng(0).uniform(0.5, 2, (15, 2))
TRAIN, NEW = RUNS[:12], RUNS[12:]


@pytest.fixture(scope="module")
def posterior(brief_kernels):
    """Two channels. Both are fixed on a wall, and one has points that are never observed."""
    waves = TRAIN[:, :1] * np.sin(3 * TRAIN[:, 1:] * X)
    data = pyro_ops.Data(TRAIN, X, {"a": 300 + waves, "b": np.where(X < 0.9, 1e-3 * waves**3, np.nan)})
    return pyro_ops.fit(pyro_ops.KernelDeepONet(data, readout=False), data, progress=False)


def test_a_packed_file_is_small_and_predicts_as_before(posterior, tmp_path, monkeypatch):
    posterior.save(plain := tmp_path / "plain")
    monkeypatch.setattr(packing, "_LEAST_PACKED", 0)
    posterior.save(packed := tmp_path / "packed")
    assert packed.stat().st_size < plain.stat().st_size - 0.8 * 4 * 12 * 4 * 2 * len(X)
    loaded, known = pyro_ops.load(packed), X < 0.9
    before, after = posterior.predict(NEW, X[known]), loaded.predict(NEW, X[known])
    assert (abs(after.mean - before.mean) <= 0.02 * before.std + np.spacing(abs(before.mean))).all()
    assert np.allclose(after.std, before.std, rtol=0.02, atol=0)
    old, new = posterior.error_model.left_out, loaded.error_model.left_out
    moves = (new.mean - old.mean).square().mean(1) / old.variance.mean(1)
    assert moves.max() < 0.02**2
    assert np.allclose(new.variance.mean(1), old.variance.mean(1), rtol=0.02, atol=0)


def test_whole_numbers_of_any_size_survive_compression():
    for numbers in ([0, 1, -1], [2**22, -(2**22), 2**22], [2**29, -(2**29), 5], [-(2**55), 2**55, 7]):
        assert packing._decompressed(packing._compressed(np.array(numbers)), 3).tolist() == numbers


@pytest.mark.parametrize("how", ["max", "min", "mean"])
def test_reducing_the_modes_gives_what_reducing_whole_draws_does(posterior, how, monkeypatch):
    predictor, data = posterior.predictor(32), posterior.model.conform(pyro_ops.Data(NEW))
    whole = reductions.reduced(predictor, data, how)[1]
    monkeypatch.setattr(reductions, "_MAX_DRAWN_WHOLE", 0)
    assert np.allclose(reductions.reduced(predictor, data, how)[1], whole, atol=1e-5)
