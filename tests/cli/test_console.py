import io
import os
import sys

import click
import pytest
import torch
from click.testing import CliRunner

from pyro_ops.cli import main
from pyro_ops.console import forgiving_stderr


def broken_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return os.fdopen(writing, "w")


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("stream", [broken_pipe, closed, lambda: None])
def test_a_closed_stderr_ends_nothing(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    with forgiving_stderr():
        click.echo("progress", err=True)
        assert sys.stderr.write("more") == 4


@pytest.mark.parametrize("command", main.commands)
def test_help_on_a_windows_console(command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main.main([command, "--help"], standalone_mode=False) == 0


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_is_one_message(allocate, monkeypatch):
    monkeypatch.setitem(main.commands, "grow", click.Command("grow", callback=lambda: allocate(2**60)))
    result = CliRunner().invoke(main, ["grow"], catch_exceptions=False)
    assert result.exit_code == 1 and "not enough memory" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "sizes"), [(["fit"], "--batch or --particles or --width"), (["predict", "m"], "--draws or")]
)
def test_a_full_gpu_names_the_commands_own_options(arguments, sizes, monkeypatch):
    def fill(**_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(main.commands[arguments[0]], "callback", fill)
    result = CliRunner().invoke(main, [*arguments, "data.npz", "--out", "out"], catch_exceptions=False)
    assert result.exit_code == 1 and f"memory on the GPU; use a smaller {sizes}" in result.stderr
    assert "--device cpu" in result.stderr


@pytest.mark.parametrize("name", ["run1.npz:y", "run*.npz:y", "run1.npz[:,0]", ".", "run1.npz:y[:,1:]"])
@pytest.mark.parametrize("command", [["fit"], ["predict", "model"]])
def test_an_input_is_never_overwritten(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run1.npz").write_text("mine")
    result = CliRunner().invoke(main, [*command, "--inputs", "u.npy", "--outputs", name, "--out", "run1.npz"])
    assert result.exit_code == 2 and "also an input" in result.stderr
