"""Infinitely deep classifiers on MNIST and CIFAR-10: the default fit, and every cut and baseline.

    python experiments/sde_images.py default mnist
    python experiments/sde_images.py refined mnist
    python experiments/sde_images.py cuts cifar10 --steps 400

image_data.py says what is read. Models go to runs/.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

from image_data import CORRUPTIONS, TITLES, corrupted, fashion, images
from record import ROOT, record, recorded

import pyro_ops
from pyro_ops.metrics import auroc, classification_scores

RUNS = ROOT / "runs"
REFINED = 5000  # test images
SCORED = {"mnist": 2000, "cifar10": 1000}  # test images, for each cut
# Each row's cut and guide, then the SDE paper's accuracy and ECE on MNIST and on CIFAR-10.
TABLE = {
    "full (SDE-BNN)": ("full", None, (0.9855, 0.0063), (0.8604, 0.0913)),
    "ode-first": (None, None, (0.9930, 0.0062), (0.8784, 0.0473)),
    "ode-first, ratio 0.1": ("ode-first", None, (0.9930, 0.0062), (0.8784, 0.0473)),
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


def model_path(name: str) -> Path:
    return RUNS / f"sde-{name}-default.safetensors"


def timed(function, *args, **kwargs):
    """The result, and the CPU and wall seconds that it took."""
    cpu, wall = time.process_time(), time.monotonic()
    return function(*args, **kwargs), time.process_time() - cpu, time.monotonic() - wall


def fitted(
    name: str, cut: str | None = None, solver: str | None = None, **fitting
) -> tuple[pyro_ops.Posterior, float, float]:
    train = images(name, "train")
    return timed(pyro_ops.fit, pyro_ops.SDENet(train, cut=cut, solver=solver), train, **fitting)


def published(name: str, row: str) -> dict:
    return dict(
        zip(("published accuracy", "published ece"), TABLE[row][2 + (name == "cifar10")], strict=True)
    )


def default(name: str) -> None:
    RUNS.mkdir(exist_ok=True)
    posterior, cpu, wall = fitted(name, checkpoint=model_path(name).with_suffix(".checkpoint"))
    posterior.save(model_path(name))
    scores, predicting, _ = timed(posterior.evaluate, images(name, "test"))
    summary = posterior.summary
    batches = summary["functions"]["train"] // posterior.model.schedule(posterior.data).batch
    row = {"data": TITLES[name]} | {score: scores[score] for score in ("accuracy", "ece", "nll")}
    row["mutual information over entropy"] = scores["mutual_information"] / scores["entropy"]
    row |= {
        "epochs": summary["steps"] / batches,
        "fit CPU s": cpu,
        "fit wall s": wall,
        "test CPU s": predicting,
    }
    row["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    method = """`fit(SDENet(data), data)` with no options, one seed. Scored on the whole official test set;
        ECE has 10 bins. The design was chosen on held-out training images. The published figures are Calvo
        Ordoñez et al.'s for `ode-first`, from a far larger network and 100 epochs. CPU time is summed over
        the cores that a run had, which are given below."""
    row |= published(name, "ode-first")
    record("30-sde-defaults", "The default infinitely deep classifier", method, [row], key=("data",))


def refined(name: str) -> None:
    posterior, test, rows = pyro_ops.load(model_path(name)), images(name, "test")[:REFINED], []
    own = None
    for solve, solved in ((posterior.model.solver, posterior), ("refined(4)", posterior.refined(4))):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            prediction, seconds, _ = timed(solved.predict, test)
        own = prediction.probs if own is None else own
        scores = classification_scores(prediction.probs, test.labels.numpy())
        row = {"data": TITLES[name], "solve": solve} | {
            key: scores[key] for key in ("accuracy", "ece", "nll")
        }
        row["probability moved"] = float(abs(prediction.probs - own).sum(1).mean() / 2)
        row["classes changed"] = float((prediction.probs.argmax(1) != own.argmax(1)).mean())
        warned = any(getattr(warning.message, "kind", None) == "solver" for warning in caught)
        rows.append(row | {"solver warning": "yes" if warned else "no", "test CPU s": seconds})
    method = f"""The default fit above on the first {REFINED:,} test images, as it was fitted and under
        `posterior.refined(4)`. The probability moved is the mean total variation distance between the two."""
    record(
        "30-sde-refined", "The default classifier under a finer solve", method, rows, key=("data", "solve")
    )


def cuts(name: str, steps: int, baselines: bool, only: list[str] | None) -> None:
    result, test = (
        {"mnist": "31-sde-cuts-mnist", "cifar10": "32-sde-cuts-cifar10"}[name],
        images(name, "test"),
    )
    test = test[: SCORED[name]]
    shifted = fashion()[: len(test) // 2] if name == "mnist" else corrupted(test, 5)
    others = "Fashion-MNIST" if name == "mnist" else f"the same images at severity 5 of {CORRUPTIONS}"
    method = f"""The default network with Euler's method, for only {steps} steps of 64 images, with one seed
        and 1% of the training set held out. `ode-first` has the default's ratio of 0.4 unless its row says
        otherwise. Scored on the first {len(test):,} test images, where accuracy and ECE have a sampling
        error of about {0.002 if name == "mnist" else 0.015}. The AUROCs tell those from {others}. Prediction
        is `predict` with 16 draws, in CPU time. Published figures are Calvo Ordoñez et al.'s, after 100
        epochs of a far larger network; they also give, as accuracy and ECE, {NOT_RERUN[name]}."""
    done = {row["model"] for row in recorded(result)}
    for label, (cut, guide, *_) in TABLE.items():
        if label in done or (guide and not baselines) or (only and (cut or "default") not in only):
            continue
        posterior, cpu, _ = fitted(name, cut, "euler", steps=steps, guide=guide, validation=0.01)
        other, (own, predicting, _) = posterior.predict(shifted), timed(posterior.predict, test)
        scores = classification_scores(own.probs, test.labels.numpy())
        row = {"model": label, "accuracy": scores["accuracy"], "ece": scores["ece"]}
        row["mutual information over entropy"] = float(own.mutual_information.mean() / own.entropy.mean())
        for score in ("entropy", "mutual_information") if guide != "point" else ("entropy",):
            row[f"AUROC of {score.replace('_', ' ')}"] = auroc(getattr(own, score), getattr(other, score))
        if name == "cifar10":
            row["ece at severity 5"] = classification_scores(other.probs, test.labels.numpy())["ece"]
        row |= {"fit CPU s": cpu, "ms an image": 1e3 * predicting / len(test)} | published(name, label)
        record(result, f"The cuts on {TITLES[name]}", method, [row], key=("model",))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=("default", "refined", "cuts"))
    parser.add_argument("data", choices=TITLES)
    parser.add_argument("--steps", type=int, default=400, help="for each row of `cuts`")
    parser.add_argument("--baselines", action="store_true", help="add the neural ODEs to `cuts`")
    parser.add_argument("--only", nargs="+", metavar="CUT", help="only these cuts; one may be `default`")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)  # unfamiliar inputs are the point
    if arguments.study == "cuts":
        cuts(arguments.data, arguments.steps, arguments.baselines, arguments.only)
    else:
        {"default": default, "refined": refined}[arguments.study](arguments.data)
