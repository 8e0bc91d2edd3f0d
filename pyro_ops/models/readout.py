"""The nonlinear read-out as a model of its own."""

import math
from typing import Any

from pyro_ops.data import Data, Signature
from pyro_ops.errors import require_count
from pyro_ops.likelihoods import NoiseOption
from pyro_ops.models.architecture import Architecture
from pyro_ops.models.hyperprior import PriorOption
from pyro_ops.models.schedule import Schedule, default_schedule
from pyro_ops.models.surrogate import Block
from pyro_ops.networks.readout import Readout

WIDTH, DEPTH = 48, 4
_ROWS_A_STEP, _ROWS_A_BLOCK = 1024, 4096


class NonlinearReadout(Architecture):
    """A perceptron of a run's parameters and a point's coordinates.

    It needs no shared points, so it serves a study that is meshed anew for each run. Where the runs
    share their nodes, `KernelDeepONet` blends the same network with its kernels.

    Args:
        try_shape: where each run has a mesh with cells, `fit` also cross-validates a `ShapeOperator`. If that
            does better, it answers for new meshes. `model_for` sets this.
    """

    kind = "read-out"
    pointwise = True
    differentiable = False

    def __init__(
        self,
        data: Data | Signature,
        *,
        width: int = WIDTH,
        depth: int = DEPTH,
        noise: NoiseOption | None = None,
        prior_scale: float | None = None,
        prior: PriorOption | None = None,
        try_shape: bool = False,
    ) -> None:
        require_count(4096, width=width)
        require_count(64, depth=depth)
        options: dict[str, Any] = {"width": width, "depth": depth, "noise": noise, "prior_scale": prior_scale}
        super().__init__(data, noise, prior_scale, options, prior)
        signature, self.try_shape = self.signature, try_shape
        parameters = sum(map(math.prod, signature.input_shapes))
        network = Readout(parameters, signature.dim, signature.channels, width, depth)
        if isinstance(data, Data):
            network.measure(self.scaling(self.conform(data).to("cpu").batch()).locations)
        self.set_network(network)

    def schedule(self, data: Data) -> Schedule:
        batch = min(len(data), 64)
        return default_schedule(5000, batch, _ROWS_A_STEP // batch)

    def block(self, data: Data, draws: int) -> Block:
        points = min(data.points, _ROWS_A_BLOCK)
        return Block(min(draws, 8), _ROWS_A_BLOCK // points, points)
