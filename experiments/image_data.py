"""The image sets, and the shifted ones that test a classifier's doubt. All are read from data/images:

mnist.npz, cifar10.npz   with the arrays x_train, y_train, x_test and y_test
fashion-mnist/           its IDX files
CIFAR-10-C/              optional; without it the corruptions are approximated
"""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from record import ROOT

import pyro_ops

IMAGES = ROOT / "data" / "images"
TITLES = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
OFFICIAL = sorted(path for path in (IMAGES / "CIFAR-10-C").glob("*.npy") if path.stem != "labels")
KINDS = [path.stem for path in OFFICIAL] or ["noise", "blur", "contrast", "pixelation", "JPEG"]
CORRUPTIONS = (
    "CIFAR-10-C"
    if OFFICIAL
    else "an approximation of CIFAR-10-C: Gaussian noise, and Pillow's blur, contrast, pixelation and JPEG"
)


def images(name: str, part: str) -> pyro_ops.Data:
    with np.load(IMAGES / f"{name}.npz") as arrays:
        return pyro_ops.Data(arrays[f"x_{part}"], outputs=arrays[f"y_{part}"])


def fashion() -> pyro_ops.Data:
    return pyro_ops.read_data(IMAGES / "fashion-mnist" / "t10k-images-idx3-ubyte.gz")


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


def corrupted(test: pyro_ops.Data, severity: int) -> pyro_ops.Data:
    """Each image gets one kind of corruption, the kinds in turn."""
    if not severity:
        return test
    generator, official = np.random.default_rng(severity), [np.load(path, mmap_mode="r") for path in OFFICIAL]
    pixels = [
        official[number % len(official)][10_000 * (severity - 1) + number]
        if official
        else approximately_corrupted(image, number % 5, severity, generator)
        for number, image in enumerate(test.inputs.numpy())
    ]
    return pyro_ops.Data(np.stack(pixels), outputs=test.labels)
