"""Windows refuses to replace a file that is open. These tests put that rule on any system."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import pyro_ops
from pyro_ops import atomic
from pyro_ops.cli import main


@pytest.fixture(autouse=True)
def _windows(monkeypatch, tmp_path):
    replace = os.replace

    def strict(source, target):
        process = psutil.Process()
        held = [*process.open_files(), *getattr(process, "memory_maps", list)()]
        if {str(Path(path).resolve()) for path in (source, target)} & {file.path for file in held}:
            raise PermissionError(13, "Access is denied", str(source))
        replace(source, target)

    monkeypatch.setattr(Path, "replace", strict)
    monkeypatch.setattr(atomic, "_PAUSES", (0, 0))
    monkeypatch.chdir(tmp_path)


def write(path, text):
    with atomic.replacing(path) as draft:
        draft.write_text(text)


def test_a_file_that_is_open_elsewhere_loses_neither_version():
    write("a.csv", "old")
    with Path("a.csv").open():
        for text, kept in (("new", "a.new.csv"), ("newer", "a.new1.csv")):
            with pytest.raises(PermissionError, match=f"has it open; the new one is {kept}"):
                write("a.csv", text)
    files = {path.name: path.read_text() for path in Path().iterdir()}
    assert files == {"a.csv": "old", "a.new.csv": "new", "a.new1.csv": "newer"}


def test_a_brief_hold_is_waited_out(monkeypatch):
    write("a.csv", "old")
    with Path("a.csv").open() as scanner:
        monkeypatch.setattr(atomic, "_PAUSES", (0, 0.001))
        monkeypatch.setattr(atomic.time, "sleep", lambda pause: pause and scanner.close())
        write("a.csv", "new")
    assert [path.read_text() for path in Path().iterdir()] == ["new"]


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_the_library_holds_none_of_its_own_files_open():
    inputs = np.random.default_rng(0).normal(size=(20, 3))
    pyro_ops.data.write("data.npz", pyro_ops.Data(inputs, outputs=np.tanh(inputs)))
    data = pyro_ops.read_data("data.npz")
    pyro_ops.data.write("data.npz", data)
    model, options = pyro_ops.DeepONet(data, width=4), {"steps": 2, "guide": "point", "progress": False}
    pyro_ops.fit(model, data, checkpoint="checkpoint", **options).save("model")
    pyro_ops.fit(model, data, checkpoint="checkpoint", resume=True, **options)
    with atomic.replacing("checkpoint") as draft:
        draft.write_bytes(Path("model").read_bytes())
    loaded = pyro_ops.load("model")
    loaded.save("model")
    command = ["fit", "data.npz", "--start", "model", "--out", "model", "--steps", "1"]
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert sorted(path.name for path in Path().iterdir()) == ["checkpoint", "data.npz", "model"]


@pytest.mark.filterwarnings("ignore::pyro_ops.ReliabilityWarning")
def test_a_sweep_outlives_a_look_at_its_table(small_operator):
    data = small_operator(20)
    options = {"alphas": [1, 2], "seeds": 1, "steps": 1, "workers": 1, "guide": "point", "progress": False}
    write("out/results.csv", "")
    with Path("out/results.csv").open(), pytest.raises(PermissionError, match=r"results\.new\.csv"):
        pyro_ops.sweep(pyro_ops.DeepONet(data, width=4), data, "out", **options)
    assert Path("out/results.new.csv").read_text().count("finished") == 2
    assert Path("out/best.safetensors").exists()
