"""The responses of the trust benchmark, and the studies that pair one with a design."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from trust_designs import DESIGNS

Response = Callable[[np.ndarray], np.ndarray]  # from runs in the unit cube to a value for each
RESPONSES = ("smooth", "interacting", "kinked", "over decades", "noisy", "with failed runs")
_QUESTIONS = 300


def _standard(response: Response, inputs: int) -> Response:
    values = response(np.random.default_rng(0).random((500, inputs)))
    return lambda runs: (response(runs) - values.mean()) / values.std()


def _curve(rng: np.random.Generator) -> Response:
    """How one quantity depends on another, with a range of about one."""
    a, b = rng.random(2)
    curves = [
        lambda x: x,
        lambda x: (x - a) ** 2,
        lambda x: np.sin((1.5 + 4 * a) * x + 6.3 * b),
        lambda x: np.exp((1 + 2 * a) * (2 * (b > 0.5) - 1) * x),
        lambda x: (x + 0.05 + b / 2) ** (4.5 * a - 1.5),
        lambda x: np.log(x + 0.05 + b / 2),
        lambda x: np.tanh((2 + 4 * a) * (x - b)),
        lambda x: 1 / (1 + ((2 + 2 * a) * (x - b)) ** 2),
    ]
    curve = curves[rng.integers(len(curves))]
    values = curve(np.linspace(0, 1, 50))
    return lambda x: (curve(x) - values.mean()) / np.ptp(values)


def _effects(rng: np.random.Generator, inputs: int) -> Response:
    """Each input's own effect, as a column. Some inputs matter much more than others."""
    curves = [_curve(rng) for _ in range(inputs)]
    sizes = rng.lognormal(0, 0.8, inputs) * rng.choice([-1, 1], inputs)
    sizes /= np.abs(sizes).max()
    return lambda runs: sizes * np.stack([curve(x) for curve, x in zip(curves, runs.T, strict=True)], 1)


def smooth(rng: np.random.Generator, inputs: int) -> Response:
    """A sum of the inputs' effects, or their product, or a sum with weak interactions."""
    effects, style = _effects(rng, inputs), rng.integers(3)
    pairs = np.triu(rng.standard_normal((inputs, inputs)), 1) * (style == 2)
    if style == 1:
        return _standard(lambda runs: (1 + effects(runs)).prod(1), inputs)
    return _standard(lambda runs: (effects(runs) * (1 + effects(runs) @ pairs)).sum(1), inputs)


def interacting(rng: np.random.Generator, inputs: int) -> Response:
    """Random waves, curves along oblique directions, or a product of two responses."""
    style = rng.integers(3)
    if style == 0:
        waves = rng.standard_normal((inputs, 30)) / rng.uniform(0.3, 1, (inputs, 1))
        phases = rng.uniform(0, 6.3, 30)
        return _standard(lambda runs: np.cos(runs @ waves + phases).sum(1), inputs)
    if style == 1:
        effects, directions = _effects(rng, 3), rng.standard_normal((inputs, 3))
        directions /= np.abs(directions).sum(0)
        return _standard(lambda runs: effects(0.5 + (runs - 0.5) @ directions).sum(1), inputs)
    one, other = smooth(rng, inputs), smooth(rng, inputs)
    return _standard(lambda runs: (1 + one(runs)) * (1 + other(runs)), inputs)


def kinked(rng: np.random.Generator, inputs: int) -> Response:
    """The larger of two responses, as of two failure modes; or one that saturates."""
    one, other, share = smooth(rng, inputs), smooth(rng, inputs), rng.choice([0.1, 1])
    return _standard(lambda runs: np.maximum(one(runs), share * other(runs)), inputs)


def _scalar(rng: np.random.Generator, kind: str, inputs: int) -> Response:
    if kind == "over decades":
        exponent, decades = smooth(rng, inputs), rng.uniform(0.4, 0.8)
        return lambda runs: 10 ** (decades * exponent(runs).clip(-4, 4))
    families = {"smooth": smooth, "interacting": interacting, "kinked": kinked}
    return families.get(kind, (smooth, interacting)[rng.integers(2)])(rng, inputs)


def _field(rng: np.random.Generator, kind: str, inputs: int, x: np.ndarray) -> Response:
    """Waves whose amplitudes follow the inputs; a bump that they move; or a layer that they thicken."""
    size, style = _scalar(rng, kind, inputs), rng.integers(3)
    others = [smooth(rng, inputs) for _ in range(3)]

    def field(runs: np.ndarray) -> np.ndarray:
        main, (a, b, c) = size(runs)[:, None], (other(runs)[:, None] for other in others)
        if style == 0:
            return main * (1 + x) + a * np.sin(3 * x) / 2 + b * np.cos(7 * x) / 5 + c * np.sin(12 * x) / 12
        if style == 1:
            return (4 + main) * np.exp(-(((x - 0.5 - np.tanh(a / 2) / 4) / 0.25) ** 2))
        return (4 + main) * (1 - np.exp(-x * 5 * np.exp(a / 2))) + b * x**2 / 3

    return field


class Study(NamedTuple):
    design: str
    response: str
    inputs: np.ndarray  # (runs, inputs), in the user's units
    coords: np.ndarray | None
    outputs: np.ndarray  # (runs, points), and NaN where a run failed
    questions: np.ndarray  # inputs from the whole region that the design explores
    answers: np.ndarray
    peaks: np.ndarray  # of the answers, without noise


def study(seed: int, number: int) -> Study:
    """Of every eleven, three have random designs. About a quarter have fields."""
    rng = np.random.default_rng([seed, number])
    kinds = [*DESIGNS, "random", "random"]
    design, kind = kinds[number % len(kinds)], RESPONSES[number % len(RESPONSES)]
    draw, fewest, most = DESIGNS[design]
    inputs = rng.integers(fewest, most + 1)
    coords = np.linspace(0, 1, rng.integers(10, 60)) if rng.random() < 0.25 else None
    response = _scalar(rng, kind, inputs) if coords is None else _field(rng, kind, inputs, coords)
    runs = draw(rng, inputs, lambda run: float(response(run[None]).mean()))
    anywhere = rng.dirichlet(np.ones(inputs), 1000) if design == "mixture" else rng.random((1000, inputs))
    if design != "mixture":  # nobody expects an answer beyond the ranges that were run
        anywhere = runs.min(0) + np.ptp(runs, axis=0) * anywhere
    outputs, answers = (response(part).reshape(len(part), -1) for part in (runs, anywhere))
    peaks = answers.max(1)
    if kind == "noisy":
        noise = rng.uniform(0.02, 0.25) * answers.var(0).mean() ** 0.5
        outputs, answers = (part + noise * rng.standard_normal(part.shape) for part in (outputs, answers))
    if kind == "with failed runs":  # the solver fails in one corner, where no question is asked either
        direction = rng.standard_normal(inputs)
        limit = np.quantile(runs @ direction, rng.uniform(0.8, 0.95))
        outputs[runs @ direction > limit] = np.nan
        anywhere, answers, peaks = (
            part[anywhere @ direction <= limit] for part in (anywhere, answers, peaks)
        )
    low, width = rng.uniform(0, 2, inputs), 10 ** rng.uniform(-2, 3, inputs)
    runs, questions = (part if design == "mixture" else (low + part) * width for part in (runs, anywhere))
    return Study(
        design, kind, runs, coords, outputs, *(part[:_QUESTIONS] for part in (questions, answers, peaks))
    )
