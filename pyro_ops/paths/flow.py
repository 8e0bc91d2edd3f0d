"""An infinitely deep network with a cut: a stem, then dh = f_h(t, h; w(t)) dt from t = 0 to 1."""

from collections.abc import Sequence
from functools import partial

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pyro_ops.errors import require_choice, require_count, require_positive
from pyro_ops.networks.dynamics import Dynamics, Hidden
from pyro_ops.networks.part import Matrices, Part
from pyro_ops.paths.baselines import ConstantWeights, HypernetworkWeights
from pyro_ops.paths.cuts import BASELINES, Cut, Step
from pyro_ops.paths.refinement import Refinement, solve_step
from pyro_ops.paths.solve import State
from pyro_ops.paths.solvers import SOLVERS
from pyro_ops.paths.weight_path import WeightPath, WeightsInDepth

_DIFFUSION = 0.1  # the SDE paper's


class Flow(nn.Module):
    """Has one sample site. Its point parameters are its own, and `guides.SDEPath` finds it in any model.

    Args:
        site: the name of the sample site.
        stem: takes the inputs to h(0). Its weights are point parameters.
        cut, ratio: as `SDENet`'s.
        depth: steps in unit time.
        prior_scale: the diffusion σ; for the baseline cuts, the standard deviation of the weights' prior.
        stretches, rank: the size of the drifts; see `Drift`.
        checkpoint_depth: keep only h at each step, and recompute the rest in the backward pass.
        solver: one of `SOLVERS`.
    """

    refinement: Refinement | None = None

    def __init__(
        self,
        site: str,
        stem: Part,
        dynamics: Dynamics,
        cut: str | Sequence[float] = "ode-first",
        ratio: float | None = None,
        depth: int = 10,
        prior_scale: float | None = None,
        stretches: int = 3,
        rank: int = 2,
        checkpoint_depth: bool = False,
        solver: str = "euler",
    ) -> None:
        super().__init__()
        require_count(1000, depth=depth)
        require_positive(prior_scale=prior_scale)
        require_choice(tuple(SOLVERS), solver=solver)
        window, method = Cut.of(cut, ratio), SOLVERS[solver]
        scale = float(prior_scale or (1.0 if cut in BASELINES else _DIFFUSION))
        self.site, self.stem, self.dynamics, self.checkpoint_depth = site, stem, dynamics, checkpoint_depth
        self.stem_weights = (nn.Parameter if stem.size else nn.Buffer)(stem.initial_weights())
        self.path: WeightsInDepth
        if cut == "ode":
            self.path = ConstantWeights(site, dynamics, depth, scale, method)
        elif cut == "hyper-ode":
            self.path = HypernetworkWeights(site, dynamics, depth, scale, stretches, rank, method)
        else:
            self.path = WeightPath(site, dynamics, window, depth, scale, stretches, rank, method)

    def prior(self) -> dist.Distribution:
        return self.path.prior()

    def initial_value(self) -> Tensor:
        return self.path.initial_value()

    def refine(self, refinement: Refinement) -> None:
        """From now on, solve by torchsde. A path's site then has that many times its terms."""
        self.refinement, self.path.pieces = refinement, refinement.pieces

    def matrices(self, prefix: str) -> dict[str, Matrices]:
        """The layers in the site and in each parameter, for a model that holds this as `prefix`."""
        found = {f"{prefix}.path.{name}": layers for name, layers in self.path.parameter_matrices.items()}
        found |= {f"{prefix}.stem_weights": self.stem.matrices, self.site: self.path.site_matrices}
        return {name: layers for name, layers in found.items() if layers}

    def forward(self, value: Float[Tensor, "draws *event"], inputs: Float[Tensor, "rows ..."]) -> Hidden:
        """h(1) for each draw of the site. Until the weights differ between draws, h is computed once."""
        hidden, now = self.stem(self.stem_weights[None], inputs), 0.0
        if self.refinement:
            return self._solved(value, hidden, self.refinement)
        for step, passage in zip(self.path.steps, self.path.passages(value), strict=True):
            # A step's middle is never near a change of stage, however its ends are rounded.
            earlier, now = now, step.time + step.length / 2
            hidden = self.dynamics.carry(hidden, earlier, now)
            if self.checkpoint_depth and torch.is_grad_enabled():
                hidden = checkpoint(self._advanced, step, hidden, *passage.stages, use_reentrant=False)
            else:
                hidden = self._advanced(step, hidden, *passage.stages)
        return self.dynamics.carry(hidden, now, 1.0)

    def _rate(self, step: Step, weights: State, passed: float, hidden: Hidden) -> Hidden:
        time = self.dynamics.in_stage(step.time + passed * step.length, step.time + step.length / 2)
        return self.dynamics(weights, time, hidden)

    def _advanced(self, step: Step, hidden: Hidden, *weights: State) -> Hidden:
        solver = self.path.solver

        def rate(stage: int, state: Hidden) -> Hidden:
            return self._rate(step, weights[stage], solver.nodes[stage], state)

        return solver.step(rate, hidden, step.length)[1]

    def _solved(self, value: Tensor, hidden: Hidden, refinement: Refinement) -> Hidden:
        """A fitted step at a time, since the drift and the resolution may jump between two of them."""
        weights, now = None, 0.0
        for number, step in enumerate(self.path.steps):
            earlier, now = now, step.time + step.length / 2
            hidden = self.dynamics.carry(hidden, earlier, now)
            equation, rate = self.path.equation(value, number, weights), partial(self._rate, step)
            weights, hidden = solve_step(equation, rate, hidden, refinement, self.path.solver.order)
        return self.dynamics.carry(hidden, now, 1.0)
