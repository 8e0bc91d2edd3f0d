import re
import runpy
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

from pyro_ops import InputError
from pyro_ops.cli.data_options import Source, data_options
from pyro_ops.cli.inspect import inspect
from pyro_ops.data.limits import MAX_GB

pytestmark = pytest.mark.usefixtures("hasty_module")

SAMPLES = Path(__file__).parents[2] / "data"
ARGUMENTS = re.findall(r"\| `([^`]+)` \|$", (SAMPLES / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
EXPECTED = {
    "shared_points.npz": "12 in 1 dimension, shared by all functions",
    "own_points.npz": "12 for each function",
    "ragged.npz": "6 to 12 for each function",
    "row_per_point.npz": "40, regrouped from 480 rows",
    "grid.pt": "a grid of 8 x 8, at i/n",
    "grid_channels.npz": "shape (40, 12, 2), 2 channels",
    "several_inputs.h5": "stiffness: 1 sensor,",
    "several_outputs.mat": "pascals: from",
    "--inputs": "12 in 1 dimension, shared by all functions",
    "table.csv": "a grid of 12, at i/(n-1)",
    "design.csv": "metal: categories brass, steel",
    "runs.mat": "shape (40, 12), 1 channel",
    "mesh_and_time.npz": "36 in 3 dimensions",
    "sweep.txt": "T (K): from 300 to",
    "labels.npz": "integers from 0 to 1",
}


@pytest.fixture(scope="module")
def remade(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    runpy.run_path(str(SAMPLES / "make_samples.py"))["main"](folder)
    return folder


@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_each_sample_reads_as_its_readme_and_script_say(arguments, remade, monkeypatch):
    shown = []
    for folder in (SAMPLES, remade):
        monkeypatch.chdir(folder)
        shown.append(CliRunner().invoke(inspect, arguments, catch_exceptions=False).output)
    assert EXPECTED[arguments.split()[0]] in shown[0]
    assert shown[0] == shown[1]


def test_inspect_lists_the_arrays_when_it_cannot_tell():
    with pytest.raises(InputError, match=r"(?s)--inputs.*stiffness +\(40,\)"):
        CliRunner().invoke(inspect, [str(SAMPLES / "several_inputs.h5")], catch_exceptions=False)


def test_a_command_gets_one_source_beside_its_own_parameters():
    @click.command()
    @click.argument("model")
    @data_options
    @click.option("--out")
    def command(**received):
        return received

    received = command.main(
        ["m", "d.npz", "--outputs", "u", "--outputs", "v", "--out", "o"], standalone_mode=False
    )
    assert received == {
        "model": "m",
        "out": "o",
        "source": Source("d.npz", outputs=("u", "v"), max_gb=MAX_GB),
    }


def test_another_file_keeps_array_names_but_never_the_training_files(tmp_path):
    other = str(tmp_path / "other.npz")
    np.savez(other, u=np.ones((3, 20)), s=np.ones((3, 12)))
    assert len(Source("train.npz", inputs=("u",), outputs=("s",), select="0:2").read_other(other)) == 3
    np.savez(other, inputs=np.ones((3, 20)), outputs=np.ones((3, 12)))
    source = Source(inputs=(str(SAMPLES / "inputs.csv"),), outputs=(str(SAMPLES / "outputs.csv"),))
    assert len(source.read_other(other)) == 3


def test_the_commands_import_nothing_heavy():
    code = "import sys, pyro_ops.cli.inspect; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
