"""Recover a diffusion-reaction source from 20 noisy readings, with a fitted DeepONet inside a Pyro model.

python experiments/inverse_problem.py
"""

import argparse
import time

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from matplotlib.figure import Figure
from pyro.infer import MCMC, NUTS
from record import RESULTS, record

import pyro_ops
from pyro_ops.arviz_versions import convergence_of
from pyro_ops.mcmc.leapfrog import compiled_leapfrog
from pyro_ops.plots.style import BLUE, GREY, INK, ORANGE, prepared

NAME, PROBLEM = "44-inverse-problem", pyro_ops.problems.PROBLEMS["diffusion-reaction"]
SIMULATIONS, READINGS, MODES, CHAINS = 200, 20, 8, 4
FIXED = {"adapt_step_size": False, "adapt_mass_matrix": False}


def source_modes():
    """`(MODES, sensors)`. Times standard normals, they give the random field that made the sources."""
    x = PROBLEM.field_at
    variances, modes = np.linalg.eigh(np.exp(-0.5 * ((x[:, None] - x) / 0.5) ** 2))
    return torch.tensor((modes[:, -MODES:] * variances[-MODES:] ** 0.5).T, dtype=torch.float32)


def fitted_surrogate():
    data = PROBLEM.sample("train", SIMULATIONS)
    model = pyro_ops.DeepONet(data, width=24, depth=3, latent=16, components=MODES)
    return pyro_ops.fit(model, data, steps=2000, batch=32, progress=False)


def laplace(likelihood, modes, readings):
    """Each trial's most probable coefficients, and a root of their covariance. They only precondition."""
    jacobian = torch.autograd.functional.jacobian(lambda c: likelihood(c @ modes).mean, torch.zeros(MODES))
    centre = torch.zeros(len(readings), MODES)
    for _ in range(4):
        at = likelihood(centre @ modes)
        weighted = jacobian.T @ at.precision_matrix
        covariance = (weighted @ jacobian + torch.eye(MODES)).double().inverse()
        slope = (weighted @ (readings - at.mean)[..., None])[..., 0] - centre
        centre = centre + (covariance.float() @ slope[..., None])[..., 0]
    return centre, torch.linalg.cholesky(covariance).float()


class Compiled:
    """A model's potential, traced for speed as `pyro_ops.nuts` traces a network's."""

    compilable = True

    def __init__(self, model, shape):
        self.model, self.shape, self.loc = model, shape, torch.zeros(shape.numel())
        with pyro.validation_enabled(False):
            self.leapfrog, self.root = compiled_leapfrog(self), torch.eye(len(self.loc))

    def potential(self, position):
        given = pyro.condition(self.model, {"whitened": position.view(self.shape)})
        return -pyro.poutine.trace(given).get_trace().log_prob_sum()

    def __call__(self, sites):
        position, zero = sites["whitened"], self.loc
        with torch.no_grad():
            *_, gradient, value = self.leapfrog(position.detach(), zero, zero, zero[0], self.root)
        return value + gradient.dot(position - position.detach())


def recover(likelihood, readings, draws):
    """Sources, `(chains, draws, trials, sensors)`, and the divergences. The trials share one sampler."""
    modes = source_modes()
    centre, root = laplace(likelihood, modes, readings)

    def coefficients(whitened):
        return centre + (root @ whitened[..., None])[..., 0]

    def model():
        with pyro.plate("trials", len(readings)):
            whitened = pyro.sample("whitened", dist.Normal(0, 1).expand([MODES]).to_event(1).mask(False))
            values = coefficients(whitened)
            pyro.factor("prior", dist.Normal(0, 1).log_prob(values).sum(-1))
            pyro.sample("readings", likelihood(values @ modes), obs=readings)

    chains, divergences, potential = [], 0, Compiled(model, centre.shape)
    for _ in range(CHAINS):
        # In these coordinates a full trajectory ends at the mirror image of its start, which leaves the tails
        # unmixed. Seven steps cover about half of one.
        kernel = NUTS(potential_fn=potential, step_size=0.36, max_tree_depth=3, **FIXED)
        mcmc = MCMC(kernel, draws, 30, {"whitened": torch.randn(centre.numel())}, disable_progbar=True)
        mcmc.run()
        chains.append(coefficients(mcmc.get_samples()["whitened"].unflatten(1, centre.shape)) @ modes)
        divergences += len(mcmc.diagnostics()["divergences"]["chain 0"])
    return torch.stack(chains), divergences


def scores(sources, truth):
    draws = sources.flatten(0, 1)
    lower, upper = draws.quantile(torch.tensor([0.025, 0.975]), dim=0)
    by_trial = ((lower <= truth) & (truth <= upper)).float().mean(1)
    return {
        "coverage": float(by_trial.mean()),
        "its standard error": float(by_trial.std() / len(truth) ** 0.5),
        "rmse": float((draws.mean(0) - truth).square().mean().sqrt()),
        "rms spread": float(draws.var(0).mean().sqrt()),
        **convergence_of(sources[..., ::11].numpy())._asdict(),
    }


def draw(recovered, truth, path):
    """The first trial, and its error, which the source's own scale would hide."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    whole, error = (
        prepared(ax, "x", name)
        for ax, name in zip(figure.subplots(1, 2), ("source", "source less the truth"), strict=True)
    )
    x = PROBLEM.field_at
    for (name, sources), colour in zip(recovered.items(), (BLUE, ORANGE), strict=True):
        ends = sources.flatten(0, 1)[:, 0].quantile(torch.tensor([0.025, 0.975]), dim=0)
        whole.fill_between(x, *ends, color=colour, alpha=0.4, linewidth=0, label=f"95%, error {name}")
        error.fill_between(x, *(ends - truth[0]), color=colour, alpha=0.4, linewidth=0)
    whole.plot(x, truth[0], color=INK, linewidth=1, label="truth")
    error.axhline(0, color=GREY, linewidth=1)
    whole.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--noise", type=float, default=0.005)
    parser.add_argument("--draws", type=int, default=400, help="from each chain")
    options = parser.parse_args()
    posterior, test = fitted_surrogate(), PROBLEM.sample("test", options.trials)
    pyro.set_rng_seed(0)
    where = torch.randperm(test.points)[:READINGS]
    exact, surrogate = test.outputs[:, where], posterior.embed(test.coords[where], draws=64)
    surrogate_error = float((surrogate(test.inputs).mean - exact).square().mean().sqrt())

    readings, root = exact + options.noise * torch.randn_like(exact), options.noise * torch.eye(READINGS)
    # A guide's draws are centred and the network is linearised, so two of them give the same mean.
    quick = posterior.embed(test.coords[where], draws=2)
    likelihoods = {
        "included": lambda source: surrogate(source, noise=options.noise),
        "ignored": lambda source: dist.MultivariateNormal(quick(source).mean, scale_tril=root),
    }
    rows, recovered = [], {}
    for name, likelihood in likelihoods.items():
        began = time.process_time()
        recovered[name], divergences = recover(likelihood, readings, options.draws)
        row = {"surrogate's error": name} | scores(recovered[name], test.inputs)
        rows.append(row | {"divergences": divergences, "CPU seconds": time.process_time() - began})
        print(rows[-1], flush=True)

    draw(recovered, test.inputs, RESULTS / f"{NAME}.png")
    method = f"""A small DeepONet with the default guide was fitted to {SIMULATIONS} simulations; its
        root-mean-square error at the readings is {surrogate_error:.2g}. In each of {options.trials} trials,
        the solver gives {READINGS} readings of a new source, at the same random places and times, and noise
        of {options.noise:g} is added. Pyro's NUTS ({CHAINS} chains of {options.draws} draws, of up to seven
        steps each) then samples {MODES} modes of the source through `posterior.embed`. Coverage is of the
        true source by the pointwise 95% interval. Times are for all the trials. The picture is the
        first trial."""
    record(NAME, "A source term recovered through the surrogate", method, rows)


if __name__ == "__main__":
    main()
