"""What the posterior buys, for the default classifiers that sde_images.py left in runs/.

python experiments/sde_shift.py mean [--data mnist]    the same networks with σ = 0
python experiments/sde_shift.py fashion
python experiments/sde_shift.py corruption
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import torch
from image_data import CORRUPTIONS, KINDS, TITLES, corrupted, fashion, images
from matplotlib.figure import Figure
from record import RESULTS, record
from sde_images import model_path, timed

import pyro_ops
from pyro_ops.fitting.classifier import best_temperature
from pyro_ops.fitting.holdout import hold_out
from pyro_ops.metrics import auroc, classification_scores
from pyro_ops.plots.style import BLUE, ORANGE, prepared
from pyro_ops.predictors import Predictor, each_draw

EXAMPLES = 10_000
SEVERITIES = (1, 3, 5)


def without_noise(name: str) -> Callable[[pyro_ops.Data], np.ndarray]:
    """Probabilities from the mean path and head, at the temperature that the held-out images favour."""
    posterior, train = pyro_ops.load(model_path(name)), images(name, "train")
    model, predictor = posterior.model, Predictor(posterior.model, posterior.guide.centre())
    model.anchor = None  # at its centre, the linearised network is the network
    held_out = hold_out(train, None, False, model.schedule(train).most_held_out, 0).validation
    temperature = best_temperature(each_draw(predictor, model.conform(held_out)), held_out.labels)
    return lambda data: (
        (each_draw(predictor, model.conform(data))[0].double() / temperature).softmax(-1).numpy()
    )


def entropy(probs: np.ndarray) -> np.ndarray:
    return torch.special.entr(torch.from_numpy(probs)).sum(-1).numpy()


def mean(names: list[str]) -> None:
    rows = []
    for name in names:
        test = images(name, "test")
        probs, seconds, _ = timed(without_noise(name), test)
        scores = classification_scores(probs, test.labels.numpy())
        rows.append({"data": TITLES[name]} | {score: scores[score] for score in ("accuracy", "ece", "nll")})
        rows[-1]["test CPU s"] = seconds
    method = """The default fits with the path and the head fixed at their posterior means, on the whole test
        sets. Each gets its own temperature, chosen on the same held-out images. Training finds the mean with
        next to no noise, so this is also what training with σ = 0 gives."""
    record("33-sde-mean", "The same classifiers with σ = 0", method, rows, key=("data",))


def against_fashion() -> None:
    sets = images("mnist", "test")[:EXAMPLES], fashion()[:EXAMPLES]
    own, other = map(pyro_ops.load(model_path("mnist")).predict, sets)
    figure, row = Figure(figsize=(9, 3), layout="constrained"), {"model": "posterior"}
    for ax, score in zip(figure.subplots(1, 3), ("entropy", "mutual_information", "novelty"), strict=True):
        row[f"AUROC of {score.replace('_', ' ')}"] = auroc(getattr(own, score), getattr(other, score))
        logs = [np.log10(getattr(prediction, score).clip(1e-7)) for prediction in (own, other)]
        ax.hist(logs, 30, histtype="step", color=[BLUE, ORANGE], label=["MNIST", "Fashion-MNIST"])
        prepared(ax, f"log₁₀ {score.replace('_', ' ')}", "images")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(RESULTS / "37-sde-fashion.png", dpi=80)
    row["Fashion-MNIST with novelty above 1"] = float((other.novelty > 1).mean())
    plain = {"model": "σ = 0", "AUROC of entropy": auroc(*map(entropy, map(without_noise("mnist"), sets)))}
    method = f"""The default fit to MNIST, shown the {EXAMPLES:,} test images of each set. `novelty`
        looks only at the pixels; its form was chosen with Fashion-MNIST's training images in view."""
    record("37-sde-fashion", "MNIST against Fashion-MNIST", method, [row, plain])


def corruption() -> None:
    test, posterior = images("cifar10", "test")[:EXAMPLES], pyro_ops.load(model_path("cifar10"))
    labels, plain, rows = test.labels.numpy(), without_noise("cifar10"), []
    for severity in SEVERITIES:
        data = corrupted(test, severity)
        prediction, plain_probs = posterior.predict(data), plain(data)
        parts = {"all": slice(None)}
        if severity == SEVERITIES[-1]:
            parts |= {kind: slice(number, None, len(KINDS)) for number, kind in enumerate(KINDS)}
        for kind, some in parts.items():
            own, other = (
                classification_scores(p[some], labels[some]) for p in (prediction.probs, plain_probs)
            )
            row = {"severity": severity, "corruption": kind, "accuracy": own["accuracy"], "ece": own["ece"]}
            row |= {"ece with σ = 0": other["ece"], "nll": own["nll"], "nll with σ = 0": other["nll"]}
            row["entropy"] = float(prediction.entropy[some].mean())
            rows.append(row | {"novelty above 1": float((prediction.novelty[some] > 1).mean())})
    figure = Figure(figsize=(4.5, 3.6), layout="constrained")
    pyro_ops.plots.reliability(prediction.probs, labels, figure.subplots()).set_xlabel(
        "confidence at severity 5"
    )
    figure.savefig(RESULTS / "38-sde-corruption.png", dpi=80)
    method = f"""The default fit on the {EXAMPLES:,} test images, each under one kind of corruption, the
        kinds in turn. They are {CORRUPTIONS}. Training saw none of them, but they were looked at, on held-out
        training images, when the normalisation and the whitening were chosen. Entropy is in nats; Calvo
        Ordoñez et al. give 0.50 for `ode-first` at severity 5 of CIFAR-10-C."""
    record("38-sde-corruption", "CIFAR-10 under corruption", method, rows)


if __name__ == "__main__":
    studies = {"mean": lambda: mean(arguments.data), "fashion": against_fashion, "corruption": corruption}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", nargs="+", choices=TITLES, default=list(TITLES), help="for `mean`")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)  # unfamiliar inputs are the point
    studies[arguments.study]()
