import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops.cli import main
from pyro_ops.plots.mesh import outer_triangles
from pyro_ops.report.study import enough_runs

CUBES = np.array([[0, 1, 4, 3, 6, 7, 10, 9], [1, 2, 5, 4, 7, 8, 11, 10]])
NODES = np.array([[x, y, z] for z in (0, 1) for y in (0, 1) for x in (0, 1, 2)], float)
pytestmark = [
    pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning"),
    pytest.mark.usefixtures("hasty_module"),
]


def test_only_a_solids_outer_faces_are_drawn():
    triangles, cells = outer_triangles({"points": NODES, "0 line": CUBES[:, :2], "1 hexahedron": CUBES})
    sides = np.diff(NODES[triangles], axis=1)
    assert np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1).sum() / 2 == pytest.approx(10)
    assert np.bincount(cells).tolist() == [0, 0, 10, 10]


@pytest.mark.parametrize(
    ("r2", "noise", "claim"),
    [
        (0.999, 0, "are enough runs."),
        (0.96, 0, "for trends"),
        (0.5, 0, "not enough"),
        (0.5, 0.9, "help little"),
    ],
)
def test_whether_there_are_enough_runs(r2, noise, claim):
    summary = {"validation": {"channels": {"T": {"r2": r2}}}, "noise_share": {"T": noise}}
    assert claim in next(enough_runs(summary, 40)).claim


def test_a_report_on_the_training_runs_is_cross_validated(tmp_path):
    runs = pd.DataFrame(np.random.default_rng(0).random((14, 2)), columns=["<b>$a^", "load [N]"])
    values = np.sin(4 * runs.to_numpy()[:, :1] * NODES[:, 0]) * runs.to_numpy()[:, 1:] + NODES[:, 2]
    data = pyro_ops.Data(runs, NODES, values).replace(mesh={"points": NODES, "0 hexahedron": CUBES})
    pyro_ops.fit(pyro_ops.model_for(data), data, progress=False).save(tmp_path / "model")
    posterior = pyro_ops.load(tmp_path / "model")
    goal = {"maximise": "<b>$a^", "limits": [f"{data.channel_names[0]}<=1.5"], "candidates": runs * 0.9}
    pyro_ops.write_report(posterior, data, tmp_path / "report.html", goal=goal)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "the greatest &lt;b&gt;$a^" in page and "if this limit were moved" in page
    shown = float(re.search(r">rmse<.*?<td>(.*?)</td>", page, re.DOTALL)[1])
    assert shown == pytest.approx(posterior.summary["validation"]["rmse"], rel=0.01)
    assert shown > 2 * posterior.evaluate(data)["rmse"]
    assert "Cross-validated parity" in page and "Worst: standard deviation" in page and "<b>" not in page
    assert "Which inputs matter" in page


def test_a_single_input_gets_its_range_and_no_ranking(tmp_path):
    runs = np.linspace(1, 2, 12)[:, None]
    data = pyro_ops.Data(runs, NODES, np.sin(runs * NODES[:, 0]))
    posterior = pyro_ops.fit(pyro_ops.model_for(data), data, progress=False)
    pyro_ops.write_report(posterior, data, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "1 to 2" in page and "Which inputs matter" not in page


def test_fit_and_report_both_print_that_there_are_too_few_runs(tmp_path):
    runs = np.random.default_rng(0).random((12, 3))
    np.savez(data := tmp_path / "runs.npz", inputs=runs, outputs=np.sin(9 * runs).prod(1))
    model, page = tmp_path / "model", tmp_path / "page.html"
    for words in (["fit", data, "--out", model], ["report", model, data, "--out", page]):
        said = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).output
        assert "There are not enough runs." in said and "Add about 8 more" in said
