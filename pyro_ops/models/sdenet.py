"""The partially stochastic infinitely deep network."""

import math
from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.screening import findings
from pyro_ops.errors import InputError, require_choice, require_count
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models.augmentation import AUGMENTATIONS, Images, augmented, suited_augmentation
from pyro_ops.models.hyperprior import PriorOption, stored_name
from pyro_ops.models.image_networks import PRESETS, ImageNetwork, Strided, Whitening, image_axes
from pyro_ops.models.linearisable import Linearisable, SiteLayout
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block, centred_normal
from pyro_ops.networks.dynamics import DenseDynamics, Dynamics, ModuleDynamics
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import Matrices, Part
from pyro_ops.networks.whitening_images import WhiteningStem
from pyro_ops.paths.cuts import LATE_WINDOW, chosen_cut
from pyro_ops.paths.flow import Flow

PATH, HEAD = "path", "head"
_IMAGES_MEASURED = 5000


class SDENet(Linearisable):
    """A neural ODE whose weights follow an SDE through part of its depth, under a Bayesian linear head.

    Integer outputs are class labels, and others are regression targets. One input with two long axes
    is an image and gets convolutions; anything else is flattened.

    Args:
        data: gives the shapes and the scales.
        cut: "ode-first", "sde-first", "fixed-w2", "horizontal", "full", or a stochastic window (t₁, t₂).
            The baselines have no Brownian motion: "ode" keeps its weights, "hyper-ode" drifts them.
            Left out, it is "ode-first", with a ratio of 0.2, or 0.4 in the default network for images.
        ratio: the stochastic share of the depth (0.1), or for "horizontal" of the weights (0.5).
            Given without a cut, it means "ode-first".
        width: features or channels of the hidden state. For vectors it is 32, or 64 with over 16 features.
        depth: the solver's steps in unit time. For vectors it is 8 with "rk4", and otherwise 10.
        solver: "rk4", "midpoint" or "euler". Left out, vectors get "rk4", and images their network's own.
        noise: for regression, a standard deviation in the outputs' units, "learned" or "field".
        prior_scale: the diffusion σ; for the baselines, the weights' standard deviation. Left out, the
            Gauss–Newton guide fits it, and other guides get 0.1, or 1 for the baselines.
        prior: of the head's weights, as `DeepONet`'s. With a function, σ is not fitted.
        dynamics: a `torch.nn.Module` called as `dynamics(t, h)`, whose parameters follow the path.
        augmentation: of training images: "warp", "mirror" or "none". Left out, labelled images choose.
        checkpoint_depth: trade a second forward pass for memory.
        preset: for images. "strided" is the smaller network that a regression gets. "paper" has the SDE
            paper's size and training recipe, and needs a GPU.
    """

    kind = "sde-net"
    guides = ("gauss-newton", "sde-path", "mean-field", "point")
    temperature: Float[Tensor, ""] | None  # which divides the logits, if a fit has chosen one

    def __init__(
        self,
        data: Data | Signature,
        *,
        cut: str | Sequence[float] | None = None,
        ratio: float | None = None,
        width: int | None = None,
        depth: int | None = None,
        solver: str | None = None,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        prior: PriorOption | None = None,
        dynamics: nn.Module | None = None,
        augmentation: str | None = None,
        checkpoint_depth: bool = False,
        preset: str | None = None,
    ) -> None:
        options: dict[str, Any] = {"cut": cut, "ratio": ratio, "width": width, "depth": depth, "noise": noise}
        options |= {"prior_scale": prior_scale, "dynamics": dynamics, "augmentation": augmentation}
        options |= {"checkpoint_depth": checkpoint_depth, "preset": preset, "solver": solver}
        options |= {} if prior is None else {"prior": stored_name(prior)}
        super().__init__(data, options, "learned" if noise is None else noise, classifies=True)
        shapes = self.signature.input_shapes
        self.image_axes = image_axes(self.signature)
        self.grid = tuple(shapes[0][axis] for axis in self.image_axes)
        self.input_channels = sum(map(math.prod, shapes)) // math.prod(self.grid)
        self._check_options(data)

        if preset == "paper":
            self.guides = ("sde-path", "gauss-newton", "mean-field", "point")
        self.couples_layers = not self.grid
        self.preset = preset
        self.images = self._image_network()
        cut, ratio = chosen_cut(cut, ratio, self.images.cut if self.images else LATE_WINDOW)
        self.options |= {"cut": cut, "ratio": ratio}
        if self.images:
            self.solver = solver or self.images.solver
            self.width, self.depth = self.images.width, depth or self.images.depth
        else:
            self.solver = solver or "rk4"
            self.width = width or (64 if self.input_channels > 16 else 32)
            self.depth = depth or (8 if self.solver == "rk4" else 10)
        stem, field, features = self._parts()
        if dynamics is not None:
            field = ModuleDynamics(dynamics)
        self.augmentation = augmentation or "none"
        if self.images and isinstance(data, Data):
            self._measure_images(data, stem)
        stretches = self.images.stretches if self.images else 3
        self.flow = Flow(
            PATH,
            stem,
            field,
            cut,
            ratio,
            self.depth,
            prior_scale,
            stretches,
            2,
            checkpoint_depth,
            self.solver,
        )
        self.targets = (math.prod(self.signature.point_shape), self.signature.channels)
        self.head = MLP([features, self.classes or math.prod(self.targets)], last_gain=0.1)
        self.prior_scale = prior_scale
        self.set_hyperprior(prior, HEAD, self.head.matrices)
        self.register_buffer("prior_scales", None)
        self.register_buffer("anchor", None)
        self.register_buffer("temperature", None)

    def _check_options(self, data: Data | Signature) -> None:
        options = self.options
        require_count(1024, width=options["width"])
        require_count(1000, depth=options["depth"])
        if not self.signature.implied_grid:
            raise InputError("an sde-net takes no coordinates; leave out --coords, or use a DeepONet")
        if self.classes and isinstance(data, Data):
            self.signature.require_labels(data)
            used = 0 if data.labels is None else len(data.labels.unique())
            if self.classes > max(20, 4 * used):
                raise InputError(
                    f"integer outputs are class labels, but these use only {used} of 0 to {self.classes - 1};"
                    " number the classes from 0, or save regression targets as floats"
                )
        if self.classes and options["noise"] is not None:
            raise InputError("integer outputs are classes, which have no noise; leave it out, or give floats")
        if not isinstance(options["dynamics"], nn.Module | None):
            raise InputError("dynamics must be a torch.nn.Module; for a saved model, give it again to `load`")
        if options["preset"] is not None:
            require_choice(tuple(PRESETS), preset=options["preset"])
            if not self.grid:
                raise InputError(f"the {options['preset']} network is for images; leave out preset")
            if options["preset"] == "paper" and options["dynamics"] is not None:
                raise InputError("the SDE paper's network has its own dynamics; leave out preset")
        if options["augmentation"] is not None:
            require_choice(AUGMENTATIONS if self.grid else ("none",), augmentation=options["augmentation"])

    def _image_network(self) -> ImageNetwork | None:
        if not self.grid:
            return None
        width, own_dynamics = self.options["width"], self.options["dynamics"] is not None
        narrow = width is not None and width < Whitening.min_width
        usual = Whitening if self.classes and not (own_dynamics or narrow) else Strided
        return PRESETS.get(self.preset or "", usual)(self.grid, self.input_channels, width)

    def _measure_images(self, data: Data, stem: Part) -> None:
        some = findings(self.conform(data[:: math.ceil(len(data) / _IMAGES_MEASURED)]))[0].to("cpu")
        images = self._images(self.scaling.fields[0](some.fields[0]))
        if isinstance(stem, WhiteningStem):
            stem.measure(images)
        if self.classes and some.labels is not None and self.options["augmentation"] is None:
            self.augmentation = suited_augmentation(images, some.labels)

    def _parts(self) -> tuple[Part, Dynamics, int]:
        """The stem, the dynamics, and the number of features that the head reads."""
        if self.images:
            return self.images.parts()
        return MLP([self.input_channels, self.width]), DenseDynamics(self.width), self.width

    def _images(self, field: Tensor) -> Images:
        return field.movedim([axis + 1 for axis in self.image_axes], [1, 2]).reshape(
            len(field), *self.grid, -1
        )

    def layout(self) -> dict[str, SiteLayout]:
        return self.path_layout() | {HEAD: SiteLayout(self.head.matrices)}

    def network_priors(self) -> dict[str, dist.Distribution]:
        scales = self.scaling.varies.new_ones(()) if self.prior_scales is None else self.prior_scales
        return {PATH: self.flow.prior(), HEAD: centred_normal(scales, self.head.size)}

    def initial_network_values(self) -> dict[str, Tensor]:
        return {PATH: self.flow.initial_value(), HEAD: self.head.initial_weights()}

    def network_matrices(self) -> dict[str, Matrices]:
        return self.flow.matrices("flow") | {HEAD: self.head.matrices}

    def reset_to_nonlinear(self) -> None:
        super().reset_to_nonlinear()
        self.temperature = None

    def augment(self, batch: Batch) -> Batch:
        if self.augmentation == "none":
            return batch
        field, axes = batch.fields[0], [axis + 1 for axis in self.image_axes]
        images = augmented(self._images(field), self.augmentation)
        return batch._replace(
            fields=(images.reshape(field.movedim(axes, [1, 2]).shape).movedim([1, 2], axes),)
        )

    def nonlinear_output(self, latents: Latents, batch: Batch) -> Float[Tensor, "draws functions ..."]:
        if self.images:
            images = self._images(batch.fields[0]).contiguous()
            # Training shows each image either way round, and the mean of the two answers is better than one.
            both = self.images.averages_mirrored and self.augmentation == "mirror" and not self.training
            hidden = self.images.features(self.flow(latents[PATH], images))
            if both:
                hidden = (hidden + self.images.features(self.flow(latents[PATH], images.flip(2)))) / 2
        else:
            hidden = self.flow(latents[PATH], torch.cat([field.flatten(1) for field in batch.fields], 1))
        output = self.head(latents[HEAD], hidden)
        if self.classes:
            return output if self.temperature is None else output / self.temperature
        if len(batch.locations) != self.targets[0] or batch.index is not None:
            raise InputError(
                f"an sde-net gives all {self.targets[0]} outputs of an example at once, and no others;"
                " leave out coordinates and point_batch, and give outputs in the shape it was fitted on"
            )
        return output.unflatten(-1, self.targets)

    def config(self) -> dict[str, Any]:
        cut, dynamics = self.options["cut"], self.options["dynamics"]
        return self.options | {
            "cut": cut if isinstance(cut, str) else [float(time) for time in cut],
            "width": self.width,
            "depth": self.depth,
            "solver": self.solver,
            "dynamics": None if dynamics is None else "custom",
            "augmentation": self.augmentation,
        }

    def schedule(self, data: Data) -> Schedule:
        if self.images:
            return self.images.schedule(len(data))
        batch = min(len(data), 128)
        steps = int(min(max(1500, 30 * len(data) / batch), 10_000))
        return Schedule(steps, batch, 1e-2, scale_rate=2e-2, most_held_out=2000, checks=5, max_probed=4096)

    def block(self, data: Data, draws: int) -> Block:
        # Draws share whatever is deterministic, so as many as possible go together.
        draws = min(draws, 16 if self.grid else 64)
        state = self.images.state_size if self.images else self.width
        rows = max(1, 2**22 // (draws * max(state, self.head.matrices[0][1])))
        return Block(draws, min(len(data), rows), data.points)
