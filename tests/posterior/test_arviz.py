import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, RandomWalkKernel
from pyro.infer.autoguide import AutoLowRankMultivariateNormal
from scipy.stats import norm

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, Posterior, SDENet, guides
from pyro_ops.likelihoods import Laplace
from pyro_ops.models.surrogate import Block
from pyro_ops.posterior import arviz as conversion
from pyro_ops.posterior.error_model import ErrorModel
from pyro_ops.predictors import Adjustment


def functions(count=6, points=5):
    rng = np.random.default_rng(0)
    outputs = 40 + 3 * rng.normal(size=(count, points))
    outputs[0, 1] = outputs[2] = np.nan
    return Data(rng.normal(size=(count, 3)), np.linspace(0, 1, points)[:, None], outputs)


def tiny(data, **options):
    return DeepONet(data, **({"width": 3, "depth": 2, "latent": 2} | options))


def scattered(model, data, draws=20, chains=0, apart=0.0):
    """Draws around one start, the first chain moved `apart` from the others."""
    start = model.initial_values()
    latents = {name: start[name] + 0.05 * torch.randn(draws, *start[name].shape) for name in model.priors()}
    for values in latents.values():
        values[: draws // (chains or 1)] += apart
    return Posterior.from_guide(model, guides.Draws.holding(model, latents, chains), data)


def test_means_and_log_likelihood_match_predict_and_scipy_across_blocks(monkeypatch):
    data = functions()
    posterior = scattered(tiny(data, noise=0.7), data)
    samples = posterior.predict(data, samples=20, calibrated=False).samples
    monkeypatch.setattr(posterior.model, "block", lambda *_: Block(draws=7, functions=4, points=2))
    converted = posterior.to_arviz()
    assert converted["posterior"]["mean"].dims == ("chain", "draw", "functions", "points")
    np.testing.assert_allclose(converted["posterior"]["mean"][0], samples, rtol=1e-6)
    expected = np.nansum(norm.logpdf(data.outputs.numpy(), samples, 0.7), -1)
    log_likelihood = converted["log_likelihood"]["obs"]
    assert log_likelihood["functions"].values.tolist() == [0, 1, 3, 4, 5]
    np.testing.assert_allclose(log_likelihood[0], expected[:, [0, 1, 3, 4, 5]], rtol=1e-4)
    np.testing.assert_array_equal(converted["observed_data"]["obs"], data.outputs)
    noise = converted["posterior_predictive"]["obs"] - converted["posterior"]["mean"]
    assert float(noise.std()) == pytest.approx(0.7, rel=0.1)
    np.testing.assert_array_equal(np.isnan(noise[0, 0]), data.outputs.isnan())


@pytest.mark.parametrize("log", [(), "outputs"])
def test_pointwise_groups_list_each_observed_value_with_its_own_density(log):
    given = functions()
    data = Data(given.inputs, given.coords, given.outputs, log=log)
    posterior = scattered(tiny(data), data)
    whole, listed = posterior.to_arviz(), posterior.to_arviz(pointwise=True)
    observed, log_likelihood = listed["observed_data"]["obs"], listed["log_likelihood"]["obs"]
    assert observed.shape == (24,) and listed["posterior_predictive"]["obs"].shape == (1, 20, 24)
    np.testing.assert_allclose(observed, given.outputs.numpy()[observed["function"], observed["point"]])
    np.testing.assert_allclose(log_likelihood.groupby("function").sum(), whole["log_likelihood"]["obs"])
    with pytest.raises(InputError, match="no outputs"):
        posterior.to_arviz(data.without_outputs(), pointwise=True)


@pytest.mark.parametrize("model", ["gaussian", "laplace"])
def test_predictive_draws_have_the_error_models_variance(model):
    data = functions()
    posterior = scattered(tiny(data, noise=0.7), data, draws=2000)
    if model == "laplace":
        posterior.model.likelihood = Laplace(
            0.7, posterior.model.signature, posterior.model.scaling.outputs.scale
        )
    plain = posterior.predict(data, draws=2000, calibrated=False)
    adjustment = Adjustment(*torch.tensor([[4.0], [5.0], [2.0], [0.1]]))
    converted = posterior.with_parts(error_model=ErrorModel(adjustment)).to_arviz(data.without_outputs())
    constant = 0.1 * float(posterior.model.scaling.outputs.scale) ** 2
    variance = 9 * plain.epistemic_std**2 + 2 * plain.aleatoric_std**2 + constant
    np.testing.assert_allclose(
        converted["posterior_predictive"]["obs"][0].std("draw"), variance**0.5, rtol=0.08
    )
    np.testing.assert_allclose(converted["posterior"]["mean"][0].std("draw"), plain.epistemic_std, rtol=1e-3)


def test_the_prior_group_is_drawn_from_the_prior():
    data = functions()
    converted = scattered(tiny(data, prior_scale=2.5), data).to_arviz()
    assert float(converted["prior"]["weights"].std()) == pytest.approx(2.5, rel=0.05)
    assert converted["prior_predictive"]["obs"].std() > 5 * converted["posterior_predictive"]["obs"].std()


@pytest.mark.parametrize("guide", ["mean-field", "point", "gauss-newton", "low-rank"])
def test_every_guide_gives_one_chain_that_is_labelled_as_svi(guide):
    data = functions()
    model = tiny(data)
    if guide == "gauss-newton":
        model, built = guides.gauss_newton(model, guides.mean_field(model), data)
    else:
        built = guides.GUIDES.get(guide, AutoLowRankMultivariateNormal)(model)
    posterior, state = Posterior.from_guide(model, built, data), torch.get_rng_state()
    converted = posterior.to_arviz(draws=70)
    assert torch.equal(state, torch.get_rng_state())
    weights = converted["posterior"]["weights"]
    assert weights.shape[:2] == (1, 70)
    assert len(np.unique(weights[0], axis=0)) == (1 if guide == "point" else 70)
    assert converted["posterior"].attrs["inference"] == "SVI" and "sample_stats" not in converted
    with pytest.raises(InputError, match="no Markov chains"):
        pyro_ops.convergence(posterior)


def test_chains_and_their_statistics_are_thinned_alike_and_never_repeated():
    data = functions()
    posterior = scattered(tiny(data), data, draws=30, chains=3)
    posterior.sample_stats["energy"] = posterior.draw()["weights"][:, 0].view(3, 10)
    for asked, kept in ((None, 10), (4, 4), (500, 10)):
        converted = posterior.to_arviz(draws=asked)
        assert converted["sample_stats"]["energy"].shape == (3, kept)
        np.testing.assert_array_equal(
            converted["sample_stats"]["energy"], converted["posterior"]["weights"][..., 0]
        )


def test_pyros_own_mcmc_converts_after_saving(tmp_path):
    data = functions()
    model = tiny(data, depth=1)
    mcmc = MCMC(RandomWalkKernel(model), num_samples=5, warmup_steps=2, disable_progbar=True)
    mcmc.run(data)
    Posterior.from_mcmc(model, mcmc, data).save(tmp_path / "model")
    loaded = pyro_ops.load(tmp_path / "model")
    with pytest.raises(InputError, match="pass them as data"):
        loaded.to_arviz()
    converted = loaded.to_arviz(data)
    assert converted["sample_stats"]["diverging"].dtype == bool
    np.testing.assert_allclose(converted["posterior"]["weights"][0], mcmc.get_samples()["weights"], rtol=1e-6)


def test_convergence_tells_chains_that_agree_from_chains_that_do_not(monkeypatch):
    data = functions()
    together = scattered(tiny(data), data, draws=400, chains=2)
    found = pyro_ops.convergence(together)
    assert found.max_rhat < 1.03 and found.min_ess > 200
    assert pyro_ops.convergence(scattered(tiny(data), data, 400, chains=2, apart=0.5)).max_rhat > 1.5
    monkeypatch.setattr(conversion, "_AT_ONCE", 1)
    assert pyro_ops.convergence(together) == pytest.approx(found, rel=1e-3)


def test_a_large_problem_keeps_a_labelled_part_but_every_log_likelihood(monkeypatch):
    monkeypatch.setattr(conversion, "_MAX_PREDICTIVE", 20 * 1500)
    data = functions(count=40, points=300)
    posterior = scattered(tiny(data, width=40), data)
    converted = posterior.to_arviz()
    mean, weights = converted["posterior"]["mean"], converted["posterior"]["weights"]
    assert mean[0, 0].size <= 1024 and weights.shape[-1] == 256
    assert "8 of 40 functions" in converted["posterior"].attrs["kept"]
    samples = posterior.predict(data, samples=20, calibrated=False).samples
    np.testing.assert_allclose(
        mean[0], samples[:, mean["functions"].values][..., mean["points"].values], rtol=1e-6
    )
    np.testing.assert_array_equal(
        weights[0], posterior.draw()["weights"][:, weights["weights_index"].values.tolist()]
    )
    assert converted["log_likelihood"]["obs"].shape == (1, 20, 39)


def test_ragged_functions_with_named_channels_and_no_outputs():
    rng, lengths = np.random.default_rng(0), (2, 4, 3)
    coords = [rng.random((length, 2)) for length in lengths]
    outputs = {name: [rng.normal(size=length) for length in lengths] for name in ("u", "v")}
    data = Data(rng.normal(size=(3, 2)), coords, outputs)
    converted = scattered(tiny(data), data).to_arviz(data.without_outputs())
    assert "observed_data" not in converted and "log_likelihood" not in converted
    replicated = converted["posterior_predictive"]["obs"].sel(channels="v")[0, 0]
    assert tuple(replicated.count("points").values) == lengths
    np.testing.assert_allclose(converted["constant_data"]["coords"][1], coords[1])


@pytest.mark.parametrize("outputs", [np.arange(7) % 3, np.linspace(0, 1, 14).reshape(7, 2)])
def test_an_sde_nets_log_likelihood_is_the_models_own(outputs):
    data = Data(np.random.default_rng(0).normal(size=(7, 2)), outputs=outputs)
    model = SDENet(data, width=2, depth=3)
    posterior = Posterior.from_guide(model, guides.SDEPath(model), data)
    converted, latents = posterior.to_arviz(draws=4), posterior.draw(4)
    trace = poutine.trace(poutine.condition(model, {name: value[2] for name, value in latents.items()}))
    site = trace.get_trace(data).nodes["obs"]
    expected = site["fn"].log_prob(site["value"]).reshape(7, -1).sum(1).detach()
    np.testing.assert_allclose(converted["log_likelihood"]["obs"][0, 2], expected, rtol=1e-4, atol=1e-5)
    assert converted["posterior_predictive"]["obs"].shape == (1, 4, *outputs.shape)
