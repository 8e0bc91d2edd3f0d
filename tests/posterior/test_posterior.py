import json
import runpy
import warnings
from pathlib import Path

import meshio
import numpy as np
import pyro
import pytest
import safetensors
import safetensors.torch
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, Posterior, ReliabilityWarning
from pyro_ops.cli import main
from pyro_ops.models.surrogate import Block
from pyro_ops.posterior.calibration import Calibration

pytestmark = pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
FIXTURES = Path(__file__).parent / "model_files"


@pytest.fixture(scope="module")
def data(small_operator):
    return small_operator(160, channels=2)


@pytest.fixture(scope="module")
def posterior(data):
    return pyro_ops.fit(DeepONet(data, width=8, depth=2), data, steps=150, progress=False)


def test_a_point_guides_network_runs_once_for_all_its_draws(data, monkeypatch):
    posterior = pyro_ops.fit(DeepONet(data, width=4, depth=2), data, guide="point", steps=5, progress=False)
    single, output, asked = posterior.predict(data[:3], draws=1), DeepONet.output, []

    def counted(model, latents, batch):
        asked.append(len(latents["weights"]))
        return output(model, latents, batch)

    monkeypatch.setattr(DeepONet, "output", counted)
    many = posterior.predict(data[:3], draws=20, samples=3)
    # Once for the moments, and for the samples once more with the mean that they are spread about.
    assert asked == [1, 1, 1] and not many.epistemic_std.any()
    np.testing.assert_allclose(many.std, single.std, rtol=1e-5)
    np.testing.assert_allclose(many.samples, [single.mean] * 3, rtol=1e-5, atol=1e-6)


def test_the_fields_have_the_outputs_shape_and_agree_with_the_samples(posterior, data):
    prediction = posterior.predict(data.inputs[:5], draws=4000, samples=4000)
    assert prediction.band_upper.shape == (5, 12, 2) and prediction.novelty.shape == (5,)
    np.testing.assert_allclose(prediction.samples.mean(0), prediction.mean, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(prediction.samples.std(0), prediction.epistemic_std, rtol=0.03)
    np.testing.assert_allclose(
        np.hypot(prediction.epistemic_std, prediction.aleatoric_std), prediction.std, rtol=1e-5
    )
    assert (
        np.diff([prediction.band_lower, prediction.lower, prediction.mean, prediction.upper], axis=0) >= 0
    ).all()


def test_the_size_of_the_blocks_changes_nothing(posterior, data, monkeypatch):
    whole = posterior.predict(data[:7], draws=7, samples=3)
    monkeypatch.setattr(posterior.model, "block", lambda *_: Block(2, 3, 5))
    for name, field in vars(posterior.predict(data[:7], draws=7, samples=3)).items():
        np.testing.assert_allclose(field, getattr(whole, name), rtol=1e-3, atol=1e-3)


def test_uncalibrated_intervals_are_gaussian(posterior, data):
    prediction = posterior.predict(data, calibrated=False, level=0.9)
    np.testing.assert_allclose((prediction.upper - prediction.mean) / prediction.std, 1.6449, rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "caution"),
    [
        (lambda a, y: {"inputs": a + 0.2 * np.sin(np.arange(20))}, "unlike the training set"),
        (lambda a, y: {"inputs": a, "coords": y + 0.5}, "outside the training range"),
        (lambda a, y: {"inputs": a, "level": 0.999}, "band is infinite"),
    ],
)
def test_predict_says_when_it_should_not_be_trusted(posterior, data, change, caution):
    with warnings.catch_warnings(action="error"):
        posterior.predict(data[:20])
    with pytest.warns(ReliabilityWarning, match=caution):
        prediction = posterior.predict(**change(data.inputs[:20].numpy(), data.coords.numpy()))
    assert np.isinf(prediction.band_upper).all() == ("infinite" in caution)


def test_conformal_bands_and_intervals_hold_over_repeated_splits():
    bands, points = [], []
    for _ in range(600):
        errors = (torch.randn(79, 1, 1).exp() * torch.randn(79, 10, 1)).abs()
        calibration, new = Calibration.from_scores(errors[:39]), errors[39:]
        bands.append((new.amax((1, 2)) <= calibration.band_width(0.9)).float().mean())
        points.append((new <= calibration.pointwise_width(0.9)).float().mean())
    assert np.mean(bands) == pytest.approx(36 / 40, abs=0.008)
    assert np.mean(points) == pytest.approx(0.9, abs=0.008)


def test_a_hand_written_guide_is_wrapped(small_operator):
    data = small_operator(10)
    model = DeepONet(data, width=4, noise=0.1)
    start = model.initial_values()["weights"]

    def guide(data):
        pyro.sample("weights", pyro.distributions.Normal(pyro.param("loc", start), 1e-5).to_event(1))

    expected = pyro.poutine.condition(model, {"weights": start})(data)
    np.testing.assert_allclose(
        Posterior.from_guide(model, guide, data).predict(data).mean, expected, atol=1e-3
    )


def rewritten(path, change):
    with safetensors.safe_open(path, "pt") as file:
        header = file.metadata()
    description = json.loads(header["description"])
    change(header, description)
    path.write_bytes(
        safetensors.torch.save(
            safetensors.torch.load(path.read_bytes()), header | {"description": json.dumps(description)}
        )
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"oops"), "checksum"),
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: safetensors.torch.save_file({"x": torch.ones(1)}, path), "not a pyro_ops model"),
        (
            lambda path: rewritten(path, lambda header, _: header.update(format_version="99")),
            "format version 99",
        ),
        (
            lambda path: rewritten(path, lambda _, parts: parts["model"]["config"].update(width=10**9)),
            "width",
        ),
        (
            lambda path: rewritten(
                path, lambda _, parts: parts["model"]["config"].update(width=4096, depth=64)
            ),
            "declares",
        ),
    ],
)
def test_a_bad_model_file_is_refused_by_name(posterior, tmp_path, damage, cause):
    posterior.save(path := tmp_path / "bad.safetensors")
    damage(path)
    with pytest.raises(InputError, match=f"bad.safetensors.*{cause}"):
        pyro_ops.load(path)


def test_a_full_disk_leaves_the_previous_model_whole(posterior, tmp_path, monkeypatch):
    posterior.save(path := tmp_path / "model")
    before, write = path.read_bytes(), Path.write_bytes

    def fill_up(self, content):
        write(self, content[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        posterior.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("version-*.safetensors")), ids=lambda path: path.stem)
def test_files_of_every_format_version_still_predict_the_same(path):
    stored = dict(np.load(path.with_suffix(".npz")))
    prediction = pyro_ops.load(path).predict(
        Data(stored.pop("inputs"), stored.pop("coords", None)), draws=4000
    )
    for name, expected in stored.items():
        # Random streams differ between platforms, so spreads agree only as estimates.
        np.testing.assert_allclose(
            getattr(prediction, name),
            expected,
            rtol=0.1 if name == "std" else 0,
            atol=0 if name == "std" else 0.02,
        )


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("other-*.safetensors")), ids=lambda path: path.stem)
def test_files_that_need_meshes_records_or_code_still_predict_the_same(path):
    case = runpy.run_path(str(FIXTURES / "others.py"))["OTHERS"][path.stem.split("-", 2)[2]]
    stored, found = np.load(path.with_suffix(".npz")), case.answers(pyro_ops.load(path, **case.code))
    assert np.nanmax(abs(found["mean"] - stored["mean"]) / stored["std"]) < 0.2
    np.testing.assert_allclose(found["std"], stored["std"], rtol=0.15)


def test_a_loaded_model_can_be_fitted_again():
    old = pyro_ops.load(FIXTURES / "version-1-deeponet.safetensors")
    a, y = torch.randn(60, 3), torch.rand(60, 6, 2)
    data = Data(a, y, a[:, 1:2] * y[..., 1])
    again = pyro_ops.fit(old.model, data, guide="point", steps=100, progress=False)
    assert again.model.anchor is None and again.evaluate(data)["r2"] > 0.8


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("named-*.safetensors")), ids=lambda path: path.stem)
def test_files_keep_their_names_transforms_and_mesh(path, tmp_path):
    stored = np.load(path.with_suffix(".npz"))
    (table := tmp_path / "new.csv").write_text(f"alloy,load (kN)\nsteel,{stored['load'][0]}\n")
    command = ["predict", path, "--inputs", table, "--draws", 4000, "--out"]
    for out in ("pred.npz", "pred.vtu"):
        assert CliRunner().invoke(main, [*map(str, command), str(tmp_path / out)]).exit_code == 0
    with np.load(tmp_path / "pred.npz") as found:
        np.testing.assert_allclose(found["mean"][0], stored["mean"][0], rtol=0.02)
        np.testing.assert_allclose(found["std"][0], stored["std"][0], rtol=0.1)
    assert len(meshio.read(next(tmp_path.glob("*.vtu"))).cells_dict["quad"]) == 9


def test_a_parameter_has_a_range_and_a_sample_of_a_function_has_none(small_operator):
    data, load = small_operator(60), torch.rand(60)
    both = Data({"force": data.inputs, "load": load}, data.coords, data.outputs)
    posterior = pyro_ops.fit(DeepONet(both, width=4), both, guide="point", steps=2, progress=False)
    with pytest.warns(ReliabilityWarning) as caught:
        posterior.predict({"force": 2 * data.inputs, "load": 2 * load})
    claims = [str(warning.message) for warning in caught if warning.message.kind == "out-of-range"]
    assert len(claims) == 1 and claims[0].startswith("input load")
