"""The Gauss–Newton guide of a state-space model, which has few enough weights for a full covariance."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from pyro_ops.data import Data
from pyro_ops.guides.base import Guide, centred_noise
from pyro_ops.likelihoods import Latents
from pyro_ops.likelihoods.regression import LEVEL
from pyro_ops.models.architecture import WEIGHTS
from pyro_ops.models.state_space import INITIAL_STATE, StateSpace
from pyro_ops.models.surrogate import Surrogate
from pyro_ops.models.terms import Subsample, plate


class DenseGaussNewton(Guide):
    """A Gaussian over the weights, and given those, one over the state in which each record starts."""

    kind = "dense-gauss-newton"
    loc: Float[Tensor, " weights"]
    root: Float[Tensor, "weights weights"]  # lower triangular; times its transpose, the covariance
    log_noise: Float[Tensor, " outputs"]

    def __init__(self, model: Surrogate) -> None:
        super().__init__()
        assert isinstance(model, StateSpace)
        self._model = (model,)  # in a tuple, so that it is not saved with the guide
        self.register_buffer("loc", model.prior_mean.clone())
        self.register_buffer("root", model.prior_scales.diag())
        self.register_buffer("log_noise", model.training_noise[0].log())

    def likeliest(self, data: Data) -> dict[str, Tensor]:
        """A value for every site of `model(data)`, from which another guide or a chain can start."""
        (model,) = self._model
        states = torch.from_numpy(model.starting_states(self.loc, model.placed(data)).state)
        return {WEIGHTS: self.loc, LEVEL: model.training_noise[0].log(), INITIAL_STATE: states.to(self.loc)}

    def centre(self) -> Latents:
        return {WEIGHTS: self.loc[None], LEVEL: self.log_noise[None]}

    def draw(self, draws: int, generator: torch.Generator | None = None) -> Latents:
        weights = self.loc + centred_noise(draws, self.loc, generator) @ self.root.T
        return {WEIGHTS: weights, LEVEL: self.log_noise.expand(draws, -1)}

    def forward(self, data: Data, batch: Subsample = None, **_: Any) -> dict[str, Tensor]:
        (model,), device = self._model, self.loc.device
        point = dist.Delta(self.loc, event_dim=1)
        weights = pyro.sample(
            WEIGHTS, dist.MultivariateNormal(self.loc, scale_tril=self.root) if self.root.any() else point
        )
        level = pyro.sample(LEVEL, dist.Delta(self.log_noise, event_dim=1))
        record_plate, chosen = plate("records", len(data), batch, -1, device)
        start = model.starting_states(self.loc, model.placed(data)[chosen])
        state, sensitivity = (torch.from_numpy(part).to(device) for part in start)
        by_weights, own = sensitivity.split([len(self.loc), model.order], -1)
        law = model.initial_state_prior()
        if not model.from_origin:
            mean = state + (by_weights @ (weights - self.loc)[..., None])[..., 0]
            law = dist.MultivariateNormal(mean, scale_tril=lower_root(own))
        with record_plate:
            return {WEIGHTS: weights, LEVEL: level, INITIAL_STATE: pyro.sample(INITIAL_STATE, law)}


def lower_root(root: Float[Tensor, "*batch size size"]) -> Float[Tensor, "*batch size size"]:
    """The Cholesky factor of root · rootᵀ, without forming that, which would square its condition number."""
    lower = torch.linalg.qr(root.mT, mode="r").R.mT
    return lower * lower.diagonal(0, -2, -1).sign()[..., None, :]
