"""One level's correction of a cheaper one: its posterior, its cross-validated errors and its error bars.

A run's error comes from the other runs, under kernels that were inferred again without its fold.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from tqdm.auto import tqdm

from pyro_ops.data import Data
from pyro_ops.decisions.reductions import RESOLUTION, ReductionErrors
from pyro_ops.decisions.space import fingerprints
from pyro_ops.fitting.cross_validation import others
from pyro_ops.fitting.nugget import repeat_variance
from pyro_ops.guides.exact import Exact
from pyro_ops.likelihoods import LocationScale
from pyro_ops.likelihoods.regression import LEVEL as LOG_NOISE
from pyro_ops.models import KernelDeepONet
from pyro_ops.models.fidelity import MultiFidelity
from pyro_ops.models.runs import Runs
from pyro_ops.networks import cokriging
from pyro_ops.networks.kernel_branch import Basis, Decomposition, Fields
from pyro_ops.networks.tempering import resampled
from pyro_ops.posterior import Posterior
from pyro_ops.posterior.left_out import LeftOut
from pyro_ops.predictors import Moments, residuals
from pyro_ops.training.loop import Run

_FOLDS, _TESTS_A_FOLD = 4, 4
_BORROWED_RUNS = 2.0  # what the shapes of the cheaper level's errors are worth
_EVEN_SHARE = 0.2  # of the probes, which are spread without regard to the results
_DRAWS = 64


class Correction(NamedTuple):
    model: MultiFidelity
    runs: Runs
    helps: list[float]  # for each channel, the probability that the cheaper runs do
    residuals: Fields  # cross-validated
    variances: Float[Tensor, "runs channels"]  # expected of them at a typical point, without the nugget
    cheaper_shapes: Basis

    @property
    def error(self) -> float:
        """Each channel counts the same."""
        return float((self.residuals.square().mean((0, 1)) + RESOLUTION**2).log().mean())


def _unit(values: Tensor, axes: int | tuple[int, ...]) -> Tensor:
    """With a mean square of 1 along those axes."""
    size = values.square().mean(axes, keepdim=True).sqrt()
    return torch.where(size > 0, values / size, 1)


def _place_probes(model: MultiFidelity, results: Fields, cheaper: Fields) -> None:
    """By importance sampling, or a narrow peak could fall between them."""
    count, points = len(model.probes), results.shape[1]
    model.probe_weights = torch.ones_like(model.probe_weights)
    if count < points:
        varying = [
            _unit(own - own.mean(0), (0, 1)).square().mean((0, 2)) for own in (results, results - cheaper)
        ]
        density = _EVEN_SHARE + (1 - _EVEN_SHARE) * (varying[0] + varying[1]) / 2
        order = torch.randperm(points, generator=torch.Generator().manual_seed(0)).to(density.device)
        model.probes = order[resampled(density[order] / points, count)]
        model.probe_weights = density[model.probes].rsqrt()


def _known_noise(model: MultiFidelity, data: Data) -> Float[Tensor, " channels"]:
    assert isinstance(model.likelihood, LocationScale)
    given = model.likelihood.fixed
    return repeat_variance(model, data).to(model.device) if given is None else given.double().square()


def corrected(model: MultiFidelity, data: Data, run: Run) -> Correction:
    """Fills in a model whose levels below are fitted. `data` is its own level's, conformed."""
    (informant, _), (cheapest, _) = model.below
    assert isinstance(cheapest, KernelDeepONet) and data.values is not None and data.coords is not None
    runs = Runs.of(cheapest.parameters_of(cheapest.encode(data.batch())), model.scaling.outputs(data.values))
    with torch.no_grad():
        cheaper = model.cheaper(model.conditioned_below(), data[runs.first].fields, data.coords)
    model.agreeing = informant.scaling.outputs.scale / model.scaling.outputs.scale * model.scaling.varies
    _place_probes(model, runs.results, model.agreeing * cheaper.features[..., 0])
    features, model.errors = model.probed(cheaper, model.probes)
    results = (runs.results[:, model.probes] * model.probe_weights[:, None]).permute(2, 0, 1)
    model.table = torch.cat([features, results[..., None]], -1)
    model.known_noise = _known_noise(model, data)[:, None] / runs.repeats
    everywhere = torch.cat([cheaper.features, runs.results[..., None]], -1).permute(0, 3, 1, 2)
    parts = Decomposition.of(everywhere.flatten(0, 1), model.rank, centred=False)
    model.trunk.modes[..., : model.rank] = parts.modes
    model.loadings = parts.coefficients.transpose(0, 1).reshape(model.loadings.shape)
    branch = model.branch
    branch.runs, branch.repeats, branch.anchors = runs.parameters, runs.repeats, cheapest.branch.anchors

    every, draws = torch.arange(len(runs.first), device=model.device), model.hyper.shape[1]
    errors, variances, helps = torch.zeros_like(runs.results), torch.zeros_like(runs.results[:, 0]), []
    flexible = cheapest.branch.hyper.unflatten(0, cheapest.branch.scales.shape)[:, 1]
    for channel, kernel in enumerate(
        tqdm(flexible, f"level {model.level}", leave=False, disable=not run.progress, delay=3)
    ):
        own = model.runs_in(channel)
        model.hyper[channel], chance = cokriging.sample(own, kernel, draws, run.seed)
        branch.hyper[channel] = cokriging.Parts.of(
            model.hyper[channel], runs.parameters.shape[1]
        ).kernel.mean(0)
        helps.append(chance)
        for fold in (every[start::_FOLDS] for start in range(min(_FOLDS, len(every)))):
            hyper = cokriging.sample(own.of(others(runs, fold)), kernel, draws, run.seed)[0]
            for tested in (fold[start::_TESTS_A_FOLD] for start in range(min(_TESTS_A_FOLD, len(fold)))):
                seen = others(runs, tested)
                process = cokriging.Process(cokriging.Evidence(own.of(seen)), hyper)
                moments = process.moments(
                    own.parameters[tested], features[channel, tested], own.errors[tested]
                )
                weights = moments.weights.new_zeros(len(tested), len(every), moments.weights.shape[2])
                moments = moments._replace(weights=weights.index_copy(1, seen, moments.weights))
                mean = model.mean_field(channel, moments, cheaper.features[tested], model.trunk.modes)
                errors[tested, :, channel] = runs.results[tested, :, channel] - mean
                variances[tested, channel] = moments.variance
    return Correction(model, runs, helps, errors, variances, cheaper.expansion.modes.double())


def _guide(model: MultiFidelity, data: Data) -> tuple[Exact, Float[Tensor, " channels"]]:
    """And the noise's variance. A scalar's nugget is noise, unless the noise is known."""
    assert isinstance(model.likelihood, LocationScale)
    parameters, noise = model.branch.runs.shape[1], _known_noise(model, data)
    nugget = torch.stack([cokriging.Parts.of(own, parameters).nugget.mean() for own in model.hyper])
    is_noise = (noise == 0) & (data.points == 1)
    model.unresolved = torch.where(is_noise, 0, nugget)
    noise, guide = torch.where(is_noise, nugget, noise).clamp(min=(RESOLUTION / 2) ** 2), Exact(model)
    if model.likelihood.fixed is None:
        level = noise.log().float() / 2
        model.likelihood.pin_level(level, torch.full_like(level, (2 * len(data) * data.points) ** -0.5))
        guide.set_moments(LOG_NOISE, level)
    return guide, noise


def posterior_of(correction: Correction, data: Data, kind: type[Posterior], calibrate: bool) -> Posterior:
    """The remainder gets the shapes of the cross-validated errors, which may also widen it.

    A few runs' errors each vanish somewhere by chance, so the cheaper level's shapes are blended in.
    """
    model, runs, _, errors, variances, borrowed = correction
    count, (guide, noise), first = len(runs.first), _guide(model, data), runs.first.cpu()
    borrowed = _unit(borrowed.permute(2, 0, 1), (0, 1)) * (_BORROWED_RUNS / borrowed.shape[2]) ** 0.5
    shapes = torch.cat([_unit(errors, 1), borrowed])
    modes = Decomposition.of(shapes, model.shapes, centred=False).modes
    model.trunk.modes[..., model.rank :] = _unit(modes, (0, 2)) / model.shapes**0.5

    # Each run is judged against the shapes of the others, as a new one will be.
    scales = ((variances + model.unresolved + 1e-16) / (count - 1 + _BORROWED_RUNS)).sqrt()[:, None]
    scales = scales * model.scaling.varies
    variance = scales.square() * (shapes.square().sum(0) - shapes[:count].square()).clamp(min=0)
    mean, variance = (part.float().cpu() for part in (runs.results - errors, variance))
    of_each = runs.of_each.cpu()
    moments = Moments(mean[of_each], variance[of_each], noise.float().cpu().expand_as(mean[of_each]))

    def drawn() -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        assert data.values is not None
        for run in range(count):
            weights = torch.randn(_DRAWS, len(shapes), generator=torch.Generator().manual_seed(run))
            weights[:, run] = 0
            spread = scales[run] * torch.einsum("dr,rpc->dpc", (weights - weights.mean(0)).to(shapes), shapes)
            draws = (runs.results[run] - errors[run] + spread)[:, None].float()
            yield model.scaling.outputs(data.values[runs.first[run]])[None], draws, noise.float()

    posterior = kind.from_guide(model, guide, data)
    if calibrate:
        scores = residuals(model, data, moments.mean).abs().clamp(min=RESOLUTION / 2) / moments.std
        shares = moments.aleatoric_variance / moments.std.square()
        reductions = ReductionErrors.of(model, drawn())
        posterior.calibrate_on_scores(scores[first], reductions, narrow=False, noise_share=shares[first])
    left_out = LeftOut(fingerprints(model, data[runs.first].fields).float(), mean, variance)
    posterior.error_model = replace(posterior.error_model, left_out=left_out)
    posterior.summary["cross_validation"] = posterior.regression_scores(data, [(slice(None), moments)], 0.95)
    return posterior
