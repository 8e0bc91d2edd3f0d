"""Result files, and docs/results.md made from them. Run this file to write the page again."""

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


def _commit() -> str:
    command = ["git", "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


COMMIT = _commit()  # at import, so that it names the code that ran


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    return f"{cpu}, {torch.get_num_threads()} of {os.cpu_count()} cores, torch {torch.__version__}"


def recorded(name: str) -> list[dict]:
    """The rows measured so far, so that a long experiment can continue."""
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text())["rows"] if path.exists() else []


def record(name: str, title: str, method: str, rows: list[dict], key: tuple[str, ...] = ()) -> None:
    """Write experiments/results/NAME.json. With `key`, only rows that match in those columns are replaced."""
    command = shlex.join(["python", os.path.relpath(sys.argv[0], ROOT), *sys.argv[1:]])
    run = {"commit": COMMIT, "hardware": _hardware(), "command": command}
    rows = [{column: _rounded(value) for column, value in row.items()} | {"run": run} for row in rows]
    if key:
        rows = list({tuple(row[column] for column in key): row for row in recorded(name) + rows}.values())
    lines = ",\n".join(f"  {json.dumps(row, ensure_ascii=False)}" for row in rows)
    head = json.dumps({"title": title, "method": " ".join(method.split())}, ensure_ascii=False)[:-1]
    (RESULTS / f"{name}.json").write_text(f'{head}, "rows": [\n{lines}\n]}}\n', encoding="utf-8")
    write_page()


def _rounded(value: object) -> object:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4g}"
    return "" if value is None else str(value)


def write_page() -> None:
    page = ["# Results", "", "`python experiments/record.py` writes this page from `experiments/results/`."]
    for path in sorted(RESULTS.glob("*.json")):
        result = json.loads(path.read_text(encoding="utf-8"))
        rows = result["rows"]
        columns = list(dict.fromkeys(column for row in rows for column in row if column != "run"))
        table = [columns, ["---"] * len(columns), *([_cell(row.get(c)) for c in columns] for row in rows)]
        page += ["", f"## {result['title']}", "", result["method"], ""]
        page += ["| " + " | ".join(line) + " |" for line in table]
        runs = dict.fromkeys("- `{command}` at {commit}; {hardware}".format(**row["run"]) for row in rows)
        page += ["", *runs]
        for picture in sorted(RESULTS.glob(f"{path.stem}*.png")):
            page += ["", f"![{picture.stem}](../experiments/results/{picture.name})"]
    (ROOT / "docs" / "results.md").write_text("\n".join(page) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_page()
