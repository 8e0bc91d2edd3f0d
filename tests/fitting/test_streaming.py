import signal

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.data import Stream
from pyro_ops.training.loop import Trainer

pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]
COUNT, NOISE, BUFFER = 400, 0.5, 40.5 * 4 * 8e-6


class Line(pyro_ops.Part):
    matrices = [(4, 1)]  # noqa: RUF012

    def initial_weights(self):
        return torch.zeros(4)

    def forward(self, weights, batch):
        return (weights[:, :3] @ batch.fields[0].T + weights[:, 3:])[..., None, None]


class StreamedLine(pyro_ops.Architecture):
    kind = "streamed-line"

    def __init__(self, data, **options):
        super().__init__(data, **options)
        self.set_network(Line())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("stream"), np.random.default_rng(0)
    x = generator.normal(size=(COUNT, 3))
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", x @ [1.0, -2.0, 0.5] + NOISE * generator.normal(size=COUNT))
    return {"inputs": folder / "x.npy", "outputs": folder / "y.npy"}


@pytest.fixture(scope="module")
def stream(files):
    return pyro_ops.stream_data(**files, buffer_mb=BUFFER)


def test_the_posterior_is_that_of_all_the_functions(stream):
    """The prior is as strong as the data, so the mean moves if either is counted wrongly."""
    scale, whole = 0.01, stream[:]
    model = StreamedLine(stream, noise=NOISE, prior_scale=scale)
    options = {"steps": 150, "batch": 40, "learning_rate": 0.03, "alpha": 1, "validation": 0}
    posterior = pyro_ops.fit(model, stream, progress=False, **options)
    units = posterior.model.scaling
    x, y = np.c_[units.fields[0](whole.inputs), np.ones(COUNT)], units.outputs(whole.outputs).numpy()
    noise = NOISE / float(units.outputs.scale)
    covariance = np.linalg.inv(x.T @ x / noise**2 + np.eye(4) / scale**2)
    assert posterior.guide.loc.numpy() == pytest.approx(covariance @ x.T @ y / noise**2, abs=0.015)
    # Each of the four features has a mean square of 1 over the sample, which stands for all the functions.
    assert float(posterior.guide.curvature.sum()) == pytest.approx(4 * COUNT / noise**2, rel=1e-3)
    assert posterior.summary["functions"]["train"] == COUNT and len(stream.sample) == 40


def test_training_reads_all_but_the_held_out_functions_and_resumes_exactly(stream, tmp_path, monkeypatch):
    def fit(**options):
        model = StreamedLine(stream, noise=NOISE)
        return pyro_ops.fit(model, stream, steps=60, batch=13, progress=False, **options)

    seen, read, step = set(), Stream.read, Trainer._take_step
    monkeypatch.setattr(Stream, "read", lambda self, rows: seen.update(map(str, rows)) or read(self, rows))
    whole = fit()
    held_out = set(stream.sample.ids) - set(whole.data.ids)
    assert len(held_out) == 10 and seen == set(map(str, range(COUNT))) - held_out

    def interrupted(self, done):
        step(self, done)
        if self.step == 53:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_take_step", interrupted)
        assert fit(checkpoint=tmp_path / "state").summary["interrupted"]
    assert np.array_equal(fit(checkpoint=tmp_path / "state", resume=True).losses, whole.losses)


def test_the_command_streams_what_is_too_large_to_load(files, tmp_path):
    command = ["fit", "--inputs", files["inputs"], "--outputs", files["outputs"], "--out", tmp_path / "model"]
    command += ["--max-gb", 1e-6, "--steps", 3, "--noise", NOISE, "--width", 4, "--depth", 2]
    refused = CliRunner().invoke(main, list(map(str, command)))
    assert refused.exit_code == 2 and "--stream" in refused.stderr
    fitted = CliRunner().invoke(main, [*map(str, command), "--stream", "--buffer-mb", str(BUFFER)])
    assert fitted.exit_code == 0, fitted.output
    summary = pyro_ops.load(tmp_path / "model").summary
    assert summary["functions"]["train"] == COUNT - 10 and summary["cautions"][0][0] == "small-sample"


def test_neighbours_that_overlap_are_a_leak(tmp_path):
    record = np.random.default_rng(0).normal(size=1000)
    windows = np.lib.stride_tricks.sliding_window_view(record, 24)[::4]
    np.save(tmp_path / "x.npy", windows)
    np.save(tmp_path / "y.npy", windows.sum(1))
    stream = pyro_ops.stream_data(inputs=tmp_path / "x.npy", outputs=tmp_path / "y.npy", buffer_mb=0.02)
    with pytest.warns(pyro_ops.ReliabilityWarning, match="not independent"):
        pyro_ops.fit(pyro_ops.DeepONet(stream, width=4, noise=1.0), stream, guide="point", steps=1)


def test_nothing_takes_the_sample_for_the_whole(stream):
    with pytest.raises(pyro_ops.InputError, match="kernel model"):
        pyro_ops.fit(pyro_ops.KernelDeepONet(stream), stream)
    with pytest.raises(pyro_ops.InputError, match="not with Stream"):
        pyro_ops.nuts(StreamedLine(stream), stream)
