"""The three convolutional forms of an `SDENet`, each with its size and its training recipe."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Signature
from pyro_ops.models.scaling import grid_axes
from pyro_ops.models.schedule import Schedule
from pyro_ops.networks.dynamics import Dynamics, Hidden
from pyro_ops.networks.dynamics_images import (
    ImageDynamics,
    ImageStem,
    PaddingStem,
    PublishedDynamics,
    quadrants,
)
from pyro_ops.networks.part import Part
from pyro_ops.networks.whitening_images import NormalisedDynamics, WhiteningStem, channel_maxima
from pyro_ops.paths.cuts import LATE_WINDOW, Choice

_PRIOR_WEIGHT = 2e-3  # twice the κ of Calvo Ordoñez et al.


def image_axes(signature: Signature) -> tuple[int, ...]:
    """The two long axes of a single input, or none if it is no image."""
    shapes = signature.input_shapes
    return grid_axes(shapes[0]) if len(shapes) == 1 and len(grid_axes(shapes[0])) == 2 else ()


class ImageNetwork(ABC):
    widths: ClassVar[tuple[int, int]] = (32, 64)  # the default for one channel, and for several
    solvers: ClassVar[tuple[str, str]] = ("euler", "euler")  # likewise
    depth: ClassVar[int]
    stretches: ClassVar[int]
    cut: ClassVar[Choice] = ("ode-first", None)
    averages_mirrored: ClassVar[bool] = False

    def __init__(self, grid: tuple[int, ...], channels: int, width: int | None) -> None:
        self.grid, self.channels, self.width = grid, channels, width or self.widths[channels > 1]
        self.solver = self.solvers[channels > 1]

    @abstractmethod
    def parts(self) -> tuple[Part, Dynamics, int]:
        """The stem, the dynamics, and the number of features that the head reads."""

    @abstractmethod
    def features(self, hidden: Hidden) -> Float[Tensor, "#draws rows features"]: ...

    @property
    def state_size(self) -> int:
        """Roughly, of one image's hidden state."""
        return self.width * max(1, math.prod(self.grid) // 16)

    def schedule(self, images: int) -> Schedule:
        batch = min(images, 128)
        steps = int(min(max(500, 12 * images / batch), 20_000))
        return Schedule(
            steps,
            batch,
            1.2e-2,
            prior_weight=_PRIOR_WEIGHT,
            scale_rate=2e-2,
            checks=5,
            most_held_out=2000,
            max_probed=5000,
            draws=16,
        )


class Whitening(ImageNetwork):
    """The default for a classifier."""

    widths, depth, stretches = (64, 128), 5, 5
    solvers = ("midpoint", "euler")
    cut = ("ode-first", 0.4)  # an earlier window has much the same error bars, and is slower
    averages_mirrored = True
    min_width = 16  # a norm over fewer channels leaves too little of them

    def parts(self) -> tuple[Part, Dynamics, int]:
        return WhiteningStem(self.grid, self.channels, self.width), NormalisedDynamics(self.width), self.width

    def features(self, hidden: Hidden) -> Float[Tensor, "#draws rows features"]:
        return channel_maxima(hidden)

    def schedule(self, images: int) -> Schedule:
        batch = min(images, 64)
        steps = int(min(max(500, (18 if self.channels > 1 else 5) * images / batch), 20_000))
        return replace(
            super().schedule(images), steps=steps, batch=batch, rate=0.06, scale_rate=1e-3, orthogonalise=True
        )


class Strided(ImageNetwork):
    """It keeps where in the image a feature is, which a regression usually needs."""

    depth, stretches = 10, 3
    cut = LATE_WINDOW

    def parts(self) -> tuple[Part, Dynamics, int]:
        return ImageStem(self.grid, self.channels, self.width), ImageDynamics(self.width), 4 * self.width

    def features(self, hidden: Hidden) -> Float[Tensor, "#draws rows features"]:
        return quadrants(hidden)


class Published(ImageNetwork):
    """Of the size of Calvo Ordoñez et al.'s, with their recipe."""

    depth, stretches = 30 * PublishedDynamics.blocks, 1

    def parts(self) -> tuple[Part, Dynamics, int]:
        padded = math.prod(side + -side % 4 for side in self.grid)
        return PaddingStem(), PublishedDynamics(self.channels, self.width), self.channels * padded

    def features(self, hidden: Hidden) -> Float[Tensor, "#draws rows features"]:
        return hidden.flatten(2)

    @property
    def state_size(self) -> int:
        return self.width * math.prod(self.grid)

    def schedule(self, images: int) -> Schedule:
        steps = round(100 * images / min(images, 128))
        changes = {"steps": steps, "rate": 7e-4, "scale_rate": None, "precondition": False, "anneal": False}
        return replace(super().schedule(images), **changes)  # type: ignore[arg-type]


PRESETS: dict[str, type[ImageNetwork]] = {"paper": Published, "strided": Strided}
