"""Write the README's figures from the recorded results."""

import re

from record import ROOT, rows_of

README = ROOT / "README.md"
PEERS = ("Ours", "neuraloperator's FNO", "PCA and a Gaussian process", "Least squares")
FAILS_BELOW = 0.9


def row_of(name: str, **wanted: object) -> dict:
    (row,) = (row for row in rows_of(name) if wanted.items() <= row.items())
    return row


def short(value: float) -> str:
    return re.sub(r"e-0?", "e-", f"{value:.0e}") if 0 < value < 1e-4 else f"{float(f'{value:.2g}'):g}"


def scored(label: str, values: list[float | None], best=min) -> str:
    winner = best(value for value in values if value is not None)
    cells = [
        "" if value is None else f"**{short(value)}**" if value == winner else short(value)
        for value in values
    ]
    return f"| {label} | {' | '.join(cells)} |"


def heading(label: str) -> str:
    return f"| *{label}* |" + " |" * len(PEERS)


def trust() -> list[str]:
    studies, networks = row_of("01-trust-studies", studies="all"), row_of("25-trust-networks", kind="all")
    shifted = row_of("26-trust-networks-shifted", kind="all")
    return [
        "| | Ours | scikit-learn's Gaussian process |",
        "|---|---|---|",
        f"| *[{studies['count']} random design studies](docs/results/trust-studies.md)* | | |",
        f"| Coverage of the 95% interval | {studies['coverage']:.2f} | {studies['GP coverage']:.2f} |",
        f"| Silent failures | {studies['silent']:.1%} | {studies['GP silent']:.1%} |",
        f"| Width over error (ideally 1.5) | {studies['width']:.1f} | {studies['GP width']:.1f} |",
        f"| *[{networks['studies']} random operator problems](docs/results/trust-networks.md)* | | |",
        f"| Coverage of the 95% interval | {networks['coverage']:.2f} | |",
        f"| Silent failures | {networks['silent failures']:.1%} | |",
        f"| Shifted inputs covered under 0.7 and not flagged | {shifted['missed silently']:.1%} | |",
    ]


def errors() -> list[str]:
    lines = [f"| | {' | '.join(PEERS)} |", "|---" * (1 + len(PEERS)) + "|"]
    lines.append(
        heading("[Design studies](docs/results/design-studies.md): error over the variation between runs")
    )
    studies = rows_of("16-design")
    ranked = sorted(studies, key=lambda row: row["error"] / row["Gaussian process"])
    for rank, row in {"best": ranked[0], "median": ranked[len(ranked) // 2], "worst": ranked[-1]}.items():
        label = f"Our {rank} of {len(ranked)} results: {row['set'].replace(' ×', ' runs of')} inputs"
        lines.append(scored(label, [row["error"], None, row["Gaussian process"], row["least squares"]]))
    lines.append(heading("[Fields on grids](docs/results/grids.md): relative error"))
    for name, label, column, best in (
        ("burgers", "Burgers", "error", min),
        ("darcy", "Darcy", "error", min),
        ("navier-stokes", "Navier–Stokes", "error", min),
        ("kuramoto-sivashinsky", "Kuramoto–Sivashinsky: steps with under 10% error", "steps under 10%", max),
    ):
        ours, peer, linear = (
            row_of("15-grids", problem=name, model=model)[column]
            for model in ("ours", "neuraloperator", "least-squares")
        )
        lines.append(scored(label, [ours, peer, None, linear], best))
    lines.append(heading("[Shapes that change](docs/results/shapes.md): relative error"))
    for row in rows_of("120-shapes"):
        if peer := row.get("peer's error"):
            lines.append(scored(f"`{row['problem']}`", [row["error"], peer, None, None]))
    lines.append(heading("[Function to function](docs/results/deeponet.md): normalised squared error"))
    for row in rows_of("10-deeponet"):
        if row["paper's NMSE"] or row["problem"] == "swinging-pendulum":
            lines.append(scored(row["problem"].capitalize(), [row["NMSE"], None, None, row["least squares"]]))
    return lines


def records() -> list[str]:
    lines = [
        "| [Records in time](docs/results/records.md): median error of a free run | Ours | An LSTM | NARX |"
    ]
    lines.append("|---|---|---|---|")
    errors = {(row["set"], row["test"], row["model"]): row["median error"] for row in rows_of("130-records")}
    for label, name, test in (
        ("Silverbox, measured (mV)", "silverbox", "multisine"),
        ("Cascaded tanks, measured (V)", "tanks", "test"),
        ("EMPS, measured (mm)", "emps", "pulses"),
        ("Bouc–Wen (10⁻⁵ m)", "bouc-wen", "multisine"),
        ("300 ground motions (%)", "ground-motions", "as long"),
    ):
        lines.append(
            scored(label, [errors.get((name, test, model)) for model in ("state-space", "lstm", "narx")])
        )
    return lines


def duration(row: dict) -> str:
    cores = max(1, round(row["fit CPU s"] / row["fit wall s"]))
    # From the CPU time, since other jobs may have shared those cores.
    return f"{row['fit CPU s'] / cores / 60:.0f} minutes on {cores} core{'s' * (cores > 1)}"


def images_and_speed() -> list[str]:
    cifar, mnist = (row_of("30-sde-defaults", data=name) for name in ("CIFAR-10", "MNIST"))
    deterministic = row_of("33-sde-mean", data="CIFAR-10")
    regret = row_of("140-optimise-regret", problem="all")["ours over BoTorch"]
    safe = row_of("141-optimise-safe", runs="all")["share safe"]
    intervals, mean = (
        row_of("75-speed-prediction", functions=1, result=result, at="the same points")["now (ms)"]
        for result in ("intervals", "mean")
    )
    return [
        f"- The default [image classifier](docs/results/images.md) gets {cifar['accuracy']:.1%} on CIFAR-10"
        f" in {duration(cifar)}, and {mnist['accuracy']:.1%} on MNIST in {duration(mnist)}."
        f" The paper's {cifar['published accuracy']:.1%} on CIFAR-10 is from another network, and our gain is"
        f" not from the stochastic layers: at σ = 0 ours scores {deterministic['accuracy']:.1%}.",
        f"- [Optimising under limits](docs/results/decisions.md) left {regret:.2f} times the regret of"
        f" BoTorch's loop after 30 runs, and {safe:.0%} of the designs that `best` called safe were so.",
        f"- A DeepONet [predicts](docs/results/speed.md#prediction) one function in {intervals:.0f} ms with"
        f" intervals, and in {mean:.1g} ms without.",
    ]


def extent(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{pick(values):.2f}" for pick in (min, max)))


def familiar() -> list[str]:
    fields = [
        row["coverage"]
        for name in ("11-error-bars", "15-grids", "20-public-data")
        for row in rows_of(name)
        if "coverage" in row
    ]
    studies = [row["field"] for row in rows_of("16-design")]
    return [
        f"On new inputs like the training ones, the 95% interval covered {extent(fields)} of the values.",
        f"In design studies it covered {extent(studies)}: with a few dozen runs it is often too wide.",
    ]


def problem_of(label: str) -> str:
    """Without a design study's size, as in "heat source, 40 × 5"."""
    return re.sub(r", \d+ × \d+$", "", label).replace(",", ":")


def failures() -> list[str]:
    lines = ["| Where | On | Coverage |", "|---|---|---|"]
    for label, name, key, column in (
        ("A DeepONet, on rougher inputs", "11-unfamiliar", "problem", "rough coverage"),
        ("A DeepONet, on another kernel's inputs", "11-unfamiliar", "problem", "RQ coverage"),
        ("A DeepONet, at twice the amplitude", "11-unfamiliar", "problem", "large coverage"),
        ("An FNO, on larger or rougher inputs", "15-grids", "problem", "shifted coverage"),
        ("The shape model, on more holes or lobes", "120-shapes", "problem", "shifted coverage"),
        ("The peak on a new shape", "120-shapes", "problem", "peak coverage"),
        ("Eight fine runs, with coarse ones", "144-fidelity", "problem", "coverage"),
        ("Familiar inputs in the trust benchmark", "25-trust-networks", "kind", "coverage"),
        ("Designs in the trust benchmark", "01-trust-studies", "studies", "coverage"),
        ("An `sde-deeponet`, on rougher inputs", "50-sde-deeponet", "problem", "rough coverage"),
        ("`--guide mean-field`, on rougher inputs", "13-guides", "problem", "mean-field, rough"),
        ("A briefly trained DeepONet, on rougher inputs", "13-guides", "problem", "gauss-newton, rough"),
        ("A peak in a design study, by `--reduce max`", "16-design", "set", "maximum"),
        ("The same, from `samples`", "16-design", "set", "by samples"),
        ("A DeepONet's absolute peak, from `samples`", "11-error-bars", "problem", "peak"),
        ("A DeepONet's maximum, from `samples`", "11-error-bars", "problem", "maximum"),
    ):
        rows = [row for row in rows_of(name) if row.get(column) is not None]
        if not rows:
            raise KeyError(f"{name} has no column {column!r}")
        if failed := [row for row in rows if row[column] < FAILS_BELOW]:
            names = ", ".join(dict.fromkeys(problem_of(row[key]) for row in failed))
            coverage = extent([row[column] for row in failed])
            lines.append(f"| {label} | {'every problem' if failed == rows else names} | {coverage} |")
    return lines


def readme() -> str:
    text = README.read_text(encoding="utf-8")
    for part in (trust, errors, records, images_and_speed, familiar, failures):
        start, end = f"<!-- experiments/headline.py: {part.__name__} -->\n", "<!-- end -->"
        before, after = text.split(start)
        text = before + start + "\n" + "\n".join(part()) + "\n\n" + after[after.index(end) :]
    return text


if __name__ == "__main__":
    README.write_text(readme(), encoding="utf-8")
