"""What `infer` returns, and how it is put together."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from pyro_ops.data.columns import Columns
from pyro_ops.errors import Caution
from pyro_ops.inference import findings
from pyro_ops.inference.consistency import SIGNIFICANCE, Fit, fit_of
from pyro_ops.inference.discrepancy import size_at
from pyro_ops.inference.likelihood import Likelihood
from pyro_ops.inference.readings import Readings, is_field
from pyro_ops.inference.sampler import Chains, sample
from pyro_ops.inference.shape import shape_of
from pyro_ops.inference.unknowns import Unknowns
from pyro_ops.metrics import converged
from pyro_ops.posterior.domain import Domain

_PREDICTED_DRAWS = 16  # from each chain


@dataclass(frozen=True, repr=False)
class Inference:
    """What `Posterior.infer` returns. `write_inference` saves it, with a page of pictures.

    Attributes:
        summary: the estimates, the checks and the cautions, as plain JSON values.
        draws: each unknown input's, `(chains, draws)`.
    """

    summary: dict[str, Any]
    draws: dict[str, Float[np.ndarray, "chains draws"]]
    unknowns: Unknowns
    readings: Readings
    results: Columns
    coordinates: Columns  # none where the results are scalars
    chains: Chains
    fit: Fit

    @property
    def mean(self) -> dict[str, float]:
        return self.summary["mean"]

    @property
    def lower(self) -> dict[str, float]:
        return self.summary["lower"]

    @property
    def upper(self) -> dict[str, float]:
        return self.summary["upper"]

    @property
    def consistent(self) -> bool:
        """Whether some values of the inputs explain the readings. If not, the intervals mean nothing."""
        return self.summary["consistent"]

    @property
    def cautions(self) -> list[Caution]:
        return [Caution(*parts) for parts in self.summary["cautions"]]

    def __repr__(self) -> str:
        estimates = (
            f"{n}={v:.4g} ({self.lower[n]:.4g} to {self.upper[n]:.4g})" for n, v in self.mean.items()
        )
        return f"Inference({', '.join(estimates)}, consistent={self.consistent})"

    def to_arviz(self) -> Any:
        """ArviZ's container. Its posterior predictive group has 16 evenly spaced draws of each chain."""
        from pyro_ops.arviz_versions import Group, container  # importing ArviZ takes seconds

        (chains, draws), sampled = self.chains.shares.shape[:2], ("chain", "draw")
        axes: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws)}
        of_readings: dict[str, Any] = {"reading": np.arange(len(self.readings.values))}
        variables = dict(zip(_variable_names(self.unknowns.columns), self.draws.values(), strict=True))
        if self.summary["discrepancy"]:
            variables["discrepancy_size"] = size_at(self.chains.shares[..., -1])
        replicates = self.fit.replicates.reshape(chains, -1, len(self.readings.values))
        constants = {"noise": self.readings.noise, "row": self.readings.row + 1}

        def group(dims: tuple[str, ...], arrays: dict[str, np.ndarray], coords: dict[str, Any]) -> Group:
            data_vars = {name: (dims, array) for name, array in arrays.items()}
            return Group(data_vars=data_vars, coords=coords, attrs={"inference_library": "pyro_ops"})

        predicted = axes | {"draw": _predicted(draws)} | of_readings
        return container(
            {
                "posterior": group(sampled, variables, axes),
                "sample_stats": group(sampled, {"diverging": self.chains.diverging}, axes),
                "posterior_predictive": group((*sampled, "reading"), {"readings": replicates}, predicted),
                "observed_data": group(("reading",), {"readings": self.readings.values}, of_readings),
                "constant_data": group(("reading",), constants, of_readings),
            }
        )


def _variable_names(columns: Columns) -> list[str]:
    """Without units, and with nothing that netCDF forbids or ArviZ has taken."""
    names: list[str] = []
    for column in columns:
        name = "".join(letter if letter.isalnum() else "_" for letter in column.bare_name)
        while name in ("", "chain", "draw", "discrepancy_size", *names):
            name += "_"
        names.append(name)
    return names


def _predicted(draws: int) -> np.ndarray:
    return np.linspace(0, draws - 1, min(draws, _PREDICTED_DRAWS)).astype(int)


def inferred(
    likelihood: Likelihood,
    domain: Domain,
    level: float,
    draws: int | None,
    generator: np.random.Generator,
    progress: bool,
) -> Inference:
    unknowns, readings, model = likelihood.unknowns, likelihood.readings, likelihood.surrogate.model
    chains = sample(likelihood.whitened, likelihood.dim, draws, generator, progress)
    some = chains.shares[:, _predicted(chains.shares.shape[1])].reshape(-1, likelihood.dim)
    fit, shares = fit_of(likelihood, some, generator), chains.shares[..., : len(unknowns)]
    names, values = [column.name for column in unknowns.columns], unknowns.values(shares)

    def estimates(of: Float[np.ndarray, "*draws unknowns"]) -> dict[str, dict[str, float]]:
        rows = of.reshape(-1, len(names))
        found = rows.mean(0), *np.quantile(rows, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return {
            key: dict(zip(names, own.tolist(), strict=True))
            for key, own in zip(("mean", "lower", "upper"), found, strict=True)
        }

    shape, diverging = shape_of(shares.reshape(-1, len(names))), chains.diverging
    summary: dict[str, Any] = estimates(values) | {
        "level": level,
        "consistent": fit.p_value >= SIGNIFICANCE,
        "p_value": fit.p_value,
        "misfit": fit.misfit,
        "readings": len(readings.values),
        "spare_readings": fit.spare_readings,
        "surrogate_error": float(np.sqrt(np.mean((fit.surrogate_std / readings.noise) ** 2))),
        "bounds": dict(zip(names, unknowns.bounds.T.tolist(), strict=True)),
        "remaining_spread": dict(zip(names, shape.spread.tolist(), strict=True)),
        "undetermined": [names[n] for n in shape.undetermined],
        "correlated": [[names[first], names[second], value] for first, second, value in shape.correlated],
        "at_bound": {names[n]: ("lower", "upper")[side] for n, side in shape.at_bound.items()},
        "modes": [
            {"probability": len(own) / diverging.size} | estimates(values.reshape(-1, len(names))[own])
            for own in shape.modes
        ],
        "discrepancy": None,
        "nuts": {
            "converged": bool(converged(chains.max_rhat, chains.min_ess, float(diverging.mean()))),
            "max_rhat": chains.max_rhat if math.isfinite(chains.max_rhat) else None,
            "min_ess": chains.min_ess,
            "divergences": int(diverging.sum()),
            "chains": diverging.shape[0],
            "draws": diverging.shape[1],
        },
    }
    if likelihood.discrepancy is not None:
        sizes = np.quantile(size_at(chains.shares[..., -1]), [0.5, (1 - level) / 2, (1 + level) / 2])
        summary["discrepancy"] = dict(zip(("median", "lower", "upper"), sizes.tolist(), strict=True))
    cautions = (*findings.cautions_of(summary), *findings.beyond_training(likelihood, domain, some))
    summary["cautions"] = [list(caution) for caution in cautions]
    return Inference(
        summary=summary,
        draws=dict(zip(names, np.moveaxis(values, -1, 0), strict=True)),
        unknowns=unknowns,
        readings=readings,
        results=model.signature.output_columns,
        coordinates=model.signature.coord_columns if is_field(model) else (),
        chains=chains,
        fit=fit,
    )
