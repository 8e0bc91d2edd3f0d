"""The scores of a posterior's error bars that the DeepONet experiments share."""

import numpy as np
from measure import nmse
from record import record
from scipy.stats import spearmanr

import pyro_ops

SAMPLES = 200
FAMILIAR = f"""The same fits and test functions. Coverage is of the calibrated 95% interval, and "epistemic
alone" that of ± 1.96 `epistemic_std`, with no noise and no calibration. The band must hold a function at
every point. "Peak" is the share of functions whose largest absolute value lies in the central 95% of
{SAMPLES} samples' ones, and "maximum" the same without the absolute value. The rank correlation is
Spearman's, over functions, between mean squared error and mean predicted variance."""
SHIFTED = """The same fits, on 100 functions each that training and calibration never saw. "Rough" inputs have
length scale 0.2 against 0.5 in training, "RQ" ones a rational-quadratic kernel, and "large" ones twice the
amplitude. Width is the median `std` over the median absolute error, and is 1.48 for a calibrated Gaussian."""


def _rows(array: np.ndarray, functions: int) -> np.ndarray:
    return np.asarray(array, dtype=float).reshape(functions, -1)


def familiar(posterior: pyro_ops.Posterior, data: pyro_ops.Data) -> dict:
    """In blocks, because the samples of a whole test set would not fit in memory."""
    parts = []
    for start in range(0, len(data), 50):
        some = data[start : start + 50]
        found = posterior.predict(some, samples=SAMPLES)
        truth, mean, std, epistemic, aleatoric, upper, band = (
            _rows(array, len(some))
            for array in (
                *(some.outputs, found.mean, found.std, found.epistemic_std, found.aleatoric_std),
                *(found.upper, found.band_upper),
            )
        )
        errors, samples = np.abs(truth - mean), found.samples.reshape(SAMPLES, len(some), -1)
        part = {
            "coverage": (errors <= upper - mean).mean(1),
            "epistemic alone": (errors <= 1.96 * epistemic).mean(1),
            "aleatoric share": np.square(aleatoric / std).mean(1),
            "band": (errors <= band - mean).all(1),
        }
        for name, size in (("peak", np.abs), ("maximum", np.positive)):
            low, high = np.quantile(size(samples).max(-1), [0.025, 0.975], 0)
            part[name] = (low <= size(truth).max(-1)) & (size(truth).max(-1) <= high)
        parts.append(part | {"errors": np.square(errors).mean(1), "variances": np.square(std).mean(1)})
    each = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    correlation = spearmanr(each.pop("errors"), each.pop("variances")).statistic
    factor = max(posterior.summary["conformal_factor"].values())
    row = {"α": posterior.summary["alpha"], "conformal factor": factor}
    return (
        row
        | {name: float(values.mean()) for name, values in each.items()}
        | {"rank correlation": correlation}
    )


def shifted(posterior: pyro_ops.Posterior, data: pyro_ops.Data, label: str) -> dict:
    found, truth = posterior.predict(data), _rows(data.outputs, len(data))
    errors = np.abs(_rows(found.mean, len(data)) - truth)
    return {
        f"{label} NMSE": nmse(found.mean, truth),
        f"{label} coverage": float((errors <= _rows(found.upper - found.mean, len(data))).mean()),
        f"{label} width": float(np.median(found.std) / np.median(errors)),
    }


def record_error_bars(name: str, posterior: pyro_ops.Posterior, problem, test: pyro_ops.Data, linear) -> None:
    row = {"problem": name} | familiar(posterior, test)
    record("11-error-bars", "Error bars", FAMILIAR, [row], key=("problem",))
    large = 2 * test.inputs[:100].double().numpy()
    sets = {"rough": problem.sample("ood-rough"), "RQ": problem.sample("ood-rational-quadratic")}
    sets["large"] = pyro_ops.Data(large, test.coords, problem.solve(large).reshape(len(large), -1))
    row = {"problem": name}
    for label, data in sets.items():
        row |= shifted(posterior, data, label)
    row["rough NMSE of least squares"] = nmse(linear(sets["rough"].inputs), sets["rough"].outputs)
    record("11-unfamiliar", "Unfamiliar inputs", SHIFTED, [row], key=("problem",))
