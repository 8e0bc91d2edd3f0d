"""One channel of a dear solver's result y, given the prediction m of a cheaper one and a few dear runs.

    y(p, x) = β · φ(p, x) + δ(p, x) + ρ e(p, x),    φ = (m, m², ∂m/∂p₁, …, ∂m/∂pₙ)

With φ = m alone this is Kennedy and O'Hagan's model. The square bends the response. The slopes shift it,
since a coarse solver often acts as if its parameters were a little off. All the points of a field share β, so
a few runs fix it. e is the error of m, whose covariance is known, and ρ is the slope of y on m.

δ is a Gaussian process over the parameters at each point, with a flat prior on its mean and one of `kernels`.
Each part has an amplitude with a wide log-normal prior, so the runs choose among simple explanations. β is
integrated out, and the rest is sampled. A field counts as many independent points as its discrepancy's
effective rank.

Three hypotheses are weighed by their evidence. δ may have the cheap runs' length scales and warps, as a
mesh's error does. It may be nearly linear in a few parameters, as an effect that the cheap solver lacks often
is. The rival to both is that the cheap runs say nothing, and y = δ.
"""

import math
from functools import cached_property, partial
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pyro_ops.networks import kernels
from pyro_ops.networks.tempering import Particles, resampled, tempered

_PARTICLES, _MAX_RUNS_SAMPLED = (32, 128), 64
_CELLS_AT_ONCE = 2**14  # particles × runs²
_INHERITED = 0.8  # the prior's mean, as a share of the cheap runs' hyperparameters
_MOSTLY_LINEAR = 1.5  # the prior's mean of the hyperparameter that weighs a kernel's linear part
# The amplitudes' priors follow the data, which flatters a chance agreement among a few runs.
_ODDS_OF_HELP = 0.1
_COMMON_SPREAD, _OWN_SPREAD = 1.0, 1.5  # of the amplitudes' logarithms
_LOG_PROCESS, _LOG_FEATURE = 0.5, -1.0  # the median amplitudes, over what a straight line leaves
_RESOLUTION, _LEAST_FEATURE, _JITTER = 1e-6, 1e-4, 1e-12
Hyperparameters = Float[Tensor, "draws hyperparameters"]  # the `Parts`, side by side


def feature_count(parameters: int) -> int:
    return 2 + parameters


def hyperparameter_count(parameters: int) -> int:
    return sum(Parts.sizes(parameters))


class Parts(NamedTuple):
    kernel: kernels.Hyperparameters
    helped: Float[Tensor, "draws 1"]  # 1 where the cheap runs count, and 0 under the rival hypothesis
    variance: Float[Tensor, "draws 1"]  # of δ
    nugget: Float[Tensor, "draws 1"]  # a variance too
    spreads: Float[Tensor, "draws features"]  # of β's prior

    @staticmethod
    def sizes(parameters: int) -> list[int]:
        return [kernels.hyperparameter_count(parameters), 1, 1, 1, feature_count(parameters)]

    @classmethod
    def of(cls, hyper: Hyperparameters, parameters: int) -> "Parts":
        return cls(*hyper.split(cls.sizes(parameters), 1))


class DearRuns(NamedTuple):
    """Dear runs, at a sample of the points."""

    parameters: kernels.DesignMatrix
    table: Float[Tensor, "runs probes features_and_result"]  # φ, and then y
    errors: Float[Tensor, "runs directions"]  # e is this times a standard normal vector
    noise: Float[Tensor, " runs"]  # the variance that is known
    agreeing: Float[Tensor, ""]  # the coefficient of m at which the two solvers would agree

    def of(self, chosen: Int[Tensor, " chosen"]) -> "DearRuns":
        return DearRuns(*(part[chosen] for part in self[:-1]), self.agreeing)  # type: ignore[call-arg, misc, arg-type]


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


class Evidence:
    """What the likelihood needs of some runs, whatever the hyperparameters."""

    def __init__(self, runs: DearRuns) -> None:
        count, self.runs = len(runs.table), runs
        self.centred = runs.table - runs.table.mean(0)
        cheap, dear = self.centred[..., 0], self.centred[..., -1]
        self.slope = (cheap * dear).sum() / (cheap.square().sum() + _LEAST_FEATURE**2)
        self.unexplained, self.gaps = dear - self.slope * cheap, dear - runs.agreeing * cheap
        strengths = torch.linalg.svdvals(self.unexplained)
        # Roy and Vetterli's effective rank (2007).
        self.independent_points = torch.special.entr(strengths / strengths.sum()).sum().exp().nan_to_num(1.0)
        # Under a flat prior on the mean, only the differences between runs are evidence.
        self.contrasts = torch.linalg.qr(torch.eye(count).to(cheap)[:, 1:] - 1 / count)[0]

    @cached_property
    def _products(self) -> Float[Tensor, "runs runs columns columns"]:
        return torch.einsum("iza,jzb->ijab", self.centred, self.centred).contiguous()

    def squares(self, precision: Float[Tensor, "draws runs runs"]) -> Float[Tensor, "draws columns columns"]:
        """TᵀPT for the table T, summed over the independent points."""
        runs, probes, columns = self.centred.shape
        if probes > columns and runs <= _MAX_RUNS_SAMPLED:  # the same sum, in the quicker order
            total = torch.einsum("dij,ijab->dab", precision, self._products)
        else:
            pulled = torch.einsum("dij,jzb->dizb", precision, self.centred)
            total = torch.einsum("iza,dizb->dab", self.centred, pulled)
        return total * self.independent_points / probes


class Hypothesis(NamedTuple):
    helped: bool  # whether the cheap runs count
    odds: float
    mean: Float[Tensor, " kernel_hyperparameters"]  # of δ's kernel
    spread: Float[Tensor, " kernel_hyperparameters"]


def _hypotheses(cheap: Float[Tensor, " kernel_hyperparameters"], parameters: int) -> list[Hypothesis]:
    zeros, ones = torch.zeros_like(cheap), torch.ones_like(cheap)
    shares, linear, even = _INHERITED * ones, zeros.clone(), ones.clone()
    shares[: kernels.SCALARS], linear[kernels.LINEAR], even[-parameters:] = 0, _MOSTLY_LINEAR, 0
    return [
        Hypothesis(True, _ODDS_OF_HELP / 2, shares * cheap, (1 - shares.square()).sqrt()),
        Hypothesis(True, _ODDS_OF_HELP / 2, linear, even),  # its amplitude is the same everywhere
        Hypothesis(False, 1.0, zeros, ones),
    ]


def _hyperparameters(evidence: Evidence, hypothesis: Hypothesis, latents: Particles) -> Hyperparameters:
    """From standard normal latents."""
    runs, parameters = evidence.runs.parameters.shape
    kernel, common, process, features = latents.split(_latent_sizes(parameters), 1)
    sizes = evidence.centred.square().mean((0, 1)).sqrt()
    unit, spreads = sizes[-1].clamp(min=_RESOLUTION), torch.zeros_like(features)
    kernel = hypothesis.mean + hypothesis.spread * kernel
    if hypothesis.helped:
        gap = _rms(evidence.gaps).clamp(min=_RESOLUTION)
        # A line through a few runs can leave nearly nothing by chance.
        least = gap.minimum(unit) * 0.1 ** (runs / 2 - 1) + _RESOLUTION
        unit = (_rms(evidence.unexplained) * (runs / max(runs - 2, 1)) ** 0.5).maximum(least)
        spreads = unit * (_COMMON_SPREAD * common + _OWN_SPREAD * features + _LOG_FEATURE).exp()
        spreads[:, 0] = gap * (_OWN_SPREAD * features[:, 0]).exp()
        spreads[:, 2:] /= parameters**0.5
        spreads *= torch.where(sizes[:-1] > _LEAST_FEATURE, 1 / sizes[:-1], 0)
    variance = (unit * (_COMMON_SPREAD * common + _OWN_SPREAD * process + _LOG_PROCESS).exp()).square()
    nugget = unit.square() * kernels.nugget(kernel)[:, None] + _RESOLUTION**2
    return torch.cat([kernel, torch.full_like(nugget, hypothesis.helped), variance, nugget, spreads], 1)


def _latent_sizes(parameters: int) -> list[int]:
    return [kernels.hyperparameter_count(parameters), 1, 1, feature_count(parameters)]


class Moments(NamedTuple):
    """Of the mixture over the hyperparameters.

    At any point, with T the runs' table there, the mean is coefficients · φ + Σ weights T.
    """

    coefficients: Float[Tensor, " features"]
    weights: Float[Tensor, "new runs features_and_result"]
    variance: Float[Tensor, " new"]  # at a typical point, without the nugget
    inherited: Float[Tensor, "new directions"]  # the part of the error that follows the cheap model's


class Process:
    """Given the runs, at each of some draws of the hyperparameters."""

    def __init__(self, evidence: Evidence, hyper: Hyperparameters) -> None:
        runs, contrasts = evidence.runs, evidence.contrasts
        self.evidence, self.parts = evidence, Parts.of(hyper, runs.parameters.shape[1])
        helped, spreads = self.parts.helped, self.parts.spreads
        gram = self._covariance(runs.parameters, runs.errors)
        jitter = _JITTER * gram.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
        self.gram = gram + (self.parts.nugget + jitter + runs.noise).diag_embed()
        root, failed = torch.linalg.cholesky_ex(contrasts.T @ self.gram @ contrasts)
        self.whitening = torch.linalg.solve_triangular(root, contrasts.T, upper=False)
        squares = evidence.squares(self.whitening.mT @ self.whitening)

        # The regression is of y less β's prior mean, which is `agreeing` for m and 0 for the other features.
        centre = torch.nn.functional.pad(helped * runs.agreeing, (0, spreads.shape[1] - 1))
        target = torch.cat([-centre, torch.ones_like(helped)], 1)[..., None]
        pull = squares @ target
        information = squares[:, :-1, :-1] * spreads[:, None] * spreads[..., None]
        inner, also_failed = torch.linalg.cholesky_ex(information + torch.eye(spreads.shape[1]).to(gram))
        # β is its mean, plus this times a standard normal vector.
        self.spread = torch.linalg.solve_triangular(inner, spreads.diag_embed(), upper=False).mT
        explained = self.spread.mT @ pull[:, :-1]
        self.coefficients = centre + (self.spread @ explained)[..., 0]

        misfit = ((target * pull).sum((1, 2)) - explained.square().sum((1, 2))).abs()
        of_runs, of_features = (own.diagonal(dim1=1, dim2=2).log().sum(1) for own in (root, inner))
        log_likelihood = -misfit / 2 - evidence.independent_points * of_runs - of_features
        self.log_likelihood = log_likelihood.masked_fill(failed + also_failed > 0, -1e30).nan_to_num(-1e30)

    def _covariance(
        self, parameters: kernels.DesignMatrix, errors: Tensor
    ) -> Float[Tensor, "draws runs new"]:
        runs, parts = self.evidence.runs, self.parts
        smooth = kernels.covariance(parts.kernel, runs.parameters, parameters)
        inherited = self.evidence.slope.square() * runs.errors @ errors.T
        return parts.variance[..., None] * smooth + parts.helped[..., None] * inherited

    def moments(
        self,
        parameters: kernels.DesignMatrix,
        features: Float[Tensor, "new probes features"],
        errors: Float[Tensor, "new directions"],
    ) -> Moments:
        runs, parts, slope = self.evidence.runs, self.parts, self.evidence.slope
        across = self._covariance(parameters, errors)
        pull = self.whitening @ (across - self.gram.mean(2, keepdim=True))
        weights = 1 / len(runs.table) + self.whitening.mT @ pull
        prior = parts.variance * kernels.prior_variance(parts.kernel, parameters)
        prior = prior + parts.helped * (slope * errors).square().sum(1)
        of_process = (prior + (weights * (self.gram @ weights - 2 * across)).sum(1)).clamp(min=0)

        kriged = torch.einsum("din,iza->dnza", weights, runs.table)
        unexplained, shape = (features - kriged[..., :-1]).flatten(1, 2), kriged.shape[:3]
        of_coefficients = (unexplained @ self.spread).square().sum(-1).reshape(shape).mean(2)
        means = kriged[..., -1] + (unexplained @ self.coefficients[..., None]).reshape(shape)
        variance = (of_process + of_coefficients + (means - means.mean(0)).square().mean(2)).mean(0)

        signed = torch.cat([-self.coefficients, torch.ones_like(parts.helped)], 1) / len(weights)
        revealed = (parts.helped[..., None] * weights).mean(0).T @ runs.errors
        return Moments(
            self.coefficients.mean(0),
            torch.einsum("din,da->nia", weights, signed),
            variance,
            slope * (parts.helped.mean() * errors - revealed),
        )


def sample(
    runs: DearRuns, cheap: Float[Tensor, " kernel_hyperparameters"], draws: int, seed: int
) -> tuple[Hyperparameters, float]:
    """Draws from the posterior, and the probability that the cheap runs help. `cheap` is their kernel."""
    count, generator = min(len(runs.table), _MAX_RUNS_SAMPLED), torch.Generator().manual_seed(seed)
    evidence = Evidence(runs.of(torch.linspace(0, len(runs.table) - 1, count).long()))
    fewest, most = _PARTICLES
    shape = min(max(_CELLS_AT_ONCE // count**2, fewest), most), sum(_latent_sizes(runs.parameters.shape[1]))

    def posterior(hypothesis: Hypothesis) -> tuple[Hyperparameters, float]:
        prior, start = (
            partial(_hyperparameters, evidence, hypothesis),
            torch.randn(shape, generator=generator),
        )
        latents, log_evidence = tempered(
            lambda latents: Process(evidence, prior(latents)).log_likelihood, start.to(cheap), generator
        )
        return prior(latents), log_evidence + math.log(hypothesis.odds)

    each, log_odds = zip(*map(posterior, _hypotheses(cheap, runs.parameters.shape[1])), strict=True)
    chances = cheap.new_tensor(log_odds).softmax(0)
    chosen = resampled(chances.repeat_interleave(shape[0]) / shape[0], draws)
    return torch.cat(each)[chosen], 1 - float(chances[-1])
