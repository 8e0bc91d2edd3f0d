import re
import subprocess
import sys

import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS

import pyro_ops
from pyro_ops import InputError, ReliabilityWarning
from pyro_ops.guides import Point, gauss_newton

QUICK = {"chains": 2, "draws": 6, "warmup": 6, "progress": False}


def test_nuts_and_dense_gauss_newton_recover_a_linear_models_exact_posterior():
    inputs, coords = torch.randn(8, 3), torch.linspace(0, 1, 4)[:, None]
    data = pyro_ops.Data(inputs, coords, 5 + inputs @ torch.randn(3, 4) + 0.3 * torch.randn(8, 4))
    model = pyro_ops.DeepONet(data, depth=1, trunk="pod", latent=2, noise=0.3, prior_scale=0.2)
    size, new = model.network.size, pyro_ops.Data(2 * torch.randn(3, 3), coords)

    def design(data):
        points = torch.cat([torch.zeros(1, size), torch.eye(size)])
        means = np.stack([poutine.condition(model, {"weights": w})(data).flatten() for w in points])
        return means[0], (means[1:] - means[0]).T

    (offset, matrix), (new_offset, new_matrix) = design(data), design(new)
    covariance = np.linalg.inv(matrix.T @ matrix / 0.3**2 + np.eye(size) / 0.2**2)
    weights = covariance @ matrix.T @ (data.outputs.flatten().numpy() - offset) / 0.3**2
    mean, std = new_offset + new_matrix @ weights, np.diag(new_matrix @ covariance @ new_matrix.T) ** 0.5

    sampled = pyro_ops.nuts(model, data, chains=2, warmup=60, workers=1, progress=False)
    assert sampled.summary["nuts"]["converged"]
    mode = Point(model)
    mode.set_moments("weights", torch.tensor(weights).float())
    gaussian = pyro_ops.Posterior.from_guide(*gauss_newton(model, mode, data, dense=True), data)
    for posterior, draws in ((sampled, None), (gaussian, 500)):
        with pytest.warns(ReliabilityWarning):
            found = posterior.predict(new, draws=draws)
        assert np.abs((found.mean.ravel() - mean) / std).max() < 0.2
        np.testing.assert_allclose(found.epistemic_std.ravel(), std, rtol=0.15)


def test_short_chains_warn_keep_their_statistics_and_leave_no_trace(model, data, tmp_path):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with pytest.warns(ReliabilityWarning, match="have not converged"):
        posterior = pyro_ops.nuts(model, data, workers=1, **QUICK)
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    assert not list(pyro.get_param_store().keys())

    names = {"diverging", "energy", "lp", "acceptance_rate", "step_size", "n_steps", "tree_depth"}
    assert {name: value.shape for name, value in posterior.sample_stats.items()} == dict.fromkeys(
        names, (2, 6)
    )
    weights = posterior.draw()["weights"]
    joint = poutine.trace(poutine.condition(model, {"weights": weights[8]})).get_trace(data).log_prob_sum()
    assert posterior.sample_stats["lp"][1, 2].item() == pytest.approx(joint.item(), abs=1e-2)

    posterior.save(tmp_path / "chains.safetensors")
    loaded = pyro_ops.load(tmp_path / "chains.safetensors")
    assert loaded.chains == 2 and loaded.summary == posterior.summary
    assert torch.equal(loaded.draw()["weights"], weights)
    assert torch.equal(loaded.sample_stats["energy"], posterior.sample_stats["energy"])


SCRIPT = """
import sys, torch, pyro_ops
print("started")
torch.set_num_threads(1)
model, data = torch.load(sys.argv[1], weights_only=False)
one, two = (pyro_ops.nuts(model, data, workers=workers, **{}).draw()["weights"] for workers in (1, 2))
print(torch.allclose(one, two, atol=1e-3), torch.allclose(*two.chunk(2), atol=1e-3))
"""


def test_parallel_chains_need_no_main_guard_and_give_the_same_draws(model, data, tmp_path):
    torch.save((model, data), tmp_path / "problem.pt")
    (tmp_path / "script.py").write_text(SCRIPT.format(QUICK))
    command = [sys.executable, tmp_path / "script.py", tmp_path / "problem.pt"]
    assert (
        subprocess.run(command, capture_output=True, text=True, check=True).stdout == "started\nTrue False\n"
    )


@pytest.mark.filterwarnings("ignore:num_chains")
@pytest.mark.parametrize("chains", [1, 2])
def test_a_stock_mcmc_becomes_a_posterior(model, data, chains, monkeypatch):
    monkeypatch.setattr(torch.multiprocessing, "cpu_count", lambda: 1)
    mcmc = MCMC(NUTS(model, max_tree_depth=2), 5, warmup_steps=5, num_chains=chains, disable_progbar=True)
    mcmc.run(data)
    posterior = pyro_ops.Posterior.from_mcmc(model, mcmc, data)
    assert posterior.chains == chains and posterior.sample_stats["diverging"].shape == (chains, 5)
    means = [poutine.condition(model, {"weights": w})(data) for w in mcmc.get_samples()["weights"]]
    with pytest.warns(ReliabilityWarning):
        np.testing.assert_allclose(posterior.predict(data).mean, torch.stack(means).mean(0), rtol=1e-5)


def test_too_large_a_problem_is_told_a_size_that_would_do():
    data = pyro_ops.Data(torch.randn(600, 100), torch.rand(10, 1), torch.randn(600, 10))
    with pytest.raises(InputError, match=r"too large.*--select 0:500") as refusal:
        pyro_ops.nuts(pyro_ops.DeepONet(data), data)
    sizes = {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", str(refusal.value))}
    assert f"it has {pyro_ops.DeepONet(data, **sizes).network.size + 1}." in str(refusal.value)


@pytest.mark.parametrize(
    "options",
    [{"chains": 0}, {"draws": 3}, {"warmup": -1}, {"target_accept": 1.0}, {"seed": -1}, {"workers": 0}],
)
def test_bad_options_are_named(model, data, options):
    with pytest.raises(InputError, match=next(iter(options))):
        pyro_ops.nuts(model, data, **options)
