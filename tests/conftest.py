from importlib import import_module
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from hypothesis import settings

from pyro_ops import Data

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The tests' networks are tiny, and threads that wait on a busy machine make them many times slower.
torch.set_num_threads(1)

# With these, a fit takes all its usual stages, but each is so short that the error bars are crude.
HASTE = {
    "fitting.alpha._MAX_TRIALS": 2,
    "fitting.cross_validation.TUNING_STEPS": 6,
    "fitting.cross_validation._RETUNING_STEPS": 2,
    "fitting.kernel_study.TUNING_STEPS": 6,
    "fitting.physics._MAX_PILOTS": 1,
    "fitting.readout._POOL": 256,
    "guides.curvature._AXIS_PROBES": 4,
    "guides.curvature._PROBES": 8,
    "guides.gauss_newton._MAX_LEADING": 4,
    "models.kernel._FIRST_STEPS": 2,
    "models.kernel._KERNEL_DRAWS": (2, 4),
    "networks.kernel_posterior.STEPS": 4,
    "networks.kernel_posterior._LEAPFROGS": 2,
    "networks.kernel_posterior._MAX_CHAINS": 2,
    "networks.kernel_posterior._WARM_UP": 2,
    "physics.correction._DIRECTIONS": 4,
    "report.page._DOTS_PER_INCH": 20,
}


def _with_constants(constants):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in constants.items():
            module, _, constant = name.rpartition(".")
            patch.setattr(import_module(f"pyro_ops.{module}"), constant, value)
        yield


@pytest.fixture
def hasty():
    """For a test that needs a fitted model, but does not judge the size of its error bars."""
    yield from _with_constants(HASTE)


@pytest.fixture(scope="module")
def hasty_module():
    """The same for a whole file, including the fits that its tests share."""
    yield from _with_constants(HASTE)


@pytest.fixture(autouse=True)
def _fresh_pyro():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def small_operator():
    """A nonlinear operator that a narrow network learns in a few hundred steps."""

    def make(functions=120, points=12, channels=None, own_points=False, noise=0.0, seed=0):
        generator = np.random.default_rng(seed)
        weights = generator.normal(size=(functions, 2))
        inputs = weights @ np.stack([np.ones(20), np.linspace(-1, 1, 20)])
        y = generator.random((functions, points)) if own_points else np.linspace(0, 1, points)
        outputs = weights[:, :1] * y + np.tanh(weights[:, 1:]) * y**2
        outputs = outputs + noise * generator.normal(size=outputs.shape)
        if channels:
            outputs = np.stack([outputs * 100.0**channel + channel for channel in range(channels)], -1)
        return Data(inputs, y[..., None], outputs)

    return make


@pytest.fixture(scope="module")
def brief_kernels():
    """The kernel model's tuning and sampling are cut short, for tests of what is built on it."""
    constants = {
        "fitting.cross_validation._RETUNING_STEPS": 1,
        "fitting.kernel_study.TUNING_STEPS": 10,
        "models.kernel._FIRST_STEPS": 1,
        "models.kernel._KERNEL_DRAWS": (2, 2),
        "networks.kernel_posterior.STEPS": 0,
    }
    yield from _with_constants(constants)


@pytest.fixture(scope="module")
def brief_corrections():
    """Likewise for the sampling of each level of fidelity's correction."""
    constants = {
        "fitting.correction._FOLDS": 2,
        "networks.cokriging._PARTICLES": (48, 48),
        "networks.tempering._MOVES": 2,
    }
    yield from _with_constants(constants)
