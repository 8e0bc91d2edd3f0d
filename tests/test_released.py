"""A program that was written against the release can still make its calls."""

import inspect
from functools import reduce
from pathlib import Path

import pytest

import pyro_ops
from pyro_ops.cli import main

LINES = [line.split() for line in Path(__file__).with_name("released.txt").read_text().splitlines()]


@pytest.mark.parametrize(
    "line", [line for line in LINES if line[0].startswith("pyro_ops.")], ids=lambda x: x[0]
)
def test_a_name_takes_its_arguments(line):
    found, names = reduce(getattr, line[0].split(".")[1:], pyro_ops), line[1:]
    if names:
        positional = names[: names.index("*")] if "*" in names else names
        signature = inspect.signature(found)
        assert list(signature.parameters)[: len(positional)] == positional
        signature.bind(**{name: None for name in names if name != "*"})


@pytest.mark.parametrize("line", [line for line in LINES if line[0] == "pyro-ops"], ids=lambda x: x[1])
def test_a_command_takes_its_flags(line):
    parameters = main.commands[line[1]].params
    assert set(line[2:]) <= {flag for one in parameters for flag in (*one.opts, *one.secondary_opts)}
    assert {one.opts[0] for one in parameters if one.required and one.opts[0][0] == "-"} <= set(line[2:])
