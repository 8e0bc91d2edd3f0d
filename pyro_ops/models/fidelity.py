"""The model of a solver's best level of fidelity, which corrects the model of a cheaper level.

`networks.cokriging` has the equations. Each level is fitted on its own mesh, and a cheaper level's modes are
interpolated to this one's nodes. A level never changes those below it. So their latents, and the draws of
this level's kernels, are constants here, and the sample sites are the remainder's weights and the noise.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import pyro.distributions as dist
import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.data import Batch, Data, Signature
from pyro_ops.data.fidelity import levels_of, on_own_mesh, ordered_levels, parsed, rows_at, set_aside
from pyro_ops.data.screening import findings
from pyro_ops.errors import InputError, few
from pyro_ops.likelihoods import Latents, NoiseOption
from pyro_ops.models.expansion import REMAINDER, Expansion, OnOneMesh
from pyro_ops.models.kernel import KernelDeepONet, why_unsuited
from pyro_ops.models.scaling import Scaling
from pyro_ops.models.schedule import Schedule
from pyro_ops.models.surrogate import Block, centred_normal
from pyro_ops.networks import cokriging, kernels
from pyro_ops.networks.branch import flattened
from pyro_ops.networks.kernel_branch import ANCHORS, KernelBranch
from pyro_ops.networks.pod import Modes

_RUNS = (3, 500)  # the fewest at any level, and the most at any but the cheapest
_PROBES, _MAX_SHAPES, _MAX_FEATURE_MODES = 96, 48, 96
_DRAWS, _ENTRIES_A_RUN = (8, 32), 2**11  # draws × runs, which a prediction's time follows
_STEP = 0.025  # of a parameter's range, for the slopes
_BLOCK_CELLS = 2**21


class Mixture(Protocol):
    def mixture(self) -> Latents: ...


class Level(NamedTuple):
    """A cheaper level's fitted model and guide. Being a tuple, it stays out of this model's state."""

    model: OnOneMesh
    guide: Mixture


class Cheaper(NamedTuple):
    """What the levels below say of some runs, in their own standard units."""

    parameters: kernels.DesignMatrix
    features: Float[Tensor, "functions locations channels features"]
    expansion: Expansion


class Conditioned(NamedTuple):
    informant: Any
    cheapest: Any
    processes: list[cokriging.Process]  # one a channel

    def tensors(self) -> list[Tensor]:
        return [*self.informant.tensors(), *(process.gram for process in self.processes)]


def level_runs(data: Data, column: str, level: str) -> Data:
    """One level's runs, on its own mesh, from data whose transforms have been applied."""
    own = on_own_mesh(data[rows_at(data, level)]).replace(encoded=True, rows=None)
    usable = findings(own)[0].to("cpu")
    if (runs := len(flattened(usable.fields).unique(dim=0))) < _RUNS[0]:
        raise InputError(
            f"{column} is {level} in {runs} distinct run{'s' * (runs != 1)} with results, and a level needs"
            f" {_RUNS[0]}; add runs at that level, or leave those out"
        )
    if reason := why_unsuited(usable):
        raise InputError(
            f"--fidelity is for a design study with one mesh for each level, but where {column} is {level},"
            f" {reason}; leave out --fidelity"
        )
    return own


class MultiFidelity(OnOneMesh):
    """For a design study whose runs are at two or more levels of fidelity. Its inputs are the parameters
    without the level, and its outputs are the best level's.

    Args:
        fidelity: the input that names each run's level, and its best value, as in "mesh:fine".
        readout: as for `KernelDeepONet`, which is the model of the cheapest level.
        noise: a standard deviation in the outputs' units, for every level. Left out, `fit` measures it.
        levels, informants, runs, moving: a model file's record of the fit. Leave them out.
    """

    kind = "multi-fidelity"
    probes: Int[Tensor, " probes"]  # a sample of the nodes, which is denser where the runs differ
    probe_weights: Float[Tensor, " probes"]
    table: Float[Tensor, "channels runs probes columns"]  # this and the next three are `cokriging.DearRuns`
    errors: Float[Tensor, "channels runs directions"]
    known_noise: Float[Tensor, "channels runs"]
    agreeing: Float[Tensor, " channels"]
    hyper: Float[Tensor, "channels draws hyperparameters"]
    loadings: Float[Tensor, "channels runs columns modes"]  # of the table at every node, on the trunk's modes
    widening: Float[Tensor, " channels"]  # of the informant's remainder, by its guide and its calibration
    unresolved: Float[Tensor, " channels"]  # the variance in the nugget that is not noise

    def __init__(
        self,
        data: Data | Signature,
        *,
        fidelity: str,
        readout: bool | None = None,
        noise: NoiseOption | None = None,
        levels: Sequence[str] = (),
        informants: Sequence[str] = (),
        runs: int = 0,
        moving: bool = False,
    ) -> None:
        column, level = parsed(fidelity)
        every = data = self.learnable(data)
        if noise == "field":
            raise InputError("with --fidelity there is one noise level a channel; leave out --noise field")
        if isinstance(data, Data):
            every = set_aside(data, column).to("cpu")
            levels = ordered_levels(every, column, level)
            every = Signature.of(every).conform(every, every.coords)
            data = findings([level_runs(every, column, own) for own in levels][-1])[0]
            assert data.coords is not None
            if moving := data.coords.ndim == 3:
                data = data.replace(coords=data.coords.double().mean(0))
            if (runs := len(flattened(data.fields).unique(dim=0))) > _RUNS[1]:
                raise InputError(
                    f"{column} is {level} in {runs:,} runs, and --fidelity takes {_RUNS[1]} at any level but"
                    " the cheapest; fit those runs alone"
                )
        options = {"fidelity": fidelity, "readout": readout, "noise": noise}
        super().__init__(data, options, "learned" if noise is None else noise)
        if isinstance(every, Data):  # a few runs may not vary every input
            (pooled := Scaling(self.signature)).measure(every)
            self.scaling.fields = pooled.fields
        # The informants are the level that this one corrects, the one that that corrects, and so on.
        self.levels, self.informants = list(levels), list(informants or levels[:1])
        self.column, self.level, self.moving = column, level, moving
        self.kernel_draws, self.kernel_sites = 0, {}
        self.below: tuple[Level, ...] = ()  # the informant and the cheapest level, once they are fitted
        self._allocate(runs)
        if isinstance(data, Data):
            self.trunk.locations = self.scaling(data.batch()).locations

    def _allocate(self, runs: int) -> None:
        signature, (fewest, most) = self.signature, _DRAWS
        points, channels = math.prod(signature.point_shape), signature.channels
        parameters, probes = sum(map(math.prod, signature.input_shapes)), min(points, _PROBES)
        columns, draws = (
            cokriging.feature_count(parameters) + 1,
            min(max(_ENTRIES_A_RUN // runs, fewest), most),
        )
        self.rank, self.shapes = (
            min(points, runs * columns, runs + _MAX_FEATURE_MODES),
            min(points, _MAX_SHAPES),
        )
        sizes = {
            "probe_weights": (probes,),
            "table": (channels, runs, probes, columns),
            "errors": (channels, runs, ANCHORS * len(self.informants)),
            "known_noise": (channels, runs),
            "hyper": (channels, draws, cokriging.hyperparameter_count(parameters)),
            "loadings": (channels, runs, columns, self.rank),
        } | dict.fromkeys(("agreeing", "widening", "unresolved"), (channels,))
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.register_buffer("probes", torch.arange(probes))
        self.branch = KernelBranch(runs, parameters, channels, 1, ensemble=False)  # δ's correlation alone
        self.trunk = Modes(points, signature.dim, channels, self.rank + self.shapes)

    def placed(self, data: Data) -> Data:
        """The runs' levels are set aside, if the data gives them."""
        if isinstance(data, Data):
            data = set_aside(data, self.column, others=len(self.signature.flat_inputs))
        return super().placed(data)

    def levels_in(self, data: Data) -> list[str]:
        """Those of placed data, the cheapest first. A run that names no level is at the best one."""
        given = {self.level} if (levels := levels_of(data)) is None else set(levels.tolist())
        if unknown := sorted(given - set(self.levels)):
            raise InputError(
                f"{self.column} is {few(unknown)} in some runs, but the model knows only"
                f" {few(self.levels, 10)}; correct those runs, or fit again with them"
            )
        return [level for level in self.levels if level in given]

    def at_best_level(self, data: Data) -> Data:
        """Those of the runs that are, placed."""
        if (levels := self.levels_in(data := self.placed(data))) == [self.level] or not levels:
            return on_own_mesh(data)
        if self.level not in levels:
            raise InputError(
                f"this needs runs at the best level, and no run has {self.column} = {self.level}"
            )
        return on_own_mesh(data[rows_at(data, self.level)])

    def observed(self, data: Data) -> Data:
        """A cheaper run is no observation of this model's outputs, so those are left out."""
        return super().observed(self.at_best_level(data))

    def conform(self, data: Data) -> Data:
        """Runs at other levels stay at their own points, even if this level's mesh moves."""
        data = self.placed(data)
        return super().conform(data) if self.levels_in(data) == [self.level] else data

    def encode(self, batch: Batch) -> Batch:
        """Each level has standard units of its own."""
        return batch

    def network_priors(self) -> dict[str, dist.Distribution]:
        channels, _, inherited = self.errors.shape
        one = self.scaling.varies.new_ones(())
        return {REMAINDER: centred_normal(one, channels, inherited + ANCHORS, self.shapes)}

    def initial_network_values(self) -> dict[str, Tensor]:
        return {site: prior.mean.clone() for site, prior in self.network_priors().items()}

    def runs_in(self, channel: int) -> cokriging.DearRuns:
        parts = (self.table, self.errors, self.known_noise, self.agreeing)
        return cokriging.DearRuns(self.branch.runs, *(part[channel] for part in parts))

    def conditioned_below(self) -> Conditioned:
        if not self.below:
            raise InputError("a multi-fidelity model is fitted level by level; use pyro_ops.fit")
        informant, cheapest = self.below
        given = cheapest.model.conditioned(cheapest.guide.mixture())
        if informant.model is cheapest.model:
            return Conditioned(given, given, [])
        return Conditioned(informant.model.conditioned(informant.guide.mixture()), given, [])

    def conditioned(self, latents: Latents) -> Conditioned:
        below = self.conditioned_below()
        evidence = (cokriging.Evidence(self.runs_in(channel)) for channel in range(len(self.hyper)))
        return below._replace(processes=list(map(cokriging.Process, evidence, self.hyper)))

    def cheaper(self, given: Conditioned, fields: tuple[Tensor, ...], locations: Tensor) -> Cheaper:
        """The slopes are the cheapest level's, so that the cost does not multiply with the levels."""
        (informant, _), (cheapest, _) = self.below
        assert isinstance(cheapest, KernelDeepONet)
        batch = Batch(fields, locations, None)
        expansion, encoded = (
            informant.expansion(given.informant, informant.encode(batch)),
            cheapest.encode(batch),
        )
        steps = (_STEP * (cheapest.ends[1] - cheapest.ends[0])).diag().float()
        moved = flattened(encoded.fields) + torch.cat([steps[:1] * 0, steps])[:, None]
        means = cheapest.without_remainder(given.cheapest, encoded._replace(fields=(moved.flatten(0, 1),)))
        means, mean = means[0].unflatten(0, (len(steps) + 1, -1)).double(), expansion.mean.double()
        features = torch.cat([mean, mean.square(), (means[1:] - means[:1]) / (2 * _STEP)])
        return Cheaper(cheapest.parameters_of(encoded), features.permute(1, 2, 3, 0), expansion)

    def probed(
        self, cheaper: Cheaper, places: Int[Tensor, " probes"]
    ) -> tuple[Float[Tensor, "channels functions probes features"], Float[Tensor, "channels functions _"]]:
        """The features at the probes, which are at these places, and the informant's error."""
        _, scale, modes, directions = cheaper.expansion
        weights = self.probe_weights[:, None]
        variances = (scale[0, :, places] * weights).square() * modes[places].square().sum(-1)
        sizes = self.widening * (variances.mean(1) + 1e-30).sqrt()
        features = cheaper.features[:, places] * weights[..., None]
        return features.permute(2, 0, 1, 3), sizes.T[..., None] * directions.mT

    def mean_field(
        self, channel: int, moments: cokriging.Moments, features: Tensor, modes: Tensor
    ) -> Float[Tensor, "functions locations"]:
        """`features` and the trunk's `modes` are every channel's."""
        kriged = moments.weights.flatten(1) @ self.loadings[channel].flatten(0, 1)
        return (
            features[:, :, channel] @ moments.coefficients
            + kriged @ modes[:, channel, : self.rank].double().T
        )

    def expansion(self, given: Conditioned, batch: Batch) -> Expansion:
        assert self.default_coords is not None
        locations, places, standard = batch.locations, self.probes, self.scaling.coords(batch.locations)
        if not torch.equal(standard, self.trunk.locations):
            locations = torch.cat([locations, self.default_coords[self.probes].to(locations)])
            places = len(standard) + torch.arange(len(places), device=places.device)
        cheaper = self.cheaper(given, batch.fields, locations)
        modes = self.trunk(standard).unflatten(1, self.trunk.modes.shape[1:])
        probed = zip(given.processes, *self.probed(cheaper, places), strict=True)
        each = [process.moments(cheaper.parameters, *own) for process, *own in probed]
        features = cheaper.features[:, : len(standard)]
        mean = torch.stack([self.mean_field(*own, features, modes) for own in enumerate(each)], -1).float()

        variance = torch.stack([own.variance for own in each]) + self.unresolved[:, None] + 1e-16
        inherited = torch.stack([own.inherited.T for own in each])
        rest = (variance - inherited.square().sum(1)).clamp(min=1e-16).sqrt()
        directions = torch.cat([inherited, rest[:, None] * self.branch.directions(cheaper.parameters)], 1)
        shapes = modes[..., self.rank :]
        if batch.index is not None:
            mean, shapes = mean.take_along_dim(batch.index[..., None], 1), shapes[batch.index]
        scale = variance.sqrt().T.float()[:, None].expand_as(mean)
        return Expansion(
            mean[None], scale[None], shapes, (directions / directions.norm(dim=1, keepdim=True)).float()
        )

    def interpolation_std(self, batch: Batch) -> Float[Tensor, "#functions #points channels"] | None:
        """That of this level's own runs."""
        locations = self.scaling.coords(batch.locations)
        if torch.equal(locations, self.trunk.locations):
            return None
        errors = self.trunk.errors(locations)[..., : self.rank]
        of_runs = torch.einsum("pcm,crm->pcr", errors, self.loadings[:, :, -1].float())
        std = of_runs.square().mean(-1).sqrt()
        return std[None] if batch.index is None else std[batch.index]

    def config(self) -> dict[str, Any]:
        fitted = {"levels": self.levels, "informants": self.informants, "runs": len(self.branch.runs)}
        return self.options | fitted | {"moving": self.moving}

    def schedule(self, data: Data) -> Schedule:
        """Nothing is trained, so only the draws matter."""
        return Schedule(1, 1, 0.0, checks=1, draws=256)

    def block(self, data: Data, draws: int) -> Block:
        assert data.coords is not None
        channels, _, probes, columns = self.table.shape
        cells = columns * (channels * (data.points + probes) + self.hyper.shape[1] * probes)
        functions = min(
            _BLOCK_CELLS // cells, *(level.model.block(data, draws).functions for level in self.below)
        )
        # Functions with points of their own are each evaluated at the points of all.
        return Block(
            min(draws, 16), max(1, functions if data.coords.ndim == 2 else min(functions, 4)), data.points
        )
