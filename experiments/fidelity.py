"""Mixing fidelities, against two-stage kriging. Each study is kept as it ends, so a call can continue."""

import argparse
import json
import shlex
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from click.testing import CliRunner
from fidelity_peer import kriging, on_points, two_stage
from fidelity_problems import REVISED, UNSEEN, misleading
from matplotlib.figure import Figure
from record import RESULTS, record
from scipy.stats import gmean, qmc

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.fitting.fit import fitted
from pyro_ops.networks import cokriging
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, legend_above, prepared

COARSE, FINE, TESTS, SEEDS = 120, 8, 100, 2
KEPT = RESULTS / "fidelity-studies.jsonl"
PROBLEMS = UNSEEN | REVISED
COSTED, FIRST, COSTS, BUDGET = ["camel", "pipe", "throw", "column"], (20, 5), {"coarse": 1, "fine": 10}, 40
MISLED = ["piston", *COSTED, "Burgers (field)", "Branin"]
ACCURACY = f"""{COARSE} coarse and {FINE} fine runs (`experiments/fidelity_problems.py`). The first eight
problems played no part in the model's design, and the last five led to its linear hypothesis and its odds
against help. On the eight, the linear hypothesis makes no difference. The fields have a mesh for each level.
Each problem has {SEEDS} Latin hypercubes of coarse runs, and each of those two sets of fine runs: a hypercube
of their own, and {FINE} of the coarse designs. Errors are root mean squares on {TESTS} new fine runs, over
their variation, and are averaged geometrically. Two-stage kriging is scikit-learn's, with a Matérn-5/2 length
scale for each input: the coarse runs' principal components, then a least-squares factor, then what is left of
the fine runs. Ours is `fit` with `readout=False`. "Stated" is the cross-validated error that `fit`
printed."""
MISLEADING = f"""The same {COARSE} coarse runs, but the fine level is the solver with its inputs rotated and
reversed, so that the coarse runs describe another function. Each error is over that of the kernel model on
the {FINE} fine runs alone. "Warned" counts the studies in which `fit` said that the coarse runs do not
predict the fine ones. "At even odds" drops the prior odds of 10 to 1 against their helping."""
COST = f"""From {FIRST[0]} coarse and {FIRST[1]} fine runs, one batch that costs {BUDGET}, where a fine run
costs {COSTS["fine"]} coarse ones. The designs are `suggest`'s in each case, and only their levels differ. The
figures are errors on new fine runs after the batch, over the error before it. There is one study a
problem."""
INDENTATION = """Lu and others' (2020) finite-element runs of an indenter: 100 axisymmetric ones, and 14 in
three dimensions. The first 8 of those 14 are fitted, by `pyro-ops {fit}`. `pyro-ops predict` then gives the
other 6. Errors are root mean squares of the relative error, in per cent. "Alone" leaves out `--cheaper`.
Two-stage kriging reads the same logarithms. The axisymmetric study has those 6 materials too, and "as they
are" takes its results for the answer."""


def solved(solver, designs, fine):
    """The points, if the result is a field, and the values at them."""
    results = [solver(unit, fine) for unit in designs]
    if isinstance(results[0], tuple):
        return results[0][0], np.array([values for _, values in results])
    return None, np.array(results)[:, None]


def hypercube(name, runs, seed):
    return qmc.LatinHypercube(PROBLEMS[name][1], seed=seed).random(runs)


def fit_levels(solver, coarse, fine, known):
    """`known` keeps the coarse level's fit, which is the same whatever the fine runs are."""

    def once(*arguments):
        if len(coarse) not in known:
            known[len(coarse)] = fitted(*arguments)
        return known[len(coarse)]

    (points, values), (fine_points, fine_values) = solved(solver, coarse, False), solved(solver, fine, True)
    inputs = pd.DataFrame(np.vstack([coarse, fine])).add_prefix("x")
    inputs["mesh"] = ["coarse"] * len(coarse) + ["fine"] * len(fine)
    if points is None:
        data = pyro_ops.Data(inputs, outputs=np.vstack([values, fine_values])[:, 0])
    else:
        data = pyro_ops.Data(
            inputs, [points] * len(coarse) + [fine_points] * len(fine), [*values, *fine_values]
        )
    with mock.patch("pyro_ops.fitting.fidelity.fitted", once):
        return pyro_ops.fit(
            pyro_ops.MultiFidelity(data, fidelity="mesh:fine", readout=False), data, progress=False
        )


def ablated(odds, *arguments):
    """`fit_levels`, with these prior odds for the inherited kernel, the linear one and the rival."""

    def hypotheses(*given, usual=cokriging._hypotheses):
        return [own._replace(odds=new) for own, new in zip(usual(*given), odds, strict=True) if new]

    with mock.patch.object(cokriging, "_hypotheses", hypotheses):
        return fit_levels(*arguments)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def scored(posterior, tests, truth):
    prediction = posterior.predict(tests)
    mean, lower, upper = (
        getattr(prediction, part).reshape(truth.shape) for part in ("mean", "lower", "upper")
    )
    inside = ((lower <= truth) & (truth <= upper))[:, truth.std(0) > 0]  # a wall is covered at any width
    return {
        "error": rms(mean - truth),
        "coverage": float(inside.mean()),
        "width": rms((upper - lower) / 3.92),
    }


def studies(name, seed):
    solver, coarse, tests, known = (
        PROBLEMS[name][0],
        hypercube(name, COARSE, seed),
        hypercube(name, TESTS, 99),
        {},
    )
    (points, values), (fine_points, truth) = solved(solver, coarse, False), solved(solver, tests, True)
    first_stage = kriging(coarse, values)

    def peer(own, fine):
        return two_stage(
            lambda new: on_points(first_stage(new), points, fine_points), fine, solved(own, fine, True)[1]
        )

    for fine in (hypercube(name, FINE, 10 + seed), coarse[:FINE]):
        began, posterior = time.process_time(), fit_levels(solver, coarse, fine, known)
        row = {"kind": "accuracy", "seconds": time.process_time() - began, **scored(posterior, tests, truth)}
        row |= {"peer": rms(peer(solver, fine)(tests) - truth), "variation": rms(truth - truth.mean(0))}
        row |= {"stated": posterior.summary["validation"]["rmse"], "warned": warned(posterior)}
        if name in UNSEEN:
            row["ablated"] = scored(ablated((0.1, 0, 1), solver, coarse, fine, known), tests, truth)["error"]
        if name == "Burgers (field)" and not seed:
            prediction = posterior.predict(tests[:1])
            curves = [points[:, 0], solver(tests[0], False)[1], fine_points[:, 0], truth[0]]
            curves += [prediction.mean[0], prediction.lower[0], prediction.upper[0]]
            row["curves"] = [curve.astype(float).round(4).tolist() for curve in curves]
        yield row
    if name in MISLED:
        other, fine = misleading(solver), hypercube(name, FINE, 10 + seed)
        truth, results = solved(other, tests, True)[1], solved(other, fine, True)[1]
        data = pyro_ops.Data(fine, fine_points, results[:, 0] if points is None else results)
        alone = pyro_ops.fit(pyro_ops.KernelDeepONet(data), data, progress=False)
        posterior = fit_levels(other, coarse, fine, known)
        row = {"kind": "misleading", **scored(posterior, tests, truth), "warned": warned(posterior)}
        even = ablated((0.5, 0.5, 1), other, coarse, fine, known)
        yield row | {
            "ablated": scored(even, tests, truth)["error"],
            "warned at even odds": warned(even),
            "alone": scored(alone, tests, truth)["error"],
            "peer": rms(peer(other, fine)(tests) - truth),
        }


def warned(posterior):
    return any(kind == "unhelpful-level" for kind, *_ in posterior.summary["cautions"])


def batches(name, seed):
    solver, tests, known = PROBLEMS[name][0], hypercube(name, TESTS, 99), {}
    coarse, fine = hypercube(name, FIRST[0], seed), hypercube(name, FIRST[1], 10 + seed)
    truth, posterior = solved(solver, tests, True)[1], fit_levels(solver, coarse, fine, known)
    runs, row = posterior.suggest(BUDGET, costs=COSTS), {"before": scored(posterior, tests, truth)["error"]}
    designs = runs.drop(columns="mesh").to_numpy()
    for policy, levels in {
        "fine": ["fine"] * BUDGET,
        "coarse": ["coarse"] * BUDGET,
        "chosen": runs.mesh,
    }.items():
        taken, left = {"coarse": [*coarse], "fine": [*fine]}, BUDGET
        for design, level in zip(designs, levels, strict=True):
            if COSTS[level] <= left:
                taken[level].append(design)
                left -= COSTS[level]
        kept = known if len(taken["coarse"]) == len(coarse) else {}
        row[policy] = scored(fit_levels(solver, *map(np.array, taken.values()), kept), tests, truth)["error"]
    yield row | {
        "kind": "cost",
        "runs": [len(own) - first for own, first in zip(taken.values(), FIRST, strict=True)],
    }


def measured(measure, names, seeds):
    """Every row of those studies, from the file where it has them."""
    for name, seed in product(names, range(seeds)):
        key = {"study": measure.__name__, "problem": name, "seed": seed}
        if not any(key.items() <= row.items() for row in kept_rows()):
            lines = [json.dumps(key | row) + "\n" for row in measure(name, seed)]
            with KEPT.open("a") as file:
                file.writelines(lines)
    return pd.DataFrame([row for row in kept_rows() if row["study"] == measure.__name__])


def kept_rows():
    return [json.loads(line) for line in KEPT.read_text().splitlines()] if KEPT.exists() else []


def accuracy():
    every = measured(studies, PROBLEMS, SEEDS)
    table, misled = (every[every.kind == kind] for kind in ("accuracy", "misleading"))
    unseen, revised = (table[table.problem.isin(names)] for names in (UNSEEN, REVISED))
    groups = [*unseen.groupby("problem", sort=False), ("**all held out**", unseen)]
    rows = [
        {
            "problem": name,
            "error": gmean(own.error / own.variation),
            "over two-stage kriging's": gmean(own.error / own.peer),
            "in the worst study": (own.error / own.peer).max(),
            "without the linear hypothesis": gmean(own.ablated / own.peer)
            if own.ablated.count() == len(own)
            else None,
            "coverage": own.coverage.mean(),
            "least coverage": own.coverage.min(),
            "std over error": gmean(own.width / own.error),
            "stated over true error": gmean(own.stated / own.error),
            "warned": int(own.warned.sum()),
        }
        for name, own in [*groups, *revised.groupby("problem", sort=False), ("**all**", table)]
    ]
    record("144-fidelity", "Cheap runs that help dear ones", ACCURACY, rows)
    rows = [
        {
            "problem": name,
            "error": gmean(own.error / own.alone),
            "in the worst study": (own.error / own.alone).max(),
            "two-stage kriging's error": gmean(own.peer / own.alone),
            "coverage": own.coverage.mean(),
            "warned": f"{own.warned.sum()} of {len(own)}",
            "worst error at even odds": (own.ablated / own.alone).max(),
            "warned at even odds": int(own["warned at even odds"].sum()),
        }
        for name, own in [*misled.groupby("problem", sort=False), ("**all**", misled)]
    ]
    draw(table)
    record("145-fidelity-misleading", "Cheap runs that mislead", MISLEADING, rows)


def draw(table):
    figure = Figure((8.6, 3.6), layout="constrained")
    example, ratios = figure.subplots(1, 2)
    x, coarse, fine_x, truth, mean, lower, upper = table.curves.dropna().iloc[0]
    prepared(example, "x", "Burgers' solution, for a new design")
    example.plot(x, coarse, "o-", color=GREY, markersize=3, linewidth=1, label="coarse")
    example.plot(fine_x, truth, color=INK, linewidth=1, label="fine")
    example.plot(fine_x, mean, "--", color=ORANGE, label="predicted")
    example.fill_between(fine_x, lower, upper, color=ORANGE, alpha=0.3, linewidth=0, label="95%")
    legend_above(example)
    prepared(ratios, "error over two-stage kriging's, in each study", "")
    ratios.semilogx(table.error / table.peer, table.problem, "o", color=BLUE, alpha=0.7)
    ratios.axvline(1, color=GREY, linewidth=1)
    ratios.set_xticks([0.2, 0.5, 1, 2, 5], ["0.2", "0.5", "1", "2", "5"])
    ratios.minorticks_off()
    ratios.invert_yaxis()
    figure.savefig(RESULTS / "144-fidelity.png", dpi=110)


def cost():
    rows = [
        {"problem": own.problem, "all fine": own.fine / own.before, "all coarse": own.coarse / own.before}
        | {"with --cost": own.chosen / own.before, "which chose": "{} coarse, {} fine".format(*own.runs)}
        for own in measured(batches, COSTED, 1).itertuples()
    ]
    means = {name: gmean([row[name] for row in rows]) for name in ("all fine", "all coarse", "with --cost")}
    record("145-fidelity-cost", "Choosing each run's level", COST, [*rows, {"problem": "all"} | means])


def indentation(folder):
    def command(line):
        words = [str(folder / word) if (folder / word).is_file() else word for word in shlex.split(line)]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        print(result.stdout, *(line for line in result.stderr.splitlines() if "Warning" in line), sep="\n")
        assert result.exit_code == 0, result.stderr

    fit = "fit Berkovich.csv --select 0:8 --inputs 0:3 --outputs 3:6 --log E --log sy --log outputs"
    cheaper, predictions = " --cheaper FEM_70deg.csv", {}
    with tempfile.TemporaryDirectory() as out:
        for name, extra in {"ours": cheaper, "alone": ""}.items():
            command(f"{fit}{extra} --out {out}/{name}")
            command(f"predict {out}/{name} Berkovich.csv --select 8:14 --inputs 0:3 --out {out}/{name}.npz")
            predictions[name] = dict(np.load(f"{out}/{name}.npz"))
    fine, coarse = (pd.read_csv(folder / name, index_col=0) for name in ("Berkovich.csv", "FEM_70deg.csv"))
    inputs = [np.column_stack([own.n, np.log(own.iloc[:, 1:3])]) for own in (coarse, fine)]
    inputs, rows = [(own - inputs[0].min(0)) / np.ptp(inputs[0], axis=0) for own in inputs], []
    for channel, name in enumerate(fine.columns[3:]):
        truth, (cheap, dear) = fine[name][8:], (np.log(own[[name]].to_numpy()) for own in (coarse, fine))
        mean, lower, upper, alone = (
            predictions[model][part].reshape(6, 3)[:, channel]
            for model, part in [("ours", "mean"), ("ours", "lower"), ("ours", "upper"), ("alone", "mean")]
        )
        peer = np.exp(two_stage(kriging(inputs[0], cheap), inputs[1][:8], dear[:8])(inputs[1][8:]))[:, 0]
        answers = {
            "ours": mean,
            "alone": alone,
            "two-stage kriging": peer,
            "as they are": coarse[name][truth.index],
        }
        row = {"result": name} | {how: 100 * rms(own / truth - 1) for how, own in answers.items()}
        rows.append(row | {"inside the 95% interval": f"{truth.between(lower, upper).sum()} of 6"})
    record(
        "146-fidelity-indentation", "A real study at two levels", INDENTATION.format(fit=fit + cheaper), rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "cost", "indentation"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data/indentation"))
    options = parser.parse_args()
    if options.part == "indentation":
        indentation(options.data)
    else:
        warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)
        {"accuracy": accuracy, "cost": cost}[options.part]()
