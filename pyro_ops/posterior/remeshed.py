"""The posterior of a design study whose runs each have a mesh of their own.

Its `model` is the read-out, which answers at any points. Other posteriors answer where they do better:

- the shape model, for meshes with their cells, if cross-validation preferred it;
- a kernel model of each reduction, for the peak of a whole run, and for any reduction where no points are
  given. A peak sits on the boundary, which moves, so no fixed points can stand for a run's mesh.
"""

from dataclasses import fields, replace
from typing import Any, cast

import numpy as np
import torch

from pyro_ops.data import Data, Signature
from pyro_ops.devices import plain_torch
from pyro_ops.errors import InputError
from pyro_ops.guides import Guide
from pyro_ops.models import NonlinearReadout, Surrogate
from pyro_ops.posterior import storage
from pyro_ops.posterior.posterior import Posterior, as_section, from_section, posterior_class
from pyro_ops.posterior.prediction import Prediction
from pyro_ops.posterior.reduced import without_points
from pyro_ops.predictors.material import Material
from pyro_ops.predictors.unobserved import Unobserved

SHAPE = "shape"


def reductions_of(data: Data, how: str) -> Data:
    """Each run's maximum, minimum or mean, as a study of scalars."""
    values, scalars = Signature.restore(data).values, Data(torch.zeros(2, 1), outputs=torch.zeros(2))
    assert values is not None and scalars.coords is not None
    sign = -1 if how == "min" else 1
    reduced = values.nanmean(1) if how == "mean" else sign * (sign * values).nan_to_num(-torch.inf).amax(1)
    return without_points(data).replace(
        values=reduced[:, None],
        coords=scalars.coords.to(values.device),
        coord_columns=scalars.coord_columns,
        point_shape=scalars.point_shape,
        keep_outliers=True,  # the fields have been screened
    )


def _merged(chosen: np.ndarray, one: Prediction, other: Prediction) -> Prediction:
    """The first for the chosen functions, and the second for the rest."""

    def merged(name: str) -> np.ndarray | None:
        if (own := getattr(one, name)) is None:
            return None
        trailing = own.ndim - 1 - (name == "samples")
        return np.where(chosen.reshape(-1, *[1] * trailing), own, getattr(other, name))

    return replace(one, **{field.name: merged(field.name) for field in fields(one)})  # type: ignore[arg-type]


class RemeshedPosterior(Posterior):
    """With no members and no material, as from any other fit of the read-out, it is a plain `Posterior`."""

    members: dict[str, Posterior]  # under a reduction's name, or SHAPE
    material: Material | None

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.members, self.material = {}, None

    @classmethod
    def of(cls, readout: Posterior, members: dict[str, Posterior], material: Material | None) -> Posterior:
        posterior = cls.__new__(cls)
        vars(posterior).update(vars(readout), members=members, material=material)
        return posterior

    @classmethod
    def from_sections(
        cls, model: Surrogate, guide: Guide, sections: storage.Sections, summary: dict[str, Any]
    ) -> Posterior:
        members = {name: from_section(file) for name, file in sections.get("members", {}).items()}
        material = Material(**sections["material"]) if "material" in sections else None
        return cls.of(super().from_sections(model, guide, sections, summary), members, material)

    def sections(self) -> storage.Sections:
        files = {name: as_section(member) for name, member in self.members.items()}
        return super().sections() | {
            "members": files,
            "material": vars(self.material) if self.material else {},
        }

    def to(self, device: str | torch.device) -> Posterior:
        for member in self.members.values():
            member.to(device)
        return super().to(device)

    def for_reduction(self, how: str) -> Posterior:
        return self.members.get(how, self)

    def for_fields(self, data: Data) -> Posterior:
        if (shape := self.members.get(SHAPE)) is None or not (data.meshes is not None or data.mesh):
            return self
        if (
            self.material
            and not self._has_own_meshes(data)
            and self.material.at(*self._conformed(data)).any()
        ):
            return self  # the one mesh that is given is not that of every design
        try:
            return shape if shape.model.conform(data).points == data.points else self
        except InputError:  # the points are not those of a mesh that it can read
            return self

    @staticmethod
    def _has_own_meshes(data: Data) -> bool:
        return data.meshes is not None or (bool(data.mesh) and len(data) == 1)

    def _conformed(self, data: Data) -> tuple[Surrogate, Data]:
        return self.model, self.model.conform(data)

    def _answering(self, data: Data) -> Posterior:
        """A plain posterior. It has no answer outside the material, unless each run's mesh says otherwise."""
        if (chosen := self.for_fields(data)) is not self:
            return chosen
        plain = Posterior.__new__(Posterior)
        vars(plain).update(vars(self))
        if self.material and not self._has_own_meshes(data):
            plain.domain = replace(self.domain, unobserved=cast(Unobserved, self.material))
        return plain

    @plain_torch()
    def predict(self, inputs: Any, coords: Any = None, *, reduce: str | None = None, **options: Any) -> Any:
        data, kernels = (
            self._asked(inputs, coords),
            self.members.get(reduce) if reduce and reduce != SHAPE else None,
        )
        if kernels and data.coords is None:
            return kernels.predict(without_points(data), reduce=reduce, **options)
        answering, whole = self._answering(data), np.zeros(len(data), bool)
        if self.material:
            model, conformed = self._conformed(data)
            # A mean over nodes depends on how they are spread, so it is always taken over those given.
            if kernels and reduce not in ("mean", *answering.summary.get("outdoes_kernels", ())):
                whole = self.material.is_whole(model, conformed).numpy()
            if self._has_own_meshes(data) or whole.all():
                for caution in self.material.cautions(
                    model, conformed, "check that each row has its own mesh"
                ):
                    caution.warn()
        if not (kernels and whole.any()):
            return answering.predict(data, reduce=reduce, **options)
        peaks = kernels.predict(without_points(data), reduce=reduce, **options)
        return (
            peaks if whole.all() else _merged(whole, peaks, answering.predict(data, reduce=reduce, **options))
        )

    @plain_torch()
    def mean(self, inputs: Any, coords: Any = None) -> Any:
        return self._answering(self._asked(inputs, coords)).mean(inputs, coords)

    @plain_torch()
    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        return Posterior.evaluate(self.for_fields(data) if isinstance(data, Data) else self, data, **options)

    @plain_torch()
    def calibrate(self, data: Data) -> None:
        super().calibrate(data)
        self.members = {name: member.with_parts() for name, member in self.members.items()}
        for name, member in self.members.items():
            if name != SHAPE:
                member.calibrate(reductions_of(self.model.observed(data).solved, name))
            elif self.for_fields(data) is member:
                member.calibrate(data)

    def sensitivity(self, reduce: str = "max", **options: Any) -> dict[str, Any]:
        if (kernels := self.for_reduction(reduce)) is self or reduce == SHAPE:
            return super().sensitivity(reduce, **options)
        self._repeat_cautions({kind for kind, *_ in self.summary.get("cautions", ())} - {"failed-runs"})
        return kernels.sensitivity(reduce, **options)


@posterior_class.register
def _class(model: NonlinearReadout) -> type[Posterior]:
    return RemeshedPosterior
