"""Calibration, and uncertainty away from the training data, for the models that sde_images.py left in runs/.

python experiments/sde_shift.py reliability
python experiments/sde_shift.py fashion       reads Fashion-MNIST's IDX files in data/images/fashion-mnist
python experiments/sde_shift.py corruption    reads data/images/CIFAR-10-C, or else approximates it
"""

import argparse
import io
import warnings

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageEnhance, ImageFilter
from record import RESULTS, record
from sde_images import CUTS, IMAGES, TITLES, images, model_path

import pyro_ops
from pyro_ops.metrics import auroc, classification_scores
from pyro_ops.plots.style import BLUE, ORANGE, prepared

EXAMPLES = 1000
PUBLISHED_ENTROPY = {  # at severities 2 and 5
    "full": (0.256, 0.375),
    "ode-first": (0.322, 0.503),
    "sde-first": (0.443, 0.628),
    "horizontal": (0.394, 0.541),
}


def models(name: str) -> dict[str, pyro_ops.Posterior]:
    """The default fit, and whichever cuts have been fitted at the table's shorter budget."""
    return {
        cut: pyro_ops.load(path) for cut in ("default", *CUTS) if (path := model_path(name, cut)).exists()
    }


def reliability() -> None:
    figure, rows = Figure(figsize=(8, 3.6), layout="constrained"), []
    for ax, (name, title) in zip(figure.subplots(1, 2), TITLES.items(), strict=True):
        test = images(name, "test")
        probs, labels = pyro_ops.load(model_path(name)).predict(test).probs, test.labels.numpy()
        pyro_ops.plots.reliability(probs, labels, ax).set_xlabel(f"confidence on {title}")
        scores = classification_scores(probs, labels)
        rows.append({"data": title, "mean confidence": float(probs.max(1).mean())} | scores)
    figure.savefig(RESULTS / "34-sde-reliability.png", dpi=80)
    method = "The default fits on the whole test sets, with no calibration after training."
    record("34-sde-reliability", "Reliability of the infinitely deep classifiers", method, rows)


def fashion() -> None:
    familiar = images("mnist", "test")[:EXAMPLES]
    strange = pyro_ops.read_data(IMAGES / "fashion-mnist" / "t10k-images-idx3-ubyte.gz")[:EXAMPLES]
    figure, rows = Figure(figsize=(8, 3), layout="constrained"), []
    for cut, posterior in models("mnist").items():
        own, other = posterior.predict(familiar), posterior.predict(strange)
        row = {"model": cut, "entropy on MNIST": own.entropy.mean().item()}
        row["entropy on Fashion-MNIST"] = other.entropy.mean().item()
        for score in ("entropy", "mutual_information", "novelty"):
            row[f"AUROC of {score}"] = auroc(getattr(own, score), getattr(other, score))
        rows.append(row)
        if cut == "default":
            for ax, score in zip(figure.subplots(1, 2), ("entropy", "mutual_information"), strict=True):
                logs = [np.log10(getattr(prediction, score).clip(1e-7)) for prediction in (own, other)]
                ax.hist(logs, 30, histtype="step", color=[BLUE, ORANGE], label=["MNIST", "Fashion-MNIST"])
                prepared(ax, f"log₁₀ {score.replace('_', ' ')}", "images")
            figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(RESULTS / "37-sde-fashion.png", dpi=80)
    method = f"""Models fitted on MNIST, shown the first {EXAMPLES:,} test images of each set. The cuts are
        the short runs of the table above; the picture is of the default fit. `novelty` looks only at the
        pixels."""
    record("37-sde-fashion", "MNIST against Fashion-MNIST", method, rows)


def approximately_corrupted(pixels: np.ndarray, kind: int, severity: int, generator) -> np.ndarray:
    image, level = Image.fromarray(pixels), severity / 5
    if kind == 0:
        return generator.normal(pixels, 255 * 0.1 * level).clip(0, 255).astype(np.uint8)
    if kind == 1:
        image = image.filter(ImageFilter.GaussianBlur(0.25 + 0.75 * level))
    elif kind == 2:
        image = ImageEnhance.Contrast(image).enhance(1 - 0.85 * level)
    elif kind == 3:
        side = round(32 * (1 - 0.35 * level))
        image = image.resize((side, side), Image.Resampling.BOX).resize((32, 32), Image.Resampling.BOX)
    else:
        image.save(encoded := io.BytesIO(), "JPEG", quality=round(90 - 50 * level))
        image = Image.open(encoded)
    return np.asarray(image)


def corrupted(test: pyro_ops.Data, severity: int, official: list[np.ndarray]) -> pyro_ops.Data:
    """Each image gets one kind of corruption, the kinds in turn."""
    if not severity:
        return test
    generator = np.random.default_rng(severity)
    pixels = [
        official[number % len(official)][10_000 * (severity - 1) + number]
        if official
        else approximately_corrupted(image, number % 5, severity, generator)
        for number, image in enumerate(test.inputs.numpy())
    ]
    return pyro_ops.Data(np.stack(pixels), outputs=test.labels)


def corruption() -> None:
    files = sorted(path for path in (IMAGES / "CIFAR-10-C").glob("*.npy") if path.stem != "labels")
    official = [np.load(path, mmap_mode="r") for path in files]
    sets = [corrupted(images("cifar10", "test")[:EXAMPLES], severity, official) for severity in range(6)]
    figure, rows = Figure(figsize=(9, 3), layout="constrained"), []
    axes = dict(zip(("entropy", "accuracy", "ece"), figure.subplots(1, 3), strict=True))
    for cut, posterior in models("cifar10").items():
        scores = [posterior.evaluate(data, draws=8) for data in sets]
        for name, ax in axes.items():
            prepared(ax, "severity", name).plot(
                [score[name] for score in scores], "o-", label=cut, markersize=3
            )
        quoted = dict(
            zip((2, 5), PUBLISHED_ENTROPY.get("ode-first" if cut == "default" else cut, ()), strict=False)
        )
        for severity in range(6) if cut == "default" else (0, 2, 5):
            row = {"model": cut, "severity": severity} | {name: scores[severity][name] for name in axes}
            rows.append(row | {"published entropy": quoted.get(severity)})
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(RESULTS / "38-sde-corruption.png", dpi=80)
    source = (
        "CIFAR-10-C"
        if official
        else """an approximation of CIFAR-10-C (Gaussian noise, and Pillow's
        blur, contrast, pixelation and JPEG), so only the trend compares with the SDE paper's"""
    )
    method = f"""The first {EXAMPLES:,} test images and 8 draws; entropy is in nats. The default fit is
        `ode-first`; any other rows are the short runs of the table above. The corruptions are {source}."""
    record("38-sde-corruption", "Entropy against corruption on CIFAR-10", method, rows)


if __name__ == "__main__":
    studies = {"reliability": reliability, "fashion": fashion, "corruption": corruption}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=studies)
    warnings.simplefilter("ignore", pyro_ops.ReliabilityWarning)  # unfamiliar inputs are the point
    studies[parser.parse_args().study]()
