"""Result files, and the pages under docs/results/ made from them. Run this file to write those again."""

import json
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "experiments" / "results"
# Each page's title, and the numbers with which its result files begin.
TOPICS = {
    "trust-studies": ("The trust benchmark: design studies", [1, 2]),
    "deeponet": ("The DeepONet", [*range(10, 15), *range(20, 25), *range(51, 60)]),
    "grids": ("Fields on grids", [15, 18, 19]),
    "design-studies": ("Design studies", [16, 17]),
    "trust-networks": ("The trust benchmark: networks", [*range(25, 30)]),
    "images": ("Image classifiers", [*range(30, 35), 37, 38]),
    "sde-networks": ("Infinitely deep networks", [35, 36, 39, 50]),
    "nuts": ("Against NUTS, and an inverse problem", [*range(40, 50)]),
    "alpha-vi": ("The α-VI paper's study", [*range(60, 70)]),
    "physics": ("Equations as evidence", [*range(110, 120)]),
    "shapes": ("Shapes that change", [*range(120, 130)]),
    "any-network": ("Your own network", [*range(100, 105)]),
    "records": ("Records in time", [*range(130, 140)]),
    "decisions": ("Optimising, mixing fidelities and inferring inputs", [*range(140, 150)]),
    "speed": ("Speed and memory", [*range(70, 100)]),
    "priors-and-data": ("Priors, and data larger than memory", [*range(105, 110)]),
}
INTRODUCTION = """# Results

Every measured figure, under its method and above the command, commit and hardware that gave it. Most are
single runs, on a machine that other jobs shared, so times are CPU seconds unless a table says otherwise. Even
those vary by about a fifth with the load, and so do the steps that a peer gets from a budget in seconds.
Compare times only within one run: machines with the same processor name differ by more than that.

`python experiments/rerun.py [TOPIC…]` repeats the commands, which takes hours for all of them. It needs the
extra `experiments`, and the public data sets at the paths that the commands name. The figures are kept in
`experiments/results/`, and `python experiments/record.py` writes these pages from there."""


def _commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return found or "an unknown commit"  # in a copy that is no clone


COMMIT = _commit()  # at import, so that it names the code that ran


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    return f"{cpu}, {torch.get_num_threads()} of {os.cpu_count()} cores, torch {torch.__version__}"


def rows_of(name: str) -> list[dict]:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8"))["rows"] if path.exists() else []


def recorded(name: str) -> list[dict]:
    """The rows measured so far at this commit, so that a long experiment can continue."""
    return [row for row in rows_of(name) if row["run"]["commit"] == COMMIT]


def record(name: str, title: str, method: str, rows: list[dict], key: tuple[str, ...] = ()) -> None:
    """Write experiments/results/NAME.json. With `key`, only rows that match in those columns are replaced."""
    command = shlex.join(["python", os.path.relpath(sys.argv[0], ROOT), *sys.argv[1:]])
    run = {"commit": COMMIT, "hardware": _hardware(), "command": command}
    rows = [{column: _rounded(value) for column, value in row.items()} | {"run": run} for row in rows]
    if key:
        rows = list({tuple(row[column] for column in key): row for row in rows_of(name) + rows}.values())
    lines = ",\n".join(f"  {json.dumps(row, ensure_ascii=False)}" for row in rows)
    head = json.dumps({"title": title, "method": " ".join(method.split())}, ensure_ascii=False)[:-1]
    (RESULTS / f"{name}.json").write_text(f'{head}, "rows": [\n{lines}\n]}}\n', encoding="utf-8")
    write_pages()


def _rounded(value: object) -> object:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4g}"
    return "" if value is None else str(value)


def results_of(topic: str) -> dict[str, dict]:
    numbers = TOPICS[topic][1]
    paths = [path for path in sorted(RESULTS.glob("*.json")) if int(path.name.split("-")[0]) in numbers]
    return {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}


def _section(name: str, result: dict) -> list[str]:
    rows = result["rows"]
    columns = list(dict.fromkeys(column for row in rows for column in row if column != "run"))
    table = [columns, ["---"] * len(columns), *([_cell(row.get(c)) for c in columns] for row in rows)]
    lines = ["", f"## {result['title']}", "", result["method"], ""]
    lines += ["| " + " | ".join(line) + " |" for line in table]
    lines += ["", *dict.fromkeys("- `{command}` at {commit}; {hardware}".format(**r["run"]) for r in rows)]
    for picture in sorted(RESULTS.glob(f"{name}*.png")):
        lines += ["", f"![{picture.stem}](../../experiments/results/{picture.name})"]
    return lines


def pages() -> dict[Path, str]:
    folder, index, written = (
        ROOT / "docs" / "results",
        [INTRODUCTION, "", "| Topic | Tables |", "|---|---|"],
        {},
    )
    for topic, (title, _) in TOPICS.items():
        results = results_of(topic)
        page = [f"# {title}", "", "One topic of the [results](../results.md)."]
        page += [line for name, result in results.items() for line in _section(name, result)]
        written[folder / f"{topic}.md"] = "\n".join(page) + "\n"
        titles = "; ".join(result["title"] for result in results.values())
        index.append(f"| [{topic}](results/{topic}.md) | {titles} |")
    return written | {folder.with_suffix(".md"): "\n".join(index) + "\n"}


def write_pages() -> None:
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_pages()
