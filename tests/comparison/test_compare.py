import json

import numpy as np
import pytest
import torch
import xarray
from click.testing import CliRunner
from pyro import poutine

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.comparison.variational import Fitter


@pytest.mark.usefixtures("hasty")
def test_the_command_picks_a_small_network_and_says_first_that_it_has_not_converged(tmp_path):
    data = pyro_ops.problems.PROBLEMS["antiderivative"].sample(functions=6, points=3)
    np.savez(tmp_path / "data.npz", inputs=data.inputs, coords=data.coords, outputs=data.outputs)
    options = "--steps 3 --chains 2 --draws 4 --warmup 2 --workers 1 --noise 1 --validation 0.3 --batch 2"
    result = CliRunner().invoke(
        main, ["compare", str(tmp_path / "data.npz"), "--out", str(tmp_path / "out"), *options.split()]
    )
    assert result.exit_code == 0, result.output
    assert (
        result.stdout.startswith("The chains have not converged") and "--batch has no effect" in result.stderr
    )

    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["nuts"].keys() >= {"max_rhat", "min_ess", "divergences"}
    assert 70 <= summary["model"]["latents"] < 100 and summary["model"]["noise"] == 1
    assert summary["functions"] == {"train": 4, "compared": 2, "held_out": True}
    guides = [*(f"mean-field-alpha-{alpha}" for alpha in (0.5, 1, 2)), "renyi-elbo", "gauss-newton"]
    guides.append("default")
    assert list(summary["methods"]) == ["nuts", *guides]
    assert {path.stem for path in (tmp_path / "out").glob("*.nc")} == {
        "nuts",
        *(f"svi-{name}" for name in guides),
    }
    with xarray.open_dataset(tmp_path / "out" / "nuts.nc", group="sample_stats") as statistics:
        assert statistics["diverging"].sum() == summary["nuts"]["divergences"]
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert page.index("NUTS has not converged") < page.index("Distance from NUTS")


def test_the_command_refuses_too_many_functions_before_any_work(tmp_path):
    np.savez(
        tmp_path / "many.npz", inputs=np.random.default_rng(0).random((600, 3)), outputs=np.ones((600, 10))
    )
    result = CliRunner().invoke(main, ["compare", str(tmp_path / "many.npz"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 2 and "many.npz" in result.stderr and "--select 0:500" in result.stderr


@pytest.mark.usefixtures("hasty")
def test_every_method_has_the_same_fitted_point_parameters():
    data = pyro_ops.Data(torch.randn(8, 2), outputs=torch.arange(8) % 2)
    model = pyro_ops.SDENet(data, width=2, depth=2)
    before = model.flow.stem_weights.detach().clone()
    quick = {"steps": 3, "chains": 2, "draws": 4, "warmup": 2, "workers": 1, "progress": False}
    with pytest.warns(pyro_ops.ReliabilityWarning, match="not converged"):
        comparison = pyro_ops.compare(model, data, alphas=[], **quick)
    comparison.posteriors.pop("default")  # which is a fit of its own
    methods = ["nuts", "mean-field-alpha-1", "sde-path-alpha-1", "renyi-elbo", "gauss-newton"]
    assert list(comparison.posteriors) == methods
    stems = [posterior.model.flow.stem_weights for posterior in comparison.posteriors.values()]
    assert all(torch.equal(stem, stems[0]) for stem in stems) and not torch.equal(stems[0], before)
    assert torch.equal(model.flow.stem_weights, before) and model.flow.stem_weights.requires_grad


def test_mean_field_scales_reach_their_known_optimum():
    data = pyro_ops.Data(torch.randn(8, 2), torch.rand(3, 1), torch.randn(8, 3))
    model = pyro_ops.DeepONet(data, depth=1, trunk="pod", latent=2, noise=1.0, prior_scale=0.5)

    def energy(weights):
        return -poutine.trace(poutine.condition(model, {"weights": weights})).get_trace(data).log_prob_sum()

    precision = torch.autograd.functional.hessian(energy, torch.zeros(model.network.size))
    scales = Fitter(model, data, steps=400, particles=64).fit("mean-field").guide.moments("weights")[1]
    torch.testing.assert_close(scales, precision.diag() ** -0.5, rtol=0.1, atol=0)
