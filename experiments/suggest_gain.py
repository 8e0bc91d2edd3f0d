"""What `suggest` without a goal gains over random runs. Each study is kept as it ends."""

import argparse
import json
import warnings

import numpy as np
import pandas as pd
from record import RESULTS, record
from scipy import stats
from trust_responses import interacting, kinked, smooth

import pyro_ops

KEPT = RESULTS / "suggest-studies.jsonl"
KINDS = {"smooth": smooth, "interacting": interacting, "kinked": kinked}
FIRST, ADDED, QUESTIONS = 6, 3, 1000
METHOD = f"""Random scalar responses of the trust benchmark, a new one for each seed, with 2 to 6 inputs. Each
starts from {FIRST} uniform random runs an input, and adds {ADDED} more an input: from `suggest`, or at random
within the same ranges. The figure is the first RMSE over the second, at {QUESTIONS:,} points within those
ranges, as a geometric mean with its 95% interval. "Worst point" is the same for the largest error."""


def study(seed: int) -> dict:
    random, kind, inputs = np.random.default_rng([143, seed]), [*KINDS][seed % len(KINDS)], 2 + seed % 5
    response, first = KINDS[kind](random, inputs), random.random((FIRST * inputs, inputs))
    added, questions = (
        first.min(0) + np.ptp(first, axis=0) * random.random((runs, inputs))
        for runs in (ADDED * inputs, QUESTIONS)
    )

    def fitted(*parts: np.ndarray) -> pyro_ops.Posterior:
        data = pyro_ops.Data(runs := np.concatenate(parts), outputs=response(runs))
        return pyro_ops.fit(pyro_ops.model_for(data, quiet=True), data, progress=False)

    ours, theirs = (
        np.abs(fitted(first, more).mean(questions).ravel() - response(questions))
        for more in (fitted(first).suggest(len(added)).to_numpy(), added)
    )
    ratios = {"error": np.linalg.norm(ours) / np.linalg.norm(theirs), "worst": ours.max() / theirs.max()}
    return {"seed": seed, "kind": kind} | {name: float(ratio) for name, ratio in ratios.items()}


def summary(kind: str, studies: pd.DataFrame) -> dict:
    logs = np.log(studies["error"])
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    return {
        "response": kind,
        "studies": len(studies),
        "suggested over random": np.exp(logs.mean()),
        "interval": f"{low:.2f} to {high:.2f}",
        "studies that gained": int((logs < 0).sum()),
        "worst point": np.exp(np.log(studies["worst"]).mean()),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=f"{__doc__} To start again, delete {KEPT.name}.")
    parser.add_argument("--seeds", type=int, default=30)
    seeds = parser.parse_args().seeds
    warnings.simplefilter("ignore")
    KEPT.touch()
    for seed in range(len(KEPT.read_text(encoding="utf-8").splitlines()), seeds):
        row = study(seed)
        with KEPT.open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
    table = pd.read_json(KEPT, lines=True)[:seeds]
    rows = [summary(*group) for group in (*table.groupby("kind", sort=False), ("all", table))]
    record("143-suggest-gain", "What `suggest` without a goal gains", METHOD, rows)
