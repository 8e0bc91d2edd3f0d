"""Small operator problems, drawn at random, for the networks' part of the trust benchmark."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import fft, signal
from scipy.integrate import cumulative_trapezoid
from scipy.special import expit

from pyro_ops import FNO, DeepONet
from pyro_ops.problems import burgers, darcy, kuramoto_sivashinsky
from pyro_ops.problems.spectral import exponential_stepper, random_field, wavenumbers

Generator = np.random.Generator
Pair = tuple[np.ndarray, np.ndarray]  # inputs and outputs; for a roll-out, first frames and the later ones
Draw = Callable[..., np.ndarray]  # from a number of functions, and whether they are `rough`

TESTED, TESTED_RUNS, ROLLED_OUT = 40, 9, 15
SMALL_FNO = partial(FNO, width=12, depth=3)


@dataclass(frozen=True)
class Study:
    description: str
    train: Pair
    tests: dict[str, Pair]  # "familiar", and any of "rougher" and "larger"
    model: Callable = DeepONet
    options: dict = field(default_factory=lambda: {"steps": 500})  # of `fit`
    observed: np.ndarray | None = None  # which points the network is trained at: shared, or for each function
    stepping: bool = False


def pick(generator: Generator, *choices):
    return choices[generator.integers(len(choices))]


def curves(generator: Generator, x: np.ndarray) -> tuple[str, Draw]:
    """Random functions in the ways that people make them. A Cholesky factor needs jitter, which is noise."""
    family = pick(generator, "squared-exponential", "jittered", "Matérn", "sine series")
    length, terms = generator.uniform(0.15, 0.5), generator.integers(4, 12)
    jitter, decay = 10 ** generator.uniform(-12, -6), generator.uniform(0, 1.5)

    def draw(count: int, rough: bool = False) -> np.ndarray:
        distance = abs(x[:, None] - x) / (length * (0.4 if rough else 1))
        if family == "sine series":
            orders = np.arange(1, terms * (1 + rough) + 1)[:, None]
            root = np.sin(np.pi * orders * x) / orders**decay
            root /= np.sqrt(np.square(root).sum(0).mean())
        else:
            scaled = 5**0.5 * distance
            matern = (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
            variances, modes = np.linalg.eigh(matern if family == "Matérn" else np.exp(-(distance**2) / 2))
            root = modes * np.sqrt(variances.clip(0) + jitter * (family == "jittered")) @ modes.T
        return generator.standard_normal((count, len(root))) @ root

    return family, draw


def periodic_fields(generator: Generator, side: int, dim: int, cut: bool = False) -> Draw:
    """With `cut`, a corner of a larger torus, which is not periodic."""
    tau, power = generator.uniform(4, 9), generator.uniform(2, 3)

    def draw(count: int, rough: bool = False) -> np.ndarray:
        fields = random_field(generator, count, side * (1 + cut), dim, tau, power * (0.7 if rough else 1))
        return fields[(slice(None), *[slice(side)] * dim)]

    return draw


def poisson_solver(side: int, dim: int, screening: float = 0.0) -> Callable:
    """−Δu + screening · u = f, by finite differences with zero boundary values."""
    each = (2 * (side + 1) * np.sin(np.pi * np.arange(1, side + 1) / (2 * side + 2))) ** 2
    eigenvalues, axes = screening + (each if dim == 1 else each[:, None] + each), range(1, dim + 1)
    return lambda source: fft.idstn(fft.dstn(source, 1, axes=axes) / eigenvalues, 1, axes=axes)


def oscillator(force: np.ndarray, dt: float, frequency: float, damping: float, cubic: float) -> np.ndarray:
    """Duffing's, from rest."""
    position, speed, positions = np.zeros(len(force)), np.zeros(len(force)), []
    for load in force.T:
        for _ in range(4):
            restoring = frequency**2 * (load - position - cubic * position**3)
            speed = speed + dt / 4 * (restoring - 2 * damping * frequency * speed)
            position = position + dt / 4 * speed
        positions.append(position)
    return np.stack(positions, 1)


def linear_operator(generator: Generator, x: np.ndarray) -> tuple[str, Callable]:
    size = generator.uniform()
    blur = np.exp(-(((x[:, None] - x + 0.2 * size) / (0.03 + 0.1 * size)) ** 2)) / len(x)
    return pick(
        generator,
        ("screened Poisson", poisson_solver(len(x), 1, 300 * size)),
        ("leaky integral", lambda a: signal.lfilter([x[1]], [1, 5 * size * x[1] - 1], a)),
        ("drift and blur", lambda a: a @ blur),
        ("oscillator", lambda a: oscillator(a, x[1], 5 + 15 * size, 0.1, 0.0)),
    )


def nonlinear_operator(generator: Generator, x: np.ndarray) -> tuple[str, Callable]:
    size, integral = generator.uniform(0.3, 1), partial(cumulative_trapezoid, x=x, initial=0)
    smooth = poisson_solver(len(x), 1, 100)

    def rod(a: np.ndarray) -> np.ndarray:
        unit, loaded = integral(np.exp(-size * a)), integral(x * np.exp(-size * a))
        return unit * loaded[:, -1:] / unit[:, -1:] - loaded

    return pick(
        generator,
        ("rod", rod),
        ("growth", lambda a: expit(4 * size * integral(a) - 1)),
        ("Duffing", lambda a: oscillator(a, x[1], 8 * size, 0.2, size)),
        ("saturation", lambda a: smooth(np.tanh(2 * size * a) + 0.3 * a**2)),
    )


def posed(description: str, draw: Draw, solve: Callable, train: np.ndarray, **options) -> Study:
    tests = {"familiar": draw(TESTED), "rougher": draw(TESTED, rough=True), "larger": 2 * draw(TESTED)}
    pairs = {name: (inputs, solve(inputs)) for name, inputs in tests.items()}
    return Study(f"{description}, {len(train)} functions", (train, solve(train)), pairs, **options)


def mapped(study: Study, change: Callable[[np.ndarray, np.ndarray], Pair]) -> Study:
    tests = {name: change(*pair) for name, pair in study.tests.items()}
    return replace(study, train=change(*study.train), tests=tests)


def on_a_line(
    generator: Generator, operator: Callable | None = None, count: int = 0, points: int = 0
) -> Study:
    x = np.linspace(0, 1, points or pick(generator, 40, 64, 100))
    operator = operator or pick(generator, linear_operator, nonlinear_operator)
    (family, draw), (name, solve) = curves(generator, x), operator(generator, x)
    return posed(f"{name} of {family}", draw, solve, draw(count or generator.integers(120, 600)))


def poisson(generator: Generator) -> Study:
    if generator.uniform() < 0.25:
        family, draw, solve = "2-D fields", periodic_fields(generator, 12, 2, cut=True), poisson_solver(12, 2)
    else:
        x = np.linspace(0, 1, pick(generator, 50, 64, 101, 128))
        (family, draw), solve = curves(generator, x), poisson_solver(len(x), 1)
    study = posed(f"Poisson of {family}", draw, solve, draw(generator.integers(60, 100)))
    return mapped(study, lambda inputs, outputs: (inputs.astype(np.float32), outputs.astype(np.float32)))


def scattered(generator: Generator) -> Study:
    study = on_a_line(generator)
    order = generator.random(study.train[1].shape).argsort(1)
    return replace(study, observed=np.sort(order[:, : generator.integers(8, 20)]))


def finer(generator: Generator) -> Study:
    """Fitted at every second point, and asked at all of them."""
    if generator.uniform() < 0.5:
        study = on_a_ring(generator, 64)
        return replace(study, train=(study.train[0][:, ::2], study.train[1][:, ::2]))
    study = on_a_line(generator, points=pick(generator, 65, 81))
    return replace(study, observed=np.arange(0, study.train[1].shape[1], 2))


def noisy(generator: Generator) -> Study:
    study, proportional = on_a_line(generator), generator.uniform() < 0.5
    level, spread = 10 ** generator.uniform(-2.5, -0.7), study.train[1].std()

    def measured(inputs: np.ndarray, outputs: np.ndarray) -> Pair:
        size = 0.2 * spread + abs(outputs) if proportional else spread
        return inputs, outputs + level * size * generator.standard_normal(outputs.shape)

    return mapped(study, measured)


def with_options(generator: Generator, **choices: tuple) -> Study:
    study = on_a_line(generator)
    return replace(
        study, options=study.options | {name: pick(generator, *own) for name, own in choices.items()}
    )


def few_functions(generator: Generator, low: int, high: int) -> Study:
    return replace(on_a_line(generator, count=generator.integers(low, high)), options={"steps": 200})


def few_of_a_small_family(generator: Generator) -> Study:
    """Mixtures of two or three fixed curves, so that even a few functions span every input direction.

    Training is long enough to fit those functions almost exactly, as a default fit does.
    """
    x = np.linspace(0, 1, 64)
    (family, curve), (name, solve) = curves(generator, x), nonlinear_operator(generator, x)
    size = generator.integers(2, 4)
    bases = curve(size), curve(size, rough=True)

    def draw(count: int, rough: bool = False) -> np.ndarray:
        return generator.standard_normal((count, size)) @ bases[rough] / size**0.5

    train = draw(generator.integers(5, 10))
    return posed(f"{name} of {size} {family} curves", draw, solve, train, options={"steps": 1500})


def nearly_equal(generator: Generator) -> Study:
    """A few dozen functions, each measured many times with small changes; or one that drifts slowly."""
    x = np.linspace(0, 1, 64)
    (family, draw), (name, solve) = curves(generator, x), nonlinear_operator(generator, x)
    distinct, each = generator.integers(25, 60), generator.integers(5, 15)
    if generator.uniform() < 0.6:
        train = draw(distinct).repeat(each, 0) + 10 ** generator.uniform(-3, -1.3) * draw(distinct * each)
        return posed(f"{name} of {family} in clusters", draw, solve, generator.permutation(train))
    weights = signal.windows.gaussian(4 * each, each / 2)[:, None]
    train = signal.convolve(draw((distinct + 4) * each), weights / np.linalg.norm(weights), "valid")
    return posed(f"{name} of drifting {family}", draw, solve, train)


def windows(generator: Generator) -> Study:
    """Overlapping windows of a driven oscillator's record. The tests are windows of other records."""
    size, stride = pick(generator, 32, 48, 64), pick(generator, 1, 2, 4, 8)
    frequency, damping, cubic = generator.uniform([0.2, 0.1, 0], [0.5, 0.5, 0.5])
    cutoff, length, settling = generator.uniform(0.1, 0.4), size * generator.integers(8, 40), 100

    def cut(length: int, stride: int, cutoff: float = cutoff, amplitude: float = 1.0) -> Pair:
        force = signal.lfilter(*signal.butter(2, cutoff), generator.standard_normal((1, settling + length)))
        force *= 0.5 * amplitude / cutoff**0.5
        records = force, oscillator(force, 1.0, frequency, damping, cubic)
        view = np.lib.stride_tricks.sliding_window_view
        return tuple(view(record[0, settling:], size)[::stride].copy() for record in records)

    train, tested = cut(length, stride), partial(cut, TESTED * size, size)
    order = generator.permutation(len(train[0])) if generator.uniform() < 0.5 else slice(None)
    tests = {"familiar": tested(), "rougher": tested(2 * cutoff), "larger": tested(amplitude=2.0)}
    description = f"windows of {size} every {stride} of {length} samples"
    model = pick(generator, DeepONet, DeepONet, SMALL_FNO)
    return Study(description, (train[0][order], train[1][order]), tests, model, {"steps": 400})


def evolution(generator: Generator, side: int) -> tuple[str, Callable]:
    """One step in time on a ring."""
    size, (k,) = generator.uniform(), wavenumbers(side, 1)

    def allen_cahn(fields: np.ndarray) -> np.ndarray:
        linear, state = 1 - (1 + 4 * size) * 1e-3 * k**2, fft.rfft(fields)
        step = exponential_stepper(linear, lambda own: -fft.rfft(fft.irfft(own) ** 3), 0.02)
        for _ in range(15):
            state = step(state)
        return fft.irfft(state)

    advection = partial(burgers.solve, viscosity=0.01 + 0.03 * size, time=0.1)
    return pick(generator, ("Burgers", advection), ("Allen–Cahn", allen_cahn))


def on_a_ring(generator: Generator, side: int = 0) -> Study:
    side = side or pick(generator, 32, 48)
    draw, (name, solve) = periodic_fields(generator, side, 1), evolution(generator, side)
    return posed(name, draw, solve, draw(generator.integers(150, 600)), model=SMALL_FNO)


def flow(generator: Generator, piecewise: bool) -> Study:
    side, contrast = pick(generator, 12, 16), generator.uniform(0.7, 1.3)
    draw = periodic_fields(generator, side, 2, cut=True)

    def coefficient(fields: np.ndarray) -> np.ndarray:
        return np.exp(contrast * (np.sign(fields) if piecewise else fields))

    options = {"model": SMALL_FNO, "options": {"steps": 400, "batch": 12}}
    train = draw(generator.integers(150, 700))
    study = posed(f"Darcy on {side}²", draw, lambda own: darcy.solve(coefficient(own)), train, **options)
    if piecewise:  # a larger field has the same signs
        del study.tests["larger"]
    return mapped(study, lambda inputs, outputs: (coefficient(inputs), outputs))


def stepped(description: str, draw: Draw, run: Callable, runs: int, frames: int) -> Study:
    def pair(starts: np.ndarray, frames: int) -> Pair:
        return starts, run(starts, frames + 1)[:, 1:]

    tests = {"familiar": draw(TESTED_RUNS), "larger": 1.5 * draw(TESTED_RUNS)}
    pairs = {name: pair(starts, ROLLED_OUT) for name, starts in tests.items()}
    train = pair(draw(runs), frames)
    return Study(f"{description}, {runs} runs", train, pairs, SMALL_FNO, {"steps": 600}, stepping=True)


def relaxing(generator: Generator) -> Study:
    draw, (name, step) = periodic_fields(generator, 32, 1), evolution(generator, 32)

    def run(starts: np.ndarray, frames: int) -> np.ndarray:
        states = [starts]
        while len(states) < frames:
            states.append(step(states[-1]))
        return np.stack(states, 1)

    return stepped(name, draw, run, generator.integers(20, 60), ROLLED_OUT)


def chaotic(generator: Generator, settled: bool) -> Study:
    """Kuramoto–Sivashinsky. On a ring of length 32, many runs end in steady cells."""
    length, share = (32.0, generator.uniform(0.25, 0.5)) if settled else (generator.uniform(21, 24), 0.0)
    run = partial(kuramoto_sivashinsky.solve, length=length, steps_a_frame=4)
    trial = run(random_field(generator, 240, 48, 1, tau=7, power=2.5), 260)
    change = np.diff(trial[:, -60:], axis=1).std((1, 2))
    calm, lively = (iter(trial[order, -60]) for order in (change.argsort(), (-change).argsort()))

    def draw(count: int) -> np.ndarray:
        return generator.permutation([next(calm if n < share * count else lively) for n in range(count)])

    study = stepped(f"Kuramoto–Sivashinsky, {share:.0%} settled", draw, run, generator.integers(20, 40), 40)
    # Only after longer training are the settled runs' errors far below the others'.
    return replace(study, options={"steps": 2000}) if settled else study


# Each kind's generator, and how many studies are drawn from it.
KINDS: dict[str, tuple[Callable[[Generator], Study], int]] = {
    "linear": (partial(on_a_line, operator=linear_operator), 4),
    "Poisson, single precision": (poisson, 6),
    "nonlinear": (partial(on_a_line, operator=nonlinear_operator), 4),
    "scattered points": (scattered, 3),
    "finer points": (finer, 3),
    "noisy": (noisy, 4),
    "α given": (partial(with_options, alpha=(0.5, 1.0, 1.25, 2.0)), 4),
    "under 10 functions": (partial(few_functions, low=2, high=10), 10),
    "under 10 functions of a small family": (few_of_a_small_family, 4),
    "10 to 40 functions": (partial(few_functions, low=10, high=41), 10),
    "nearly equal functions": (nearly_equal, 4),
    "overlapping windows": (windows, 5),
    "FNO on a ring": (on_a_ring, 3),
    "Darcy, log-normal": (partial(flow, piecewise=False), 3),
    "Darcy, piecewise": (partial(flow, piecewise=True), 2),
    "roll-out, relaxing": (relaxing, 2),
    "roll-out, chaotic": (partial(chaotic, settled=False), 2),
    "roll-out, partly settled": (partial(chaotic, settled=True), 2),
}


def study_of(seed: int, kind: str, number: int) -> Study:
    """Each has a random stream of its own, so that adding a kind changes no other."""
    return KINDS[kind][0](np.random.default_rng([seed, number, *kind.encode()]))
