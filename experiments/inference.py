"""`infer` on simulated rigs whose true values are known. Rows that are recorded already are skipped.

python experiments/inference.py
"""

import argparse
import time
import warnings

import numpy as np
from inference_rigs import CRUDE, NOISE, RIGS, Rig
from record import record, recorded

import pyro_ops

NAME, TITLE = "147-inference", "Inputs inferred on simulated rigs"
TRIALS, WITH_DISCREPANCY, EFFECT = 10, 4, 5
METHOD = f"""Each simulator (`experiments/inference_rigs.py`) gets the default surrogate from a Latin
hypercube of 40 to 80 runs. None played a part in designing `infer`. A rig has random true values, and
readings from the simulator itself with noise of {NOISE:.0%} of the variation between runs. Coverage is the
share of the unknown inputs that lie in their 95% intervals, and times are of one `infer` with its defaults.
Each rig is then read again, with a wave, a bump or a quadratic drift of {EFFECT} times the noise (root-mean-
square) added to its first result. Those inferences take fewer draws, and {WITH_DISCREPANCY} of each
simulator's are repeated with `discrepancy=True`. The heat source was set apart beforehand, to show what a
crude surrogate hides."""
warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)


def covered(inference: pyro_ops.Inference, truth: dict[str, float]) -> float:
    return np.mean([inference.lower[name] <= value <= inference.upper[name] for name, value in truth.items()])


def widths(inference: pyro_ops.Inference) -> np.ndarray:
    return np.array([inference.upper[name] - inference.lower[name] for name in inference.mean])


def trial(rig: Rig, posterior: pyro_ops.Posterior, noise: np.ndarray, seed: list[int]) -> dict[str, float]:
    names = [column.name for column in posterior.model.signature.output_columns]
    stated = dict(zip(names, noise, strict=True))
    (truth, clean), (_, spoiled) = (
        rig.measured(posterior, noise, effect, np.random.default_rng(seed)) for effect in (0, EFFECT)
    )
    began = time.process_time()
    plain = posterior.infer(clean, stated)
    seconds, misled = time.process_time() - began, posterior.infer(spoiled, stated, draws=12)
    found = {
        "surrogate's error over noise": plain.summary["surrogate_error"],
        "coverage": covered(plain, truth),
        "false alarms": not plain.consistent,
        "unconverged": not plain.summary["nuts"]["converged"],
        "CPU seconds": seconds,
        "effect noticed": not misled.consistent,
        "coverage with the effect": covered(misled, truth),
    }
    if seed[-1] < WITH_DISCREPANCY:
        allowed = posterior.infer(spoiled, stated, discrepancy=True, draws=24)
        found["and with a discrepancy"] = covered(allowed, truth)
        found["its widening"] = np.median(widths(allowed) / widths(plain))
    return found


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = {row["simulator"]: row for row in recorded(NAME)}
    for number, (name, rig) in enumerate((RIGS | CRUDE).items()):
        if name in rows:
            continue
        posterior, noise = rig.fitted()
        trials = []
        for seed in range(TRIALS if name in RIGS else WITH_DISCREPANCY):
            trials.append(trial(rig, posterior, noise, [number, seed]))
            print(name, *(f"{value:.2f}" for value in trials[-1].values()), flush=True)
        means = {key: float(np.mean([own[key] for own in trials if key in own])) for key in trials[0]}
        longest = max(own["CPU seconds"] for own in trials)
        rows[name] = {"simulator": name, "rigs": len(trials)} | means | {"longest, CPU seconds": longest}
        if len(rows) == len(RIGS):
            every = {key: float(np.mean([row[key] for row in rows.values()])) for key in means}
            every["longest, CPU seconds"] = max(row["longest, CPU seconds"] for row in rows.values())
            rows["all of those"] = {"simulator": "all of those", "rigs": TRIALS * len(RIGS)} | every
        record(NAME, TITLE, METHOD, [*rows.values()])


if __name__ == "__main__":
    main()
