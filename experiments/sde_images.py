"""Infinitely deep networks on MNIST and CIFAR-10: the default fit, the SDE paper's table, and speed by cut.

    python experiments/sde_images.py default mnist
    python experiments/sde_images.py cuts cifar10 --steps 400
    python experiments/sde_images.py speed mnist

Reads data/images/NAME.npz, with the arrays x_train, y_train, x_test and y_test. Models go to runs/.
"""

import argparse
import resource
import statistics
import time
from pathlib import Path

import numpy as np
from record import ROOT, record, recorded

import pyro_ops

IMAGES, RUNS = ROOT / "data" / "images", ROOT / "runs"
TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
CUTS = ("full", "ode-first", "sde-first", "fixed-w2", "horizontal")
# Each row's cut and guide, then the SDE paper's accuracy and ECE on MNIST and on CIFAR-10.
TABLE = {
    "full (SDE-BNN)": ("full", None, (0.9855, 0.0063), (0.8604, 0.0913)),
    "ode-first": ("ode-first", None, (0.9930, 0.0062), (0.8784, 0.0473)),
    "sde-first": ("sde-first", None, (0.9910, 0.0056), (0.8534, 0.0356)),
    "fixed-w2": ("fixed-w2", None, (0.9930, 0.0060), (0.8749, 0.0527)),
    "horizontal": ("horizontal", None, (0.9927, 0.0057), (0.8778, 0.0429)),
    "neural ODE": ("ode", "point", (0.9890, 0.0111), (0.8830, 0.0871)),
    "mean-field ODE": ("ode", "mean-field", (0.9881, 0.0263), (0.8159, 0.0362)),
    "mean-field hypernetwork ODE": ("hyper-ode", "mean-field", (0.9877, 0.0282), (0.8062, 0.0429)),
}
NOT_RERUN = {
    "mnist": "ResNet32 0.9946 and 0.0288, mean-field ResNet32 0.9940 and 0.0276, HMC 0.9831 and 0.0179",
    "cifar10": """ResNet32 0.8735 and 0.0847, mean-field ResNet32 0.8697 and 0.0304, ResNet32 with a
        last-layer Laplace 0.9210 and 0.0298, a deep ensemble 0.8922 and 0.0279, HMC 0.9070 and 0.0594""",
}
PUBLISHED_SECONDS = {
    "full": (371.9, 43.7),
    "ode-first": (289.4, 31.7),
    "sde-first": (295.1, 31.7),
    "horizontal": (316.7, 35.9),
}
SHARED = "Each run had one thread on a machine busy with other work, so wall time exceeds CPU time."


def images(name: str, part: str) -> pyro_ops.Data:
    with np.load(IMAGES / f"{name}.npz") as arrays:
        return pyro_ops.Data(arrays[f"x_{part}"], outputs=arrays[f"y_{part}"])


def model_path(name: str, cut: str = "default") -> Path:
    return RUNS / f"sde-{name}-{cut}.safetensors"


def timed(function, *args, **kwargs):
    """The result, and the CPU and wall seconds that it took."""
    cpu, wall = time.process_time(), time.monotonic()
    return function(*args, **kwargs), time.process_time() - cpu, time.monotonic() - wall


def measure(name: str, path: Path, options: dict, **fitting) -> dict:
    train, test = images(name, "train"), images(name, "test")
    RUNS.mkdir(exist_ok=True)
    posterior, cpu, wall = timed(pyro_ops.fit, pyro_ops.SDENet(train, **options), train, **fitting)
    posterior.save(path)
    scores, predicting, _ = timed(posterior.evaluate, test)
    summary = posterior.summary
    epochs = summary["steps"] / (summary["functions"]["train"] // posterior.model.schedule(train).batch)
    row = {score: scores[score] for score in ("accuracy", "ece", "nll")}
    row["mutual information over entropy"] = scores["mutual_information"] / scores["entropy"]
    row |= {"epochs": epochs, "fit CPU s": cpu, "fit wall s": wall}
    return row | {"test CPU s": predicting}


def published(name: str, row: str) -> dict:
    return dict(
        zip(("published accuracy", "published ece"), TABLE[row][2 + (name == "cifar10")], strict=True)
    )


def default(name: str) -> None:
    checkpoint = model_path(name).with_suffix(".checkpoint")
    row = {"data": TITLES[name]} | measure(name, model_path(name), {}, checkpoint=checkpoint)
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    method = f"""`fit(SDENet(data), data)` with no options, one seed. Scored on the whole official test set;
        ECE has 10 bins. The design was chosen on held-out training images. The published figures are Calvo
        Ordoñez et al.'s for `ode-first`, from a far larger network and 100 epochs. {SHARED}"""
    row |= published(name, "ode-first")
    record("30-sde-defaults", "The default infinitely deep classifier", method, [row], key=("data",))


def cuts(name: str, steps: int) -> None:
    result = {"mnist": "31-sde-cuts-mnist", "cifar10": "32-sde-cuts-cifar10"}[name]
    method = f"""The default network, {steps} steps of 128 images and one seed for every row, with 1% of the
        training set held out, scored on the whole official test set with 16 draws. Every figure of ours is
        from a smaller network and a shorter run than the SDE paper's. The test set's own sampling error in
        accuracy is about {0.001 if name == "mnist" else 0.005}, so smaller differences mean nothing.
        Accuracy and ECE from the SDE paper that were not rerun: {NOT_RERUN[name]}. {SHARED}"""
    done = {row["model"] for row in recorded(result) if row["steps"] == steps}
    for label, (cut, guide, *_) in TABLE.items():
        if label not in done:
            path = model_path(name, f"{cut}-{guide}" if guide else cut)
            row = measure(name, path, {"cut": cut}, steps=steps, guide=guide, validation=0.01)
            row = {"model": label, "steps": steps} | row | published(name, label)
            record(result, f"Every cut and baseline on {TITLES[name]}", method, [row], key=("model",))


def speed(name: str, rounds: int = 5, steps: int = 20) -> None:
    """The cuts take turns, so that a change in the machine's load falls on all alike."""
    train, test = images(name, "train")[:128], images(name, "test")[:512]
    training, predicting = ({cut: [] for cut in CUTS} for _ in range(2))
    for _ in range(rounds):
        for cut in CUTS:
            model = pyro_ops.SDENet(train, cut=cut)
            fitting = {"validation": 0, "progress": False}
            posterior, short, _ = timed(pyro_ops.fit, model, train, steps=5, **fitting)
            longer = timed(pyro_ops.fit, model, train, steps=5 + steps, **fitting)[1]
            training[cut].append(1e3 * (longer - short) / steps)
            predicting[cut].append(1e3 * timed(posterior.evaluate, test, draws=16)[1] / len(test))
    step, image = (
        {cut: statistics.median(t) for cut, t in times.items()} for times in (training, predicting)
    )
    rows = [
        {
            "data": TITLES[name],
            "cut": cut,
            "ms a step": step[cut],
            "its spread": statistics.stdev(training[cut]),
            "ms an image": image[cut],
            "speed-up in prediction": image["full"] / image[cut],
            "published speed-up": PUBLISHED_SECONDS["full"][1] / PUBLISHED_SECONDS[cut][1]
            if cut in PUBLISHED_SECONDS
            else None,
        }
        for cut in CUTS
    ]
    method = f"""CPU time of the default network on one thread: a training step of `fit` on 128 images,
        optimiser included, and `evaluate` with 16 draws on {len(test)} images. Medians of {rounds} rounds in
        which the cuts take turns; the spread is the standard deviation over rounds. The SDE paper's epochs
        took {", ".join(f"{seconds[0]} s ({cut})" for cut, seconds in PUBLISHED_SECONDS.items())}."""
    record("33-sde-speed", "What partial stochasticity saves", method, rows, key=("data", "cut"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("default", "cuts", "speed"))
    parser.add_argument("data", choices=TITLES)
    parser.add_argument("--steps", type=int, default=700, help="for each row of `cuts`")
    arguments = parser.parse_args()
    if arguments.study == "cuts":
        cuts(arguments.data, arguments.steps)
    else:
        {"default": default, "speed": speed}[arguments.study](arguments.data)
