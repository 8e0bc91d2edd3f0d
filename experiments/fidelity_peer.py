"""Two-stage kriging with scikit-learn: fine = ρ × the coarse runs' kriging + the kriging of what is left."""

import warnings

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel


def kriging(inputs, values):
    """A function from inputs to values `(runs, points)`. The principal components share one kernel."""
    mean = values.mean(0)
    _, strengths, modes = np.linalg.svd(values - mean, full_matrices=False)
    size = max(strengths[0], 1e-300) / len(values) ** 0.5
    modes = modes[strengths >= 1e-4 * strengths[0]]
    kernel = ConstantKernel() * Matern(np.ones(inputs.shape[1]), (0.05, 1e3), nu=2.5)
    process = GaussianProcessRegressor(kernel + WhiteKernel(1e-4, (1e-10, 1)))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process.fit(inputs, (values - mean) @ modes.T / size)
    return lambda new: mean + size * process.predict(new).reshape(len(new), -1) @ modes


def on_points(values, own, wanted):
    return values if own is None else RBFInterpolator(own, values.T, kernel="cubic")(wanted).T


def two_stage(coarse, inputs, values):
    """`coarse` is the first stage, at the fine runs' points."""
    centred = coarse(inputs) - coarse(inputs).mean(0)
    rho = (centred * values).sum() / np.square(centred).sum()
    rest = kriging(inputs, values - rho * coarse(inputs))
    return lambda new: rho * coarse(new) + rest(new)
