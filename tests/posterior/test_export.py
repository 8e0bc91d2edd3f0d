import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import pyro_ops
from pyro_ops import Data, DeepONet, InputError, Posterior, SDEDeepONet, SDENet
from pyro_ops.cli import main
from pyro_ops.data.files import read_coords
from pyro_ops.guides import Draws, Point, SDEPath, gauss_newton, mean_field

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]
FILES = Path(__file__).parent / "model_files"


def checked(path, inputs, expected):
    """The file's metadata, once it has given the expected prediction for all the rows, and for one."""
    onnx.checker.check_model(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    for rows in (slice(None), slice(1)):
        mean, std = session.run(["mean", "std"], {"inputs": inputs[rows]})
        assert (mean.shape, mean.dtype) == (expected.mean[rows].shape, expected.mean.dtype)
        assert (abs(mean - expected.mean[rows]) < 0.05 * expected.std[rows]).all()
        np.testing.assert_allclose(std, expected.std[rows], rtol=0.01)
    assert b"site-packages" not in path.read_bytes()
    return {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


@pytest.mark.parametrize("name", ["1-deeponet", "1-conv-pod", "1-sde-deeponet", "2-fno", "2-read-out"])
def test_the_command_exports_model_files(name, tmp_path):
    path, out = FILES / f"version-{name}.safetensors", tmp_path / "model.onnx"
    stored, posterior = np.load(path.with_suffix(".npz")), pyro_ops.load(path)
    command, coords = ["export", str(path), "--out", str(out)], None
    if posterior.model.default_coords is None:
        refused = CliRunner().invoke(main, command)
        assert refused.exit_code == 2 and "--coords" in refused.output and not out.exists()
        np.savetxt(tmp_path / "points.csv", coords := stored["coords"][0], delimiter=",")
        command += ["--coords", str(tmp_path / "points.csv")]
    assert CliRunner().invoke(main, command).exit_code == 0
    inputs = stored["inputs"].astype(np.float32)
    expected = posterior.predict(inputs, coords)
    width = checked(out, inputs, expected)["interval_95"]
    np.testing.assert_allclose(expected.mean + width * expected.std, expected.upper, atol=1e-4)


def test_a_first_point_that_may_be_a_header_is_not_dropped_in_silence(tmp_path):
    (path := tmp_path / "points.csv").write_text("0,1\n0.75,0.25\n0.5,0.5\n", encoding="utf-8")
    with pytest.warns(pyro_ops.ReliabilityWarning, match="--no-header"):
        read_coords(str(path))
    assert Data([[1.0]], read_coords(str(path), header=False)).points == 3


def test_a_kernel_model_takes_categories_and_undoes_its_logarithm(tmp_path):
    posterior = pyro_ops.load(FILES / "named-2-kernel.safetensors")
    posterior.export(path := tmp_path / "model.onnx")
    table = pandas.DataFrame({"load (kN)": [1.25, 1.5, 1.875], "alloy": ["steel", "brass", "steel"]})
    metadata = checked(path, np.float32([[1.25, 1], [1.5, 0], [1.875, 1]]), posterior.predict(table))
    assert metadata["categories"] == {"alloy": ["brass", "steel"]} and metadata["logged_channels"] == ["T"]


def linearised(model, data):
    return Posterior.from_guide(*gauss_newton(model, mean_field(model), data), data)


def test_several_inputs_lie_side_by_side_and_an_offset_keeps_its_digits(small_operator, tmp_path):
    plain = small_operator(20, channels=2)
    inputs = {"force": plain.inputs.exp(), "year": 1e9 + plain.inputs[:, :1]}
    data = Data(inputs, plain.coords, 1e9 + plain.outputs, log="force")
    model = DeepONet(data, width=4, depth=2, branch="separate")
    posterior = Posterior.from_guide(model, mean_field(model, 0.01), data)
    posterior.export(path := tmp_path / "model.onnx")
    metadata = checked(path, np.hstack([*inputs.values()]), posterior.predict(data))
    assert [own["name"] for own in metadata["inputs"]] == ["force", "year"]


def held_as_draws(data):
    model = DeepONet(data, branch=nn.Sequential(nn.Linear(20, 3), nn.LayerNorm(3)), trunk=nn.Linear(1, 3))
    return Posterior.from_guide(model, Draws.holding(model, mean_field(model, 0.01).draw(4)), data)


def with_a_path_guide(data):
    model = SDENet(data := Data(data.inputs, outputs=data.outputs), width=4, depth=2)
    return Posterior.from_guide(model, SDEPath(model), data)


def with_linearised_paths(data):
    return linearised(
        SDENet(data := Data(data.inputs, outputs=data.outputs), width=4, depth=1, cut="full"), data
    )


BUILDERS = {
    "conv": lambda data: linearised(DeepONet(data, width=2, depth=1, latent=2, branch="conv"), data),
    "modules": held_as_draws,
    "sde-net": with_a_path_guide,
    "linearised sde-net": with_linearised_paths,
    "linearised sde-deeponet": lambda data: linearised(
        SDEDeepONet(data, width=4, depth=1, trunk="pod"), data
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_other_networks_and_guides(small_operator, name, tmp_path):
    posterior = BUILDERS[name](data := small_operator(8))
    coords = [[0.25], [0.5]] if "deeponet" in name else None  # between the modes' points
    posterior.export(path := tmp_path / "model.onnx", coords, draws=16)
    inputs = data.inputs.float().numpy()
    checked(path, inputs, posterior.predict(inputs, coords, draws=16))


class Through(nn.Linear):
    def __init__(self, function):
        super().__init__(20, 3)
        self.function = function

    def forward(self, x):
        return super().forward(self.function(x))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches in Python"),
        (lambda x: torch.from_numpy(np.sin(x.numpy())), "other numbers"),
        (torch.special.bessel_j0, "cannot translate"),
    ],
)
def test_a_network_that_cannot_be_exported_is_refused_and_the_old_file_kept(
    small_operator, tmp_path, function, reason
):
    model = DeepONet(data := small_operator(8), width=2, depth=1, branch=Through(function), noise=1e-3)
    (path := tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(InputError, match=f"cannot be exported.*{reason}"):
        Posterior.from_guide(model, Point(model), data).export(path)
    assert path.read_bytes() == b"old"


def test_a_classifier_and_missing_packages_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="classifier"):
        pyro_ops.load(FILES / "version-1-sde-net.safetensors").export(tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match="pip install onnxscript"):
        pyro_ops.load(FILES / "version-2-fno.safetensors").export(tmp_path / "model.onnx")
