import base64
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from matplotlib import pyplot

from pyro_ops import Data, DeepONet, InputError, Posterior, SDENet, guides, write_report
from pyro_ops.cli import main
from pyro_ops.report import bodies, page

pytestmark = pytest.mark.usefixtures("hasty_module")

MARKUP = r"<script>x</script> $\frac{$"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.links, self.text = set(), {}, [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags.add(tag)
        self.links += [attrs[name] for name in ("src", "href") if name in attrs]
        if tag == "img":
            self.images[attrs["alt"]] = attrs["src"]

    def handle_data(self, data):
        self.text += data


def untrained(data, kind=DeepONet):
    model = kind(data, width=3, depth=2)
    return Posterior.from_guide(
        model, (guides.mean_field if kind is DeepONet else guides.SDEPath)(model), data
    )


def lines(count=30):
    rng = np.random.default_rng(0)
    return {
        "inputs": rng.normal(size=(count, 3)),
        "coords": rng.random((6, 1)),
        "outputs": rng.normal(size=(count, 6)),
    }


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """Drawing pixels is most of a report's time, so these pages have empty pictures."""
    monkeypatch.setattr(page.Figure, "savefig", lambda *_, **__: None)

    def report(posterior, data):
        write_report(posterior, data, tmp_path / "report.html")
        return Page(tmp_path / "report.html")

    return report


def test_the_command_writes_one_self_contained_page_and_leaves_matplotlib_alone(tmp_path):
    arrays = lines()
    arrays["outputs"][7] += 50
    np.savez(tmp_path / "data.npz", **arrays)
    posterior = untrained(Data(**lines()))
    posterior.losses = np.linspace(5, -1, 30)
    posterior.calibrate(Data(**lines()))
    posterior.save(tmp_path / "<i>model")
    settings, figures = dict(dict.items(matplotlib.rcParams)), pyplot.get_fignums()
    arguments = ["report", str(tmp_path / "<i>model"), str(tmp_path / "data.npz"), "--out"]
    result = CliRunner().invoke(main, [*arguments, str(tmp_path / "report.html")])
    assert result.exit_code == 0 and "Do not rely" in result.stderr
    assert dict(dict.items(matplotlib.rcParams)) == settings and pyplot.get_fignums() == figures
    written = Page(tmp_path / "report.html")
    assert "Worst function 7 " in written.text and "<i>model on data.npz" in written.text
    assert len(written.links) == 13 and "Loss at each step" in written.images
    for link in written.links:
        assert base64.b64decode(link.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    refused = CliRunner().invoke(main, [*arguments, str(tmp_path / "data.npz")])
    assert refused.exit_code == 2 and "also an input" in refused.stderr


def test_ragged_maps_with_markup_for_names(reported):
    rng, lengths = np.random.default_rng(0), (5, 9)
    outputs = {name: [rng.normal(size=length) for length in lengths] for name in (MARKUP, "v")}
    outputs["v"][0][:] = outputs["v"][1][0] = outputs[MARKUP][0][:] = np.nan
    data = Data({MARKUP: rng.normal(size=(2, 3))}, [rng.random((length, 2)) for length in lengths], outputs)
    written = reported(untrained(data), data)
    assert "script" not in written.tags and MARKUP in written.text
    assert f"Worst: {MARKUP}: standard deviation" in written.images and "function 0" not in written.text
    assert "band is infinite" in written.text


def test_novel_inputs_in_three_dimensions(reported):
    arrays = lines() | {"coords": np.random.default_rng(0).random((6, 3))}
    written = reported(untrained(Data(**arrays)), Data(**arrays | {"inputs": arrays["inputs"] + 100}))
    assert "30 of 30 inputs are unlike the training set" in written.text
    assert "inputs are like the training set" not in written.text
    assert "Median: error and interval" in written.images


def test_chains_that_disagree_are_the_first_finding(reported):
    data = Data(**lines(4))
    model = DeepONet(data, width=2, depth=1)
    apart = (torch.arange(20) // 10)[:, None]
    latents = {
        name: start + apart + 0.01 * torch.randn(20, len(start))
        for name, start in model.initial_values().items()
    }
    text = reported(Posterior.from_guide(model, guides.Draws.holding(model, latents, 2), data), data[:1]).text
    assert text.split("for these inputs")[1].split()[:6] == [
        "fail",
        "The",
        "chains",
        "have",
        "not",
        "converged.",
    ]


def test_sde_regression_says_that_it_draws_a_part(reported, monkeypatch):
    monkeypatch.setattr(bodies, "_MAX_EXAMPLES", 10)
    x = np.linspace(0, 1, 30)
    data = Data(x[:, None], outputs=np.sin(x))
    assert "Drawn for 10 of the 30 inputs" in reported(untrained(data, SDENet), data).text


def test_a_classifier_gets_a_reliability_diagram_and_evaluates_scores(reported):
    data = Data(lines()["inputs"], outputs=np.arange(30) % 3)
    posterior = untrained(data, SDENet)
    written = reported(posterior, data)
    assert "Reliability diagram" in written.images
    assert f"(ECE) is {posterior.evaluate(data)['ece']:.3f}" in written.text


def test_data_without_outputs_is_refused(tmp_path):
    data = Data(**lines())
    with pytest.raises(InputError, match="no outputs"):
        write_report(untrained(data), data.without_outputs(), tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
