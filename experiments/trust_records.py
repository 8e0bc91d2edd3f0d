"""The trust benchmark for records in time: do a free run's intervals hold on systems drawn at random?"""

from collections.abc import Callable
from unittest.mock import patch

import numpy as np
from record import record, recorded
from scipy import signal
from tqdm.auto import tqdm
from trust_networks import FAILS_BELOW, warned

import pyro_ops
from pyro_ops.statespace.committee import Committee
from pyro_ops.statespace.noise import Noise
from pyro_ops.statespace.search import Search

NAME, TESTED, WARM_UP = "133-trust-records", 3000, 50
SIZES = (300, 600, 2000, 6000)
EXPLAINING = {"few-samples", "no-better-than-mean", "novel-inputs", "blow-up"}
METHOD = f"""Systems drawn at random by `experiments/trust_records.py`, from seed {{seed}}, none of which
played a part in choosing the model's rules. Each is fitted to one record under 1 to 10% of coloured noise,
with the defaults, and scored on {TESTED:,} new samples after a warm-up of {WARM_UP}. "Larger" is the
same on a load half as large again. Coverage is of the 95% interval. Width is the median `std` over the
median absolute error, 1.48 for a calibrated Gaussian, and error is the RMSE over the output's spread. A
silent failure is a record covered under {FAILS_BELOW} with no warning that says why. The last three columns
are ablations: the error if a short record's model is chosen on what was held out, and not by a committee; the
error if the likelihood takes no error to keep any of the last; and an integrator's coverage without the gap
between models of the record's two halves."""
System = Callable[[np.ndarray], np.ndarray]


def _stepped(step: Callable, order: int) -> System:
    """The output is the first state."""

    def run(load: np.ndarray) -> np.ndarray:
        state, outputs = (0.0,) * order, []
        for value in load.tolist():
            state = step(value, *state)
            outputs.append(state[0])
        return np.array(outputs)

    return run


def pendulum(random: np.random.Generator) -> System:
    rate, damping = random.uniform(0.15, 0.4), random.uniform(0.1, 0.3)

    def step(load: float, angle: float, speed: float) -> tuple[float, float]:
        speed += rate * (0.25 * load - np.sin(angle) - 2 * damping * speed)
        return angle + rate * speed, speed

    return _stepped(step, 2)


def sandwich(random: np.random.Generator) -> System:
    """A saturation between two filters: a Wiener–Hammerstein system."""
    first, second = (signal.butter(2, random.uniform(0.08, 0.3)) for _ in range(2))
    offset = random.uniform(-1, 1)
    return lambda load: signal.lfilter(*second, np.tanh(signal.lfilter(*first, load) + offset))


def heater(random: np.random.Generator) -> System:
    """A slow body that radiates, behind a quicker element that takes the square of its load."""
    slow, quick = random.uniform(0.01, 0.04), random.uniform(0.1, 0.3)

    def step(load: float, body: float, element: float) -> tuple[float, float]:
        return body + slow * (element - body - body**4), element + quick * ((1 + load / 3) ** 2 - element)

    return _stepped(step, 2)


def rotor(random: np.random.Generator) -> System:
    """The angle of a shaft with drag, which integrates."""
    rate, drag = random.uniform(0.03, 0.1), random.uniform(0.5, 2)
    return _stepped(
        lambda load, angle, speed: (angle + speed, speed + rate * (load - speed - drag * speed * abs(speed))),
        2,
    )


def scored(posterior, load: np.ndarray, truth: np.ndarray) -> dict:
    predicted, kinds = warned(posterior.predict, pyro_ops.records(load, truth), warm_up=WARM_UP)
    errors, std = abs(predicted.mean[0] - truth)[WARM_UP:], predicted.std[0, WARM_UP:]
    return {
        "coverage": float(np.mean(errors <= (predicted.upper - predicted.mean)[0, WARM_UP:])),
        "error": float(np.sqrt(np.nanmean(errors**2)) / truth.std()),
        "width": float(np.nanmedian(std) / np.nanmedian(errors)),
        "warnings": ", ".join(sorted(kinds & EXPLAINING)),
    }


def assessed(kind: Callable, random: np.random.Generator, samples: int) -> dict:
    system, band = kind(random), signal.butter(2, random.uniform(0.1, 0.4))
    share, kept = 10 ** random.uniform(-2, -1), random.uniform(0, 0.9)

    def clean(length: int, size: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        load = signal.lfilter(*band, random.normal(size=length + 300))
        load *= size / load.std()
        return load[300:], system(load)[300:]

    def measured(load: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = signal.lfilter([(1 - kept**2) ** 0.5], [1, -kept], random.normal(size=len(load)))
        return load, outputs + share * spread * noise

    spread = (trained := clean(samples))[1].std()
    data = pyro_ops.records(*measured(*trained))
    usual, larger = measured(*clean(TESTED)), measured(*clean(TESTED, 1.5))

    def fitted():
        return warned(pyro_ops.fit, pyro_ops.StateSpace(data), data, progress=False)[0]

    posterior = fitted()
    row = {"samples": samples, "noise": share, "order": posterior.model.order}
    own, shifted = scored(posterior, *usual), scored(posterior, *larger)
    row |= own | {f"larger {name}": value for name, value in shifted.items() if name != "width"}
    row["silent failures"] = sum(
        each["coverage"] < FAILS_BELOW and not each["warnings"] for each in (own, shifted)
    )
    with patch.object(Committee, "is_needed", return_value=False):
        members = posterior.summary["state_space"]["committee"]
        row["no committee"] = scored(fitted(), *usual)["error"] if members else None
    with patch.object(Noise, "kept", np.zeros(1)):
        row["no autoregression"] = scored(fitted(), *usual)["error"]
    with patch.object(Search, "wandering", lambda search, _: 0 * search.held_out.scored):
        row["no halves"] = scored(fitted(), *usual)["coverage"] if kind is rotor else None
    return row


def run(seed: int, cache: str | None = None) -> None:
    """Each study is kept as it ends. Nothing is cached, since a fit takes seconds."""
    studies = [(kind, size) for kind in (pendulum, sandwich, heater, rotor) for size in SIZES]
    done = {(row["system"], row["samples"]) for row in recorded(NAME)}
    for number, (kind, samples) in enumerate(tqdm(studies, "records")):
        if (kind.__name__, samples) not in done:
            row = {"system": kind.__name__} | assessed(kind, np.random.default_rng([seed, number]), samples)
            record(NAME, "The trust benchmark", METHOD.format(seed=seed), [row], key=("system", "samples"))
