"""Runs under ArviZ 0.23 with the other tests, and under 1.x, where there is no torch, from .ci/arviz1."""

import os
import pickle
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.special import logsumexp

from pyro_ops.arviz_versions import container, convergence_of

OLD = az.__version__.startswith("0.")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:arviz", "ignore:.*look discrete")
CASES = ("svi", "mcmc", "classifier")


def convert():
    import torch

    import pyro_ops
    from pyro_ops.guides import Draws
    from pyro_ops.posterior.arviz import arviz_groups

    rng = np.random.default_rng(0)
    torch.manual_seed(0)

    def scattered(model, data, chains):
        start = model.initial_values()
        latents = {
            name: start[name] + 0.004 * torch.randn(100, *start[name].shape) for name in model.priors()
        }
        return pyro_ops.Posterior.from_guide(model, Draws.holding(model, latents, chains), data)

    outputs = rng.normal(size=(5, 3, 2))
    outputs[0, 1] = outputs[3] = np.nan
    data = pyro_ops.Data(rng.normal(size=(5, 2)), rng.random((3, 1)), outputs)
    model = pyro_ops.DeepONet(data, width=2, depth=1, latent=1)
    mcmc = scattered(model, data, chains=2)
    mcmc.sample_stats["diverging"] = torch.arange(100).view(2, 50) == 7
    labelled = pyro_ops.Data(rng.normal(size=(6, 1)), outputs=np.arange(6) % 3)
    classifier = pyro_ops.SDENet(labelled, width=1, depth=2)
    posteriors = {
        "svi": pyro_ops.Posterior.from_guide(model, pyro_ops.guides.mean_field(model), data),
        "mcmc": mcmc,
        "classifier": scattered(classifier, labelled, chains=0),
    }
    return {
        name + " pointwise" * pointwise: arviz_groups(posterior, None, 100, pointwise)
        for name, posterior in posteriors.items()
        for pointwise in (False, True)
    }


@pytest.fixture(scope="module")
def groups():
    exported = os.environ.get("CONVERTED_POSTERIORS")
    return pickle.loads(Path(exported).read_bytes()) if exported else convert()


@pytest.fixture(params=CASES)
def converted(request, groups):
    yield container(groups[request.param])
    pyplot.close("all")


def prediction_name(converted):
    return "probs" if "probs" in converted["posterior"].data_vars else "mean"


def test_the_container_is_the_one_that_this_arviz_uses(converted):
    assert type(converted).__name__ == ("InferenceData" if OLD else "DataTree")
    assert converted["posterior"][prediction_name(converted)].dims[:3] == ("chain", "draw", "functions")


def test_summary_has_a_row_for_every_number_and_rhat_only_for_chains(converted):
    summary, posterior = az.summary(converted), converted["posterior"]
    assert len(summary) == sum(values[0, 0].size for values in posterior.data_vars.values())
    assert np.isfinite(summary["mean"].astype(float)).all()
    has_rhat = np.isfinite(summary["r_hat"].astype(float))
    assert has_rhat.all() if posterior.attrs["inference"] == "MCMC" else not has_rhat.any()


def test_rhat_and_ess_agree_with_convergence(groups):
    converted = container(groups["mcmc"])
    worst = convergence_of(converted["posterior"]["mean"].values)
    assert worst.max_rhat == pytest.approx(float(az.rhat(converted)["mean"].max()))
    assert worst.min_ess == pytest.approx(float(az.ess(converted)["mean"].min()))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_is_close_to_plain_importance_sampling(converted):
    log_likelihood = converted["log_likelihood"]["obs"].values.reshape(100, -1)
    expected = (np.log(100) - logsumexp(-log_likelihood, axis=0)).sum()
    result = az.loo(converted)
    assert (result.elpd_loo if OLD else result.elpd) == pytest.approx(expected, rel=0.005)
    assert result.n_data_points == log_likelihood.shape[1]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("case", CASES)
def test_pointwise_loo_pit_is_close_to_plain_importance_sampling(groups, case):
    converted = container(groups[f"{case} pointwise"])
    observed = converted["observed_data"]["obs"].values
    replicated, log_likelihood = (
        converted[group]["obs"].values.reshape(100, -1)
        for group in ("posterior_predictive", "log_likelihood")
    )
    weights = np.exp(-log_likelihood - logsumexp(-log_likelihood, axis=0))
    below, at_most = ((weights * each).sum(0) for each in (replicated < observed, replicated <= observed))
    found = np.asarray(az.loo_pit(converted, y="obs") if OLD else az.loo_pit(converted)["obs"])
    assert found.shape == (6 if case == "classifier" else 22,) and np.isfinite(found).all()
    if case != "classifier" or not OLD:  # ArviZ 0.23 smooths labels with a spline, as if they were counts
        assert (found > below - 0.02).all() and (found < at_most + 0.02).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:For one or more samples")
@pytest.mark.parametrize("case", ["mcmc", "mcmc pointwise", "classifier"])
def test_models_can_be_compared(groups, case):
    ours, worse = container(groups[case]), container(groups[case])
    worse["log_likelihood"]["obs"] = worse["log_likelihood"]["obs"] - 1
    table, count = az.compare({"worse": worse, "ours": ours}), ours["log_likelihood"]["obs"][0, 0].size
    assert list(table.index) == ["ours", "worse"]
    assert abs(float(table["elpd_diff"].iloc[1])) == pytest.approx(count, rel=0.1)
    if OLD:  # 1.x has no WAIC
        assert az.waic(ours).elpd_waic == pytest.approx(az.loo(ours).elpd_loo, rel=0.005)


def test_intervals_errors_and_extracted_draws(converted):
    name = prediction_name(converted)
    draws = converted["posterior"][name]
    low, high = np.moveaxis(az.hdi(converted, var_names=[name])[name].values, -1, 0)
    assert 0.85 < ((low <= draws) & (draws <= high)).mean() < 0.97
    errors = az.mcse(converted, var_names=[name])[name] / draws.std(("chain", "draw"))
    assert float(errors.median()) == pytest.approx(100**-0.5, rel=0.2)
    assert az.extract(converted, var_names=name).sizes["sample"] == 100


def drawn_artists():
    return sum(len(ax.lines) + len(ax.collections) for ax in pyplot.gcf().axes)


@pytest.mark.parametrize("converted", ["svi", "mcmc"], indirect=True)
def test_trace_plot(converted):
    (az.plot_trace if OLD else az.plot_trace_dist)(converted)
    assert drawn_artists() >= converted["posterior"][prediction_name(converted)][0, 0].size


def test_trace_plot_of_one_function(groups):
    az.plot_trace(container(groups["mcmc"]), var_names=["mean"], coords={"functions": [0]})
    assert drawn_artists() >= 2 * 3 * 2
    pyplot.close("all")


@pytest.mark.parametrize("group", ["posterior", "prior"])
def test_predictive_plot(converted, group):
    if OLD:
        az.plot_ppc(converted, group=group)
    else:
        az.plot_ppc_dist(converted, group=f"{group}_predictive")
    assert drawn_artists() > 10
    assert all(np.isfinite(line.get_ydata()).all() for line in pyplot.gcf().axes[0].lines)


@pytest.mark.parametrize("name", ["plot_forest", "plot_rank", "plot_posterior" if OLD else "plot_dist"])
def test_plots_of_the_posterior(groups, name):
    getattr(az, name)(container(groups["mcmc"]), var_names=["mean"], coords={"functions": [0], "points": [1]})
    assert drawn_artists() >= 2
    pyplot.close("all")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("converted", ["mcmc pointwise"], indirect=True)
@pytest.mark.parametrize(
    "draw",
    [
        lambda converted: az.plot_loo_pit(converted, **{"y": "obs"} if OLD else {}),
        lambda converted: (az.plot_bpv if OLD else az.plot_ppc_pit)(converted),
        lambda converted: (az.plot_ppc if OLD else az.plot_ppc_dist)(converted),
        lambda converted: az.plot_khat(az.loo(converted, pointwise=True)),
    ],
    ids=["loo_pit", "p-values", "predictive", "khat"],
)
def test_plots_of_each_observation(converted, draw):
    draw(converted)
    assert drawn_artists() >= 1


@pytest.mark.parametrize("converted", ["mcmc", "mcmc pointwise"], indirect=True)
def test_netcdf_round_trip(converted, tmp_path):
    converted.to_netcdf(str(tmp_path / "posterior.nc"))
    back = az.from_netcdf(str(tmp_path / "posterior.nc"))
    for group in converted.groups() if OLD else converted.children:
        assert back[group].equals(converted[group])
        assert back[group].attrs["inference"] == converted[group].attrs["inference"]


def test_convergence_finds_the_one_bad_quantity_and_skips_constants():
    values = np.random.default_rng(0).normal(size=(4, 500, 3))
    values[..., 2] = 7
    healthy = convergence_of(values)
    assert healthy.max_rhat < 1.01 and 1500 < healthy.min_ess < 2500
    values[0, :, 1] += 3
    assert convergence_of(values).max_rhat > 1.3


def test_ess_of_an_autoregressive_chain():
    rho, values = 0.8, np.random.default_rng(0).normal(size=(4, 4000))
    for step in range(1, 4000):
        values[:, step] += rho * values[:, step - 1]
    assert convergence_of(values).min_ess == pytest.approx(values.size * (1 - rho) / (1 + rho), rel=0.2)


def test_stuck_broken_and_lone_chains_never_look_converged():
    assert convergence_of(np.arange(2.0)[:, None] * np.ones(50)).max_rhat > 2
    assert convergence_of(np.full((2, 50), np.nan)).max_rhat == np.inf
    assert np.isnan(convergence_of(np.random.default_rng(0).normal(size=(1, 50))).max_rhat)
    assert convergence_of(np.ones((2, 50))) is None


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(convert()))
