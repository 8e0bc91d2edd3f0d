"""Error against wall time."""

import time
import warnings

import joblib
import speed_deepxde
import speed_paper
from matplotlib.figure import Figure
from measure import PAPER_ALPHA, held_out
from paper_figures import PROBLEMS as PAPERS_PROBLEMS
from paper_figures import papers_best
from record import RESULTS, record, recorded
from tqdm.auto import tqdm

import pyro_ops
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, prepared
from pyro_ops.problems import PROBLEMS

SECONDS_TO_THE_PAPER, TIMES_SOONER = 15, 5
TARGET_BUDGET, TARGET_SEEDS, RACE_BUDGETS = 6, 3, (2, 5, 12)
RACE = "71-speed-race"


def ours(name: str, settings: list[dict]) -> list[dict]:
    """A whole fit for each of the settings."""
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    problem, test = PROBLEMS[name], held_out(name)
    train, fits = problem.sample(), []
    pyro_ops.fit(pyro_ops.DeepONet(train[:20], width=4), train[:20], steps=2, progress=False)  # imports
    for options in settings:
        began = time.monotonic()
        model = pyro_ops.DeepONet(train, periodic=problem.periodic)
        posterior = pyro_ops.fit(model, train, progress=False, **options)
        seconds, scores = time.monotonic() - began, posterior.evaluate(test, draws=16)
        if posterior.summary["interrupted"]:
            raise KeyboardInterrupt
        fit = {"seconds": seconds, "steps": posterior.summary["steps"]}
        fits.append(fit | {"NMSE": scores["nmse"], "coverage": scores["coverage"]})
    return fits


def target(options) -> None:
    budget = TARGET_BUDGET * options.scale
    method = f"""The default model with `max_seconds={budget:g}`, against the best of the paper's Table 2.
    Each column is the worst of {TARGET_SEEDS} seeds. Seconds are the whole fit: building, training, the
    Gauss–Newton guide and calibration, but not Python's imports. Coverage is of the 95% interval. The target
    is {SECONDS_TO_THE_PAPER} s."""
    for name in tqdm([name for name in options.problems if name in PAPERS_PROBLEMS], "target"):
        best = papers_best(name)[1]
        fits = ours(name, [{"max_seconds": budget, "seed": seed} for seed in range(TARGET_SEEDS)])
        worst = {"seconds": max, "steps": min, "NMSE": max, "coverage": min}
        fit = {column: pick(fit[column] for fit in fits) for column, pick in worst.items()}
        met = fit["NMSE"] <= best and fit["seconds"] <= SECONDS_TO_THE_PAPER
        row = {"problem": name, "paper's best NMSE": best, **fit, "target": "met" if met else "missed"}
        record("70-speed-target", "Time to the paper's best error", method, [row], ("problem",))


def deepxde(name: str, seconds: float, pilot: float) -> tuple[str, list, dict]:
    problem = PROBLEMS[name]
    train, validation = problem.sample(), held_out(name, seed=1)
    pilots = {
        recipe: min(nmse for _, nmse in speed_deepxde.curve(problem, train, validation, recipe, pilot))
        for recipe in speed_deepxde.RECIPES
    }
    # Second-order methods start slowly, so the best of them runs the whole distance too.
    stages = speed_deepxde.RECIPES
    finalists = [
        min((recipe for recipe in stages if (len(stages[recipe]) > 1) == second_order), key=pilots.get)
        for second_order in (False, True)
    ]
    curves = {own: speed_deepxde.curve(problem, train, held_out(name), own, seconds) for own in finalists}
    finals = {own: min(nmse for _, nmse in curves[own]) for own in finalists}
    recipe = min(finals, key=finals.get)
    pilots |= dict(zip(("final: Adam alone", "final: second-order"), finals.values(), strict=True))
    return recipe, curves[recipe], pilots


def _ours(name: str, scale: float) -> list[dict]:
    budgets = [*(scale * budget for budget in RACE_BUDGETS), None if scale == 1 else 60 * scale]
    return ours(name, [{"max_seconds": budget} for budget in budgets])


def _paper(name: str, seconds: float) -> tuple[list, int]:
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
    problem = PROBLEMS[name]
    return speed_paper.curve(problem, problem.sample(), held_out(name), PAPER_ALPHA[name], seconds)


def race(options) -> None:
    seconds, pilot = 120 * options.scale, options.pilot_seconds * options.scale
    tasks = [joblib.delayed(deepxde)(name, seconds, pilot) for name in options.problems]
    tasks += [joblib.delayed(_ours)(name, options.scale) for name in options.problems]
    tasks += [joblib.delayed(_paper)(name, seconds) for name in options.problems]
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        results = joblib.Parallel(2, return_as="generator", batch_size=1)(tasks)
        results = list(tqdm(results, "race", len(tasks)))
    count, rows, pilot_rows = len(options.problems), [], []
    figure = Figure((max(7, 2.9 * count), 3.5), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for number, (name, ax) in enumerate(zip(options.problems, axes, strict=True)):
        (recipe, curve, pilots), fits, (plain, steps) = results[number::count]
        when, theirs = min(curve, key=lambda point: point[1])
        reached = min((fit["seconds"] for fit in fits if fit["NMSE"] <= theirs), default=None)
        sooner = reached and when / reached
        row = {"problem": name, "DeepXDE optimiser": recipe, "DeepXDE NMSE": theirs, "DeepXDE seconds": when}
        row |= {"ours matches by (s)": reached, "times sooner": sooner}
        row |= {"target": "met" if (sooner or 0) >= TIMES_SOONER else "missed"}
        row |= {f"our default {key}": fits[-1][key] for key in ("NMSE", "seconds")}
        rows.append(row | {"paper's recipe NMSE": min(nmse for _, nmse in plain), "its steps": steps})
        pilot_rows.append({"problem": name, **pilots})
        _draw(ax, name, curve, fits, plain)
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    if count == len(PROBLEMS) or not recorded(RACE):
        figure.savefig(RESULTS / f"{RACE}.png", dpi=90)
    method = f"""One run each, two at a time on one core each. DeepXDE (PyTorch) trains a point estimate
    for {seconds:g} s and is credited with its lowest test error. It gets the same observations,
    standardised, in its Cartesian-product DeepONet with a masked loss: width 64, depth 4, SiLU, and
    Fourier features on a periodic axis. Ours are whole fits, error bars included, with `max_seconds` of
    {", ".join(map(str, RACE_BUDGETS))} and no limit, so "times sooner" is a lower bound; its target is
    {TIMES_SOONER}. The paper's recipe is stock `SVI`, `AutoNormal` and Adam on `preset="paper"`, with 25
    particles on the full batch. It too gets {seconds:g} s, which is a small part of its 10,000 steps, and it
    has the benefit of our forward pass, initial values and standardisation."""
    record(RACE, "Error against wall time, beside DeepXDE", method, rows, ("problem",))
    method = f"""NMSE on separate validation functions after {pilot:g} s. The best Adam and the best
    second-order recipe then run for {seconds:g} s, and the one with the lower test error is DeepXDE's entry.
    Adam has minibatches and a cosine decay; L-BFGS and NNCG take the full batch."""
    record("72-speed-optimisers", "Choosing DeepXDE's optimiser", method, pilot_rows, ("problem",))


def _draw(ax, name: str, curve: list, fits: list[dict], plain: list) -> None:
    prepared(ax, "seconds", "test NMSE").set_title(name, size="medium")
    ax.loglog(*([fit[key] for fit in fits] for key in ("seconds", "NMSE")), "o-", color=BLUE, label="ours")
    ax.plot(*zip(*curve, strict=True), color=ORANGE, label="DeepXDE")
    ax.plot(*zip(*plain, strict=True), color=INK, label="the paper's recipe")
    if name in PAPERS_PROBLEMS:
        ax.axhline(papers_best(name)[1], color=GREY, linestyle="--", label="the paper's best")
