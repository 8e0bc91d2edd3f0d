import numpy as np
import pytest
import torch
from pyro.infer import MCMC, NUTS
from torch import nn

import pyro_ops
from pyro_ops import Data, InputError, SDENet
from pyro_ops.models.augmentation import augmented
from pyro_ops.paths.cuts import BASELINES, CUTS

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")


def fit(model, data, **options):
    return pyro_ops.fit(model, data, **{"progress": False, "validation": 0} | options)


@pytest.fixture
def exclusive_or():
    x = torch.randn(160, 2)
    x += 0.3 * x.sign()
    return Data(x, outputs=(x.prod(1) > 0).long())


def stripes(count=48, side=12):
    """Upright or level stripes, at any phase."""
    waves = (torch.arange(side) * 1.5 + 6.3 * torch.rand(count, 1)).sin()[:, None].expand(-1, side, -1)
    labels = torch.arange(count) % 2
    return torch.where(labels[:, None, None] == 1, waves, waves.mT), labels


class OwnDynamics(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, t, h):
        return (4 - t) * self.layer(h).tanh()


@pytest.mark.parametrize("cut", [*CUTS, *BASELINES, (0.3, 0.6)])
@pytest.mark.usefixtures("hasty")
def test_every_cut_learns_and_survives_its_file(exclusive_or, cut, tmp_path):
    posterior = fit(
        SDENet(exclusive_or, cut=cut, width=8, depth=3, solver="rk4" if cut == "full" else "euler"),
        exclusive_or,
        steps=50,
        learning_rate=0.02,
    )
    assert posterior.evaluate(exclusive_or)["accuracy"] > 0.83  # no straight line reaches 0.8
    posterior.save(tmp_path / "model")
    again = pyro_ops.load(tmp_path / "model").predict(exclusive_or)
    np.testing.assert_array_equal(again.probs, posterior.predict(exclusive_or).probs)
    assert again.mutual_information.max() > 0


@pytest.mark.parametrize("alpha", [0.5, 2.0])
@pytest.mark.parametrize("cut", CUTS)
def test_alpha_works_for_every_cut(exclusive_or, cut, alpha):
    losses = fit(
        SDENet(exclusive_or, cut=cut, width=3, depth=2, solver="euler" if alpha < 1 else "midpoint"),
        exclusive_or,
        guide="sde-path",
        steps=8,
        alpha=alpha,
    ).losses
    assert np.isfinite(losses).all() and losses[-1] < losses[0]


def test_the_plain_neural_ode_has_no_spread(exclusive_or):
    posterior = fit(SDENet(exclusive_or, cut="ode", width=3, depth=2), exclusive_or, steps=2, guide="point")
    assert posterior.predict(exclusive_or).mutual_information.max() < 1e-6


@pytest.mark.usefixtures("hasty")
def test_regression_with_several_inputs_and_targets_is_in_the_users_units():
    a, b = torch.rand(80, 1), torch.rand(80, 2)
    targets = 1000 + 50 * torch.cat([a * b[:, :1], b[:, 1:].square()], 1)
    data = Data((a, b), outputs=targets)
    posterior = fit(SDENet(data, width=8, depth=2, solver="midpoint", noise=1.0), data, steps=120)
    assert np.abs(posterior.predict((a, b)).mean - targets.numpy()).mean() < 2
    with pytest.raises(InputError, match="all 2 outputs"):
        posterior.evaluate(Data((a, b), outputs=torch.rand(80, 3)))


@pytest.mark.parametrize("width", [4, 16], ids=["strided", "whitening"])
@pytest.mark.usefixtures("hasty")
def test_images_get_convolutions_wherever_their_channels_are(width, tmp_path):
    images, labels = stripes()
    colour, probs = torch.stack([images, -images], -1), []
    for inputs in (colour, colour.movedim(-1, 1)):
        data = Data(inputs, outputs=labels)
        posterior = fit(SDENet(data, width=width, depth=2, augmentation="warp"), data, steps=25)
        probs.append(posterior.predict(inputs).probs)
    assert (probs[0].argmax(1) == labels.numpy()).all()
    np.testing.assert_allclose(*probs, atol=0.02)
    posterior.save(tmp_path / "model")
    np.testing.assert_array_equal(pyro_ops.load(tmp_path / "model").predict(inputs).probs, probs[1])


@pytest.mark.parametrize("shape", [(8, 8), (13, 21, 3), (1, 28, 28), (8, 200), (70, 70)])
@pytest.mark.parametrize("width", [2, 16], ids=["strided", "whitening"])
def test_any_size_of_image_runs(shape, width):
    data = Data(torch.rand(4, *shape), outputs=torch.arange(4))
    logits = SDENet(data, width=width, depth=2)(data)
    assert logits.shape == (4, 4) and logits.isfinite().all()


def test_images_are_mirrored_only_where_the_classes_look_the_same_mirrored():
    labels = torch.arange(200) % 2
    bright_top = 0.1 * torch.randn(200, 8, 8) + labels[:, None, None] * (torch.arange(8) < 4)[:, None]
    assert SDENet(Data(bright_top, outputs=labels)).augmentation == "mirror"
    assert SDENet(Data(bright_top.mT, outputs=labels)).augmentation == "warp"
    assert SDENet(Data(bright_top, outputs=labels.float())).augmentation == "none"


def test_mirroring_moves_whole_pixels():
    images = torch.zeros(200, 14, 28, 1)
    images[:, 5, 9] = 1
    moved = augmented(images, "mirror")
    torch.testing.assert_close(moved.amax((1, 2, 3)), torch.ones(200))
    _, rows, columns, _ = (moved > 0.5).nonzero().T
    assert set(rows.tolist()) == {4, 5, 6}
    assert set(columns.tolist()) == {*range(7, 12), *range(16, 21)}


@pytest.mark.usefixtures("hasty")
def test_own_dynamics_are_fitted_and_given_again_to_load(exclusive_or, tmp_path):
    dynamics = OwnDynamics(nn.Linear(6, 6))
    model = SDENet(exclusive_or, dynamics=dynamics, width=6, depth=3)
    posterior = fit(model, exclusive_or, steps=60, learning_rate=0.05)
    assert posterior.evaluate(exclusive_or)["accuracy"] > 0.85
    assert posterior.draw(2)["path"].shape == (2, 3, 42)
    posterior.save(tmp_path / "model")
    with pytest.raises(InputError, match="dynamics=module"):
        pyro_ops.load(tmp_path / "model")
    again = pyro_ops.load(tmp_path / "model", dynamics=dynamics)
    np.testing.assert_array_equal(again.predict(exclusive_or).probs, posterior.predict(exclusive_or).probs)


def test_own_dynamics_see_images_channels_first():
    images, labels = stripes(4)
    data = Data(images, outputs=labels)
    assert SDENet(data, dynamics=OwnDynamics(nn.Conv2d(5, 5, 3, padding=1)), width=5)(data).shape == (4, 2)
    for layer, message in ((nn.Conv2d(4, 4, 1), "set width"), (nn.Conv2d(5, 2, 1), "but it gives")):
        with pytest.raises(InputError, match=message):
            SDENet(data, dynamics=OwnDynamics(layer), width=5)(data)


@pytest.mark.usefixtures("hasty")
def test_the_posters_network_takes_a_step():
    data = Data(torch.rand(4, 10, 10, 3), outputs=torch.arange(4))
    assert len(SDENet(data, preset="paper").flow.path.steps) == 180
    posterior = fit(SDENet(data, preset="paper", width=2, depth=6), data, steps=2)
    assert np.isfinite(posterior.losses).all()
    assert posterior.predict(data).probs.shape == (4, 4)


def test_nuts_runs_on_the_same_model(exclusive_or):
    data = exclusive_or[:8]
    model = SDENet(data, cut="full", width=2, depth=2)
    mcmc = MCMC(NUTS(model, max_tree_depth=2), num_samples=5, warmup_steps=5, disable_progbar=True)
    mcmc.run(data)
    assert mcmc.get_samples()["path"].shape == (5, 5, 14)
    assert pyro_ops.Posterior.from_mcmc(model, mcmc, data).predict(data).probs.shape == (8, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 0.1}, "have no noise"),
        ({"preset": "paper"}, "is for images"),
        ({"preset": "poster"}, "preset must be"),
        ({"augmentation": "mirror"}, "must be one of none"),
        ({"width": 0}, "width must be"),
        ({"depth": 10**6}, "depth must be"),
        ({"solver": "heun"}, "solver must be one of"),
        ({"prior_scale": -1}, "prior_scale must be"),
        ({"dynamics": "custom"}, "torch.nn.Module"),
        ({"dynamics": nn.Tanh()}, "no trainable"),
    ],
)
def test_bad_options_are_refused(exclusive_or, options, message):
    with pytest.raises(InputError, match=message):
        SDENet(exclusive_or, **options)


def test_coordinates_are_refused():
    with pytest.raises(InputError, match="takes no coordinates"):
        SDENet(Data(torch.rand(5, 3), torch.rand(4, 1), torch.rand(5, 4)))


@pytest.mark.parametrize("build", [SDENet, pyro_ops.SDEDeepONet])
def test_a_ratio_alone_is_that_of_ode_first(build):
    data = Data(torch.rand(5, 3), None if build is SDENet else torch.rand(4, 1), torch.rand(5, 4))
    usual = 0.8 if build is SDENet else 0
    for options, start in (({}, usual), ({"ratio": 0.25}, 0.75), ({"cut": "ode-first"}, 0.9)):
        model = build(data, width=2, **options)
        again = build(model.signature, **model.config())
        assert next(iter(again.weight_paths().values())).cut.start == pytest.approx(start)


@pytest.mark.parametrize("guide", ["gauss-newton", "sde-path"])
def test_a_regression_is_unsure_in_a_gap_of_its_data_under_any_finer_solve(guide, tmp_path):
    x = torch.cat([torch.linspace(-2, -0.8, 25), torch.linspace(0.8, 2, 25)])[:, None]
    data = Data(x, outputs=(2 * x[:, 0]).sin() + 0.1 * torch.randn(50))
    posterior = fit(SDENet(data, width=12, depth=5, noise=0.1), data, guide=guide, steps=80)
    gap = torch.linspace(-0.8, 0.8, 17)[:, None]
    at_data, in_gap = posterior.predict(x), posterior.predict(gap)
    assert at_data.epistemic_std.mean() < 0.06  # fifty readings fix about ten numbers
    assert in_gap.epistemic_std.mean() > 3 * at_data.epistemic_std.mean()
    assert (abs(in_gap.mean - np.sin(2 * gap[:, 0].numpy())) < 3 * in_gap.epistemic_std).all()
    finer = posterior.refined(4).predict(x)
    assert (abs(finer.mean - at_data.mean) < 0.5 * at_data.std).all()
    assert np.median(finer.epistemic_std / at_data.epistemic_std) == pytest.approx(1, abs=0.25)
    posterior.save(tmp_path / "model")
    again = pyro_ops.load(tmp_path / "model")
    assert again.guide.kind == guide
    np.testing.assert_array_equal(again.predict(x).std, at_data.std)


@pytest.mark.parametrize("guide", ["gauss-newton", "mean-field"])
@pytest.mark.usefixtures("hasty")
def test_a_fit_continues_from_the_same_function_under_its_fitted_diffusion(guide):
    x = torch.linspace(-1, 1, 30)[:, None]
    data = Data(x, outputs=(3 * x[:, 0]).sin())
    first = fit(SDENet(data, width=3, depth=2, solver="midpoint", noise=0.1), data, guide=guide, steps=20)
    again = fit(first.model, data, start=first, steps=1, learning_rate=1e-9)
    np.testing.assert_allclose(again.predict(x).mean, first.predict(x).mean, atol=1e-4)
