"""The fit to runs at several levels of fidelity: the kernel model for the cheapest, and then a correction
for each better one. A level corrects whichever of those below it predicts it best."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pyro_ops.data import Data
from pyro_ops.data.columns import Column
from pyro_ops.data.fidelity import ordered_levels, rows_at
from pyro_ops.data.screening import findings
from pyro_ops.decisions.history import History
from pyro_ops.decisions.space import DesignSpace, fingerprints
from pyro_ops.errors import Caution, InputError, few
from pyro_ops.fitting.correction import Correction, corrected, posterior_of
from pyro_ops.fitting.fit import fitted
from pyro_ops.fitting.folds import Design
from pyro_ops.fitting.stages import no_better_than_the_mean
from pyro_ops.fitting.state import Request
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.fidelity import MultiFidelity, level_runs
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.fidelity import MultiFidelityPosterior, attach
from pyro_ops.posterior.novelty import Novelty
from pyro_ops.training.loop import Run

_ROWS = Column("the row in the user's data")
_ENOUGH_RUNS = 6  # at a level, to test its error bars on
_LEAST_SPAN = 1 / 3  # of an input's range. Eight random runs span less one time in four hundred


@fitted.register
def _fitted(model: MultiFidelity, data: Data, request: Request, run: Run) -> tuple[Posterior, list[Caution]]:
    if request.stream or not isinstance(request.guide, str):
        raise InputError(
            "a fit with --fidelity is solved exactly and in memory; leave out --stream and guide"
        )
    data, column = model.placed(data).to("cpu"), model.column
    if data.values is None:
        raise InputError("the data has no outputs; name them with --outputs")
    rows = np.arange(len(data))
    data = data.replace(
        set_aside=data.set_aside | {_ROWS: rows}, ids=rows.astype(str) if data.ids is None else data.ids
    )
    levels, usable, failures = ordered_levels(data, column, model.level), {}, []
    for level in levels:
        usable[level], found = findings(level_runs(data, column, level))
        failures += found
    for caution in failures:
        caution.warn()

    options = {name: model.options[name] for name in ("readout", "noise")}
    plain = replace(request, alpha=None, validation=None, start=None)
    posterior, doubts = fitted(KernelDeepONet(usable[levels[0]], **options), usable[levels[0]], plain, run)
    below, cheapest = {levels[0]: posterior}, posterior.summary
    cautions = [_at(column, levels[0], caution) for caution in doubts]
    scores = {levels[0]: {"runs": len(usable[levels[0]]), "scores": cheapest["cross_validation"]}}
    for level in levels[1:]:
        rows = np.concatenate([usable[own].set_aside[_ROWS] for own in (*below, level)])
        pooled = data[torch.from_numpy(np.sort(rows))]
        each = (
            _correction(pooled, usable[level], f"{column}:{level}", below, own, options, run) for own in below
        )
        correction = min(each, key=lambda correction: correction.error)
        own = correction.model.conform(usable[level]).to(run.device)
        cheaper, posterior = (
            posterior,
            posterior_of(correction, own, MultiFidelityPosterior, request.calibrate),
        )
        assert isinstance(posterior, MultiFidelityPosterior)
        posterior.cheaper, validation = cheaper, posterior.summary["cross_validation"]
        _record_runs(posterior, usable[level], pooled, data)
        doubts = [*_doubts(correction, own), *no_better_than_the_mean(validation)]
        cautions += [*_unhelpful(correction), *(_at(column, level, caution) for caution in doubts)]
        helps = dict(zip(own.channel_names, correction.helps, strict=True))
        scores[level] = {
            "runs": len(own),
            "scores": validation,
            "corrects": correction.model.informants[0],
            "helps": helps,
        }
        posterior.summary |= {name: cheapest[name] for name in ("prior_weight", "seed", "steps")} | {
            "alpha": 1.0,
            "interrupted": run.interrupt.received,
            "functions": {"train": len(own), "validation": 0, "calibration": 0},
            "validation": validation,
            "cross_validated": True,
            "ridge_nmse": None,
            "fidelity": {"column": column, "best": level, "levels": dict(scores)},
            "cautions": [list(caution) for caution in (*failures, *cautions)],
        }
        below[level] = posterior

    ignored = dict(cheapest.get("ignored", {}))
    if isinstance(request.validation, Data):
        posterior.summary |= {"validation": posterior.evaluate(request.validation), "cross_validated": False}
    elif request.validation:
        ignored["validation"] = "runs at the best level are too dear to hold out, so they are cross-validated"
    if request.alpha:
        ignored["alpha"] = "each level's error bars are sized by cross-validation"
    posterior.summary |= {"ignored": ignored} if ignored else {}
    return posterior, cautions


def _correction(
    pooled: Data,
    own: Data,
    fidelity: str,
    below: dict[str, Posterior],
    informant: str,
    options: dict[str, Any],
    run: Run,
) -> Correction:
    cheaper = below[informant]
    informants = [informant, *getattr(cheaper.model, "informants", ())]
    model = MultiFidelity(
        pooled.replace(keep_outliers=own.keep_outliers), fidelity=fidelity, informants=informants, **options
    )
    model.levels = [*below, model.level]
    attach(model.to(run.device), below)
    adjustment = cheaper.error_model.adjustment_for(calibrated=True)
    widening = cheaper.predictors.guide.get_buffer("scale").flatten()
    model.widening = (widening * adjustment.widening.to(run.device) if adjustment else widening).double()
    run.threads.suit(0)  # the sampler's steps are small
    return corrected(model, model.conform(own).to(run.device), run)


def _record_runs(posterior: Posterior, own: Data, pooled: Data, attempted: Data) -> None:
    """Every level's runs set the ranges, but only this level's count as simulated."""
    model = posterior.model
    assert isinstance(model, MultiFidelity)
    failed = attempted[rows_at(attempted, *model.levels)]
    space = DesignSpace.of(model, own, failed, usable=[pooled])
    made = (own, attempted[rows_at(attempted, model.level)])
    space.runs = torch.cat([fingerprints(model, part.fields) for part in made]).float()
    if history := History.of(model, own, own):
        history.index = torch.from_numpy(own.set_aside[_ROWS])
    novelty = Novelty.of(model, pooled.without_outputs())
    posterior.domain = replace(posterior.domain, novelty=novelty, space=space, simulated=history)


def _at(column: str, level: str, caution: Caution) -> Caution:
    return caution._replace(claim=f"where {column} is {level}, {caution.claim}")


def _unhelpful(correction: Correction) -> Iterator[Caution]:
    model = correction.model
    each = zip(model.signature.channel_names, correction.helps, model.scaling.varies.tolist(), strict=True)
    if names := [name for name, chance, varies in each if chance < 0.5 and varies]:
        what = f" for {few(names)}" * (model.signature.channels > 1)
        claim = f"the {model.informants[0]} runs do not seem to predict the {model.level} ones{what}"
        detail = (
            "so they count for little. Check that both levels solve the same problem, with the same inputs"
        )
        yield Caution("unhelpful-level", claim, detail)


def _doubts(correction: Correction, data: Data) -> Iterator[Caution]:
    """What this level's runs cannot show of how it differs from the cheaper one."""
    runs, (_, (cheapest, _)) = correction.runs.parameters, correction.model.below
    assert isinstance(cheapest, KernelDeepONet)
    if len(runs) < _ENOUGH_RUNS:
        detail = f"so the intervals rest on the prior. Give at least {_ENOUGH_RUNS}"
        yield Caution("few-functions", f"{len(runs)} runs are too few to test the fit on", detail)
        return
    design, varied = Design(runs, data), cheapest.ends[1] > cheapest.ends[0]
    yield from design.cautions
    narrow = (runs.amax(0) - runs.amin(0) < 2 * _LEAST_SPAN) & varied
    if names := [*dict.fromkeys(name for name, own in zip(design.names, narrow, strict=True) if own)]:
        detail = "so the scores hold only near them. Add runs at this level from pyro-ops suggest"
        yield Caution("crowded-runs", f"the runs cover little of the range of {few(names)}", detail)
