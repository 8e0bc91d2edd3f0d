"""The model for design studies: a DeepONet with an infinitely wide branch, blended with a read-out.

    f(p, x) = (1 − s) · branch(p) · modes(x) + s · [read-out(p, x) + correction(p) · its modes(x)] + remainder

The share s is chosen by cross-validation. The correction is a second kernel branch, which interpolates what
the read-out leaves of the training runs. The remainder is what those runs do not fix: its variance over p is
the larger of the branch's and `levels.Floor`, and its shapes over x are those of the cross-validated errors.
The branch's length scales, warps and nuggets are sample sites, which `kernel_posterior` describes.
"""

import math
from typing import Any, NamedTuple

import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.screening import findings
from pyro_ops.errors import InputError
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models import readout as readouts
from pyro_ops.models.architecture import WEIGHTS, Means
from pyro_ops.models.expansion import REMAINDER, Expansion, OnOneMesh, at_points
from pyro_ops.models.runs import Runs, nodes_correspond
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block, centred_normal
from pyro_ops.networks import kernel_posterior, levels
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.kernel_branch import ANCHORS, Basis, Decomposition, Fields, KernelBranch, Processes
from pyro_ops.networks.part import Matrices
from pyro_ops.networks.pod import Modes
from pyro_ops.networks.readout import Readout

BRANCH, CORRECTION = "branch", "correction"
MAX_RUNS, MAX_PARAMETERS = 2000, 48
_MAX_MODES = 96
_BLOCK_CELLS = 2**19
_FIRST_STEPS = 12  # of tuning, in the constructor
_KERNEL_DRAWS = (4, 32)  # the fewest and the most that a prediction averages over
_ENTRIES_A_RUN = 2**12  # draws × kernels × training runs, which a prediction's time follows


def why_unsuited(data: Data) -> str | None:
    """What keeps a `KernelDeepONet` from conformed data, if anything."""
    assert data.values is not None and data.coords is not None
    if (parameters := sum(field[0].numel() for field in data.fields)) > MAX_PARAMETERS:
        return f"it takes up to {MAX_PARAMETERS} parameters a run, and these have {parameters:,}"
    if len(data) > MAX_RUNS or len(data) ** 2 * data.values.shape[-1] > 8 * MAX_RUNS**2:
        return f"{len(data):,} runs of {data.values.shape[-1]} channels are too many for its kernels"
    if data.coords.ndim == 3 and not nodes_correspond(data):
        return "the runs do not have the same nodes"
    return None


class Conditioned(NamedTuple):
    """What some draws of the latents fix before any run is asked about."""

    branch: Processes
    floor: levels.Floor | None
    readout: Float[Tensor, "1 weights"] | None
    correction: Processes | None

    def tensors(self) -> list[Tensor]:
        return [self.branch.root]


class KernelDeepONet(OnOneMesh):
    """For tens or hundreds of runs of a solver over a few parameters, on a mesh that is fixed or that moves
    node for node. `fit` cross-validates it and then trains it on every run.

    Args:
        readout: whether to blend in the nonlinear read-out. Left out, `fit` does if that lowers the error.
        noise: a standard deviation in the outputs' units. Left out, `fit` measures it.
        runs, moving, blended, kernel_draws: a model file's record of the fit. Leave them out.
    """

    kind = "kernel"
    ends: Float[Tensor, "2 parameters"]  # the standardised training ranges
    share: Float[Tensor, " channels"]  # of the read-out
    unresolved: Float[Tensor, " channels"]  # the variance in the kernels' nugget that is not noise
    focus: Float[Tensor, " channels"]  # how the remainder grows where a run departs from the mean field
    between_levels: Tensor  # this and the next are the floor's `Sizes`
    interactions: Tensor

    def __init__(
        self,
        data: Data | Signature,
        *,
        readout: bool | None = None,
        noise: NoiseOption | None = None,
        runs: int = 0,
        moving: bool = False,
        blended: bool = False,
        kernel_draws: int = 0,
    ) -> None:
        if noise == "field":
            raise InputError(
                "the kernel model has one noise level a channel; for a field, use --model deeponet"
            )
        if isinstance(data, Data):
            data = findings(Signature.of(data).conform(data, data.coords))[0].to("cpu")
            assert data.coords is not None
            if reason := why_unsuited(data):
                raise InputError(f"the kernel model cannot fit this data: {reason}; use --model auto")
            if data.coords.ndim == 3:
                data, moving = data.replace(coords=data.coords.double().mean(0)), True
        super().__init__(data, {"readout": readout, "noise": noise}, "learned" if noise is None else noise)
        readout = readout or blended
        self.moving = self.arguments["moving"] = moving
        signature = self.signature
        points, channels = math.prod(signature.point_shape), signature.channels
        parameters = sum(map(math.prod, signature.input_shapes))
        self.register_buffer("ends", torch.zeros(2, parameters, dtype=torch.float64))
        for name, value in {"share": 0.5 * bool(readout), "unresolved": 0.0, "focus": 0.0}.items():
            self.register_buffer(name, torch.full((channels,), value, dtype=torch.float32))
        if isinstance(data, Data):
            self.ends = torch.stack(flattened(self.scaling(data.batch()).fields).double().aminmax(dim=0))
            study = self.runs_of(data)
            runs = len(study.parameters)
        self.rank = rank = min(runs, points, _MAX_MODES)
        self.branch = KernelBranch(runs, parameters, channels, rank, ensemble=True)
        if isinstance(data, Data):
            fewest, most = _KERNEL_DRAWS
            kernel_draws = min(max(_ENTRIES_A_RUN // (len(self.branch.hyper) * runs), fewest), most)
        # Files before format 3 have no draws: their hyperparameters are fixed, and they have no floor.
        self.kernel_draws = kernel_draws
        self.kernel_sites = kernel_posterior.site_sizes(parameters) if kernel_draws else {}
        if kernel_draws:
            self.register_buffer(
                "between_levels", self.ends.new_zeros(parameters, channels, levels.PROCESSES)
            )
            self.register_buffer("interactions", self.ends.new_zeros(channels))
        self.readout = self.new_readout() if readout else None
        self.correction = KernelBranch(runs, parameters, channels, rank, ensemble=False) if readout else None
        # The mean field, and the modes of the branch, the remainder and the correction.
        self.trunk = Modes(points, signature.dim, channels, 1 + rank * (2 + bool(readout)))
        self.solution: dict[str, Tensor] = {}  # the latents that the training runs fix
        if isinstance(data, Data):
            self.trunk.locations = self.scaling(data.batch()).locations
            results = Decomposition.of(study.results, rank)
            self.condition(study, results, _FIRST_STEPS)
            self.set_modes(REMAINDER, results.modes)
            if self.readout:
                self.readout.measure(self.trunk.locations)
                self.correct(study, torch.zeros_like(study.results), 0)

    def new_readout(self) -> Readout:
        signature = self.signature
        return Readout(self.ends.shape[1], signature.dim, signature.channels, readouts.WIDTH, readouts.DEPTH)

    def runs_of(self, data: Data) -> Runs:
        assert data.values is not None
        return Runs.of(self.parameters_of(self.scaling(data.batch())), self.scaling.outputs(data.values))

    def parameters_of(self, encoded: Batch) -> Float[Tensor, "functions parameters"]:
        low, high = self.ends
        return (2 * flattened(encoded.fields).double() - low - high) / torch.where(high > low, high - low, 1)

    def condition(self, runs: Runs, results: Decomposition, steps: int) -> kernel_posterior.Latents:
        """Solve for the branch at its most probable hyperparameters, whose latents are returned."""
        latents, whitened = self.branch.tune(runs.parameters, runs.repeats, results, steps)
        self.solution |= self.by_site(latents) | {BRANCH: whitened.float()}
        self.trunk.modes[..., 0] = results.mean
        self.set_modes(BRANCH, results.modes)
        return latents

    def by_site(self, latents: kernel_posterior.Latents) -> Latents:
        return dict(zip(self.kernel_sites, latents.split([*self.kernel_sites.values()], -1), strict=True))

    def hyperparameters(self, latents: Latents) -> Float[Tensor, "draws kernels hyperparameters"]:
        joined = torch.cat([latents[site] for site in self.kernel_sites], -1)
        return kernel_posterior.hyperparameters(joined.double(), self.branch.plain)

    def correct(self, runs: Runs, residuals: Fields, steps: int) -> None:
        """Solve for the correction, given what the read-out leaves."""
        assert self.correction is not None
        left = Decomposition.of(residuals, self.rank, centred=False)
        self.solution[CORRECTION] = self.correction.tune(runs.parameters, runs.repeats, left, steps)[
            1
        ].float()
        self.set_modes(CORRECTION, left.modes)

    def set_modes(self, site: str, modes: Basis) -> None:
        if site == REMAINDER:  # a unit variance at a typical point, since the branch gives the size
            modes = modes / modes.square().sum(-1).mean(0).sqrt().clamp(min=1e-300)[:, None]
        self.trunk.modes[..., self.columns(site)] = modes

    def columns(self, site: str) -> slice:
        start = 1 + self.rank * (BRANCH, REMAINDER, CORRECTION).index(site)
        return slice(start, start + self.rank)

    def network_priors(self) -> dict[str, dist.Distribution]:
        shapes = {BRANCH: self.branch.shape, REMAINDER: (self.signature.channels, ANCHORS, self.rank)}
        shapes |= {site: (1 + len(self.branch.hyper), size) for site, size in self.kernel_sites.items()}
        if self.readout and self.correction:
            shapes |= {WEIGHTS: (self.readout.size,), CORRECTION: self.correction.shape}
        return {site: centred_normal(self.share.new_ones(()), *shape) for site, shape in shapes.items()}

    def initial_network_values(self) -> dict[str, Tensor]:
        values = {site: prior.mean.clone() for site, prior in self.network_priors().items()}
        return values | ({WEIGHTS: self.readout.initial_weights()} if self.readout else {}) | self.solution

    def network_matrices(self) -> dict[str, Matrices]:
        return {WEIGHTS: self.readout.matrices} if self.readout else {}

    def conditioned(self, latents: Latents) -> Conditioned:
        """The branch's latents may be several draws, to be averaged over. The others are one."""
        modes, floor, hyper, correction = self.trunk.modes, None, None, None
        if self.kernel_draws:
            floor = levels.Floor(self.branch.runs, levels.Sizes(self.between_levels, self.interactions))
            hyper = self.hyperparameters(latents)
        branch = self.branch.processes(latents[BRANCH], modes[..., self.columns(BRANCH)], hyper)
        if self.correction:
            correction = self.correction.processes(latents[CORRECTION], modes[..., self.columns(CORRECTION)])
        return Conditioned(branch, floor, latents.get(WEIGHTS), correction)

    def without_remainder(self, given: Conditioned, batch: Batch) -> Means:
        trunk, departure = self._departure(given, batch, given.branch.mean(self.parameters_of(batch)))
        return trunk[..., 0] + departure

    def _departure(self, given: Conditioned, batch: Batch, coefficients: Tensor) -> tuple[Tensor, Means]:
        """The modes at the points, and the departure from the mean field, given the branch's coefficients."""
        trunk = self.trunk(batch.locations).unflatten(1, self.trunk.modes.shape[1:])
        trunk = trunk if batch.index is None else trunk[batch.index]
        departure = at_points(coefficients[None], trunk[..., self.columns(BRANCH)])
        if self.readout and given.correction:
            coefficients = given.correction.mean(self.parameters_of(batch))
            corrected = self.readout(given.readout, batch) - trunk[..., 0]
            corrected = corrected + at_points(coefficients[None], trunk[..., self.columns(CORRECTION)])
            departure = torch.lerp(departure, corrected, self.share)
        return trunk, departure

    def expansion(self, given: Conditioned, batch: Batch) -> Expansion:
        """All that does not depend on the remainder's weights."""
        runs = self.parameters_of(batch)
        coefficients, variance = given.branch.moments(runs)
        trunk, departure = self._departure(given, batch, coefficients)
        variance = variance.maximum(given.floor(runs)) if given.floor else variance
        variance = (variance + self.unresolved).float()[:, None] + 1e-16
        scale = (variance * (1 + self.focus * departure.square())).sqrt()
        directions = self.branch.directions(runs).float()
        return Expansion(trunk[..., 0] + departure, scale, trunk[..., self.columns(REMAINDER)], directions)

    def interpolation_std(self, batch: Batch) -> Float[Tensor, "#functions #points channels"] | None:
        locations = self.scaling.coords(batch.locations)
        if torch.equal(locations, self.trunk.locations):
            return None
        errors = self.trunk.errors(locations)[..., : self.columns(BRANCH).stop]
        std = (1 - self.share) * errors.norm(dim=-1)
        return std[None] if batch.index is None else std[batch.index]

    def config(self) -> dict[str, Any]:
        return self.options | {
            "runs": len(self.branch.runs),
            "moving": self.moving,
            "blended": bool(self.readout),
            "kernel_draws": self.kernel_draws,
        }

    def schedule(self, data: Data) -> Schedule:
        """That of the read-out in one fold, where `batch` counts pairs of a run and a point."""
        return Schedule(2000, 512, 0.02, checks=1, draws=256)

    def block(self, data: Data, draws: int) -> Block:
        assert data.coords is not None
        cells = data.points * self.signature.channels * (1 if data.coords.ndim == 2 else self.rank)
        entries = self.kernel_draws * len(self.branch.hyper) * len(self.branch.runs)
        functions = max(1, min(_BLOCK_CELLS // max(cells, entries // 4), 1024))
        return Block(min(draws, 16), functions, data.points)
