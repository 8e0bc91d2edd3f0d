"""A DeepONet whose branch and trunk are infinitely deep."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data, Signature
from pyro_ops.errors import InputError, require_choice
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models.deeponet import DeepONet
from pyro_ops.models.hyperprior import PriorOption
from pyro_ops.models.linearisable import SiteLayout
from pyro_ops.models.schedule import Schedule
from pyro_ops.networks.branch import Branch
from pyro_ops.networks.dynamics import DenseDynamics
from pyro_ops.networks.mlp import MLP
from pyro_ops.networks.part import Matrices, Part
from pyro_ops.paths.cuts import BASELINES, chosen_cut
from pyro_ops.paths.deep import DeepPart
from pyro_ops.paths.flow import Flow

_DIFFUSION = 1e-3


class SDEDeepONet(DeepONet):
    """A `DeepONet` with a partially stochastic neural SDE in place of the branch's or the trunk's MLP.

    The read-outs, the linear path and any encoder stay ordinary weights.

    Args:
        cut, ratio: as `SDENet`'s for vectors.
        deep: "branch", "trunk" or "both". A POD trunk or a user's module stays as it is.
        width: of the hidden state; 48 if left out.
        depth: the solver's steps in unit time; 4 if left out.
        solver: "euler" (if left out), "midpoint" or "rk4", which takes several times as long to fit.
        prior_scale: the diffusion σ, beside which the ordinary weights have a standard normal prior.
            Left out, the Gauss–Newton guide fits both, and other guides get σ = 0.001.
        prior: of the ordinary weights. With a function, σ is not fitted.

    The other arguments are `DeepONet`'s.
    """

    kind = "sde-deeponet"
    guides = ("gauss-newton", "sde-path", "mean-field", "point")

    def __init__(
        self,
        data: Data | Signature,
        *,
        cut: str | Sequence[float] | None = None,
        ratio: float | None = None,
        deep: str = "both",
        width: int | None = None,
        depth: int | None = None,
        solver: str | None = None,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        prior: PriorOption | None = None,
        periodic: dict[int, float] | None = None,
        branch: str | torch.nn.Module | None = None,
        trunk: str | torch.nn.Module | None = None,
        latent: int | None = None,
        components: int | None = None,
        linear_path: bool | None = None,
    ) -> None:
        require_choice(("branch", "trunk", "both"), deep=deep)
        cut, ratio = chosen_cut(cut, ratio)
        self.paths = {
            "cut": cut,
            "ratio": ratio,
            "deep": deep,
            "solver": solver or "euler",
            "prior_scale": prior_scale,
        }
        shared: dict[str, Any] = {"noise": noise, "periodic": periodic, "branch": branch, "trunk": trunk}
        shared |= {"latent": latent, "components": components, "linear_path": linear_path, "prior": prior}
        super().__init__(data, width=width or 48, depth=depth or 4, **shared)
        self.options = {name: value for name, value in self.options.items() if name != "preset"} | self.paths
        self.prior_scale = prior_scale or self.prior_scale
        if not self.flows():
            raise InputError(
                f"deep={deep!r} leaves nothing infinitely deep beside a POD trunk or a module of your own"
            )

    def _dense(self, role: str, inputs: int, outputs: int, first_gain: float, last_gain: float) -> Part:
        paths: dict[str, Any] = self.paths
        if paths["deep"] not in (role, "both"):
            return super()._dense(role, inputs, outputs, first_gain, last_gain)
        scale = paths["prior_scale"] or (None if paths["cut"] in BASELINES else _DIFFUSION)
        stem, dynamics = MLP([inputs, self.width], first_gain=first_gain), DenseDynamics(self.width)
        settings = paths["cut"], paths["ratio"], self.depth, scale
        flow = Flow(f"{role}_path", stem, dynamics, *settings, solver=paths["solver"])
        return DeepPart(flow, MLP([self.width, outputs], last_gain=last_gain))

    def layout(self) -> dict[str, SiteLayout]:
        return super().layout() | self.path_layout()

    def projected(self, centre: Latents, axes: Float[Tensor, "axes sensors"]) -> tuple[Self, Latents]:
        """The stem has no variance, so it may drop a direction only if the linear path reads that too."""
        model, centre = super().projected(centre, axes)
        model = model.copied()
        branch = model.network.branch
        if (
            isinstance(branch, Branch)
            and isinstance(branch.head, DeepPart)
            and branch.linear_shape
            and not branch.encoders
        ):
            flow = branch.head.flow
            branch.project_layer(flow.stem_weights.data.view(flow.stem.matrices[0]), axes)
        return model, centre

    def forgets_unlearned_inputs(self) -> bool:
        """An MLP's hidden layers widen on unfamiliar inputs. A flow hardly does, so the linear path must."""
        branch = self.network.branch
        return isinstance(branch, Branch) and isinstance(branch.head, DeepPart) and bool(branch.linear_shape)

    def network_priors(self) -> dict[str, dist.Distribution]:
        return super().network_priors() | {flow.site: flow.prior() for flow in self.flows().values()}

    def initial_network_values(self) -> dict[str, Tensor]:
        return super().initial_network_values() | {
            flow.site: flow.initial_value() for flow in self.flows().values()
        }

    def network_matrices(self) -> dict[str, Matrices]:
        matrices = super().network_matrices()
        for name, flow in self.flows().items():
            matrices |= flow.matrices(name)
        return matrices

    def schedule(self, data: Data) -> Schedule:
        schedule = super().schedule(data)
        # The paths cost about as much again as the network.
        return replace(schedule, steps=max(schedule.steps // 2, min(schedule.steps, 1500)))
