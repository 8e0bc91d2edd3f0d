"""Cross-validated predictions, kept so that a report on the training runs does not flatter the model."""

from dataclasses import dataclass, field

import torch
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from pyro_ops.data import Batch, Data
from pyro_ops.decisions.space import SAME_RUN, fingerprints
from pyro_ops.models import Surrogate
from pyro_ops.predictors import Moments, Predictor


@dataclass
class LeftOut:
    """For each distinct training run, what was predicted without it, in standard units."""

    runs: Float[Tensor, "runs projections"]  # fingerprints
    mean: Float[Tensor, "runs points channels"]
    variance: Float[Tensor, "runs points channels"]  # without noise

    def places(self, model: Surrogate, batch: Batch) -> Int[Tensor, " functions"]:
        """Which run each function is; −1 for a new one, or at other points."""
        distances, places = KDTree(self.runs.numpy()).query(fingerprints(model, batch.fields).numpy())
        assert model.default_coords is not None
        nodes, asked = map(model.scaling.coords, (model.default_coords, batch.locations.to(model.device)))
        same_points = (
            batch.index is None and nodes.shape == asked.shape and torch.allclose(nodes, asked, atol=1e-5)
        )
        return torch.from_numpy(places).masked_fill(
            torch.from_numpy(distances >= SAME_RUN) | (not same_points), -1
        )

    def count(self, model: Surrogate, data: Data) -> int:
        return int((self.places(model, data.batch()) >= 0).sum())

    def in_place_of(self, predictor: Predictor) -> Predictor:
        """A predictor whose moments at a training run are the cross-validated ones."""
        return _Substituted(
            predictor.model,
            predictor.latents,
            predictor.adjustment,
            predictor.unobserved,
            inner=predictor,
            kept=self,
        )


@dataclass
class _Substituted(Predictor):
    inner: Predictor = field(kw_only=True)
    kept: LeftOut = field(kw_only=True)

    def moments(self, batch: Batch, at_once: int) -> Moments:
        places = self.kept.places(self.model, batch)
        if (places < 0).all():
            return self.inner.moments(batch, at_once)
        mean, variance = (part[places].to(self.model.device) for part in (self.kept.mean, self.kept.variance))
        moments = Moments(*(part.clone() for part in self.with_noise(batch, mean, variance, at_once)))
        if (new := places < 0).any():
            rest = batch._replace(fields=tuple(part[new] for part in batch.fields))
            for part, own in zip(moments, self.inner.moments(rest, at_once), strict=True):
                part[new] = own
        return moments
