"""Every snippet of the README and the docs, and every script in guides/.

A page's `python` and `sh` blocks run in order, in one folder and one namespace. Whatever they take for
granted (files, `data`, a `posterior`) is made first by `given/PAGE.py`. A shell block is plain commands, one
a line. Those that would install something, or need a cluster or a GPU, are checked but not carried out.
"""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from click.testing import CliRunner
from torch.distributed.run import get_args_parser

import pyro_ops
from pyro_ops.cli import main

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_CODE = ("text", "json")


def command(arguments):
    if "--ray" in arguments or any(word.startswith(("cuda", "mps")) for word in arguments):
        main.commands[arguments[0]].make_context(arguments[0], arguments[1:])
        return
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"pyro-ops {shlex.join(arguments)}\n{result.output}"


def in_one_process(arguments):
    parsed = get_args_parser().parse_args(arguments)
    assert parsed.module and parsed.training_script == "pyro_ops"
    command(parsed.training_script_args)


def check_targets(arguments):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.MULTILINE)
    assert {word for word in arguments if "=" not in word} <= set(targets)


def check_extras(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = re.fullmatch(r"\.(?:\[(.+)\])?", arguments[-1])
    assert arguments[0] == "install" and wanted, (
        "install only this folder: `pyro-ops` is another project's name"
    )
    assert set(wanted[1].split(",") if wanted[1] else []) <= set(project["optional-dependencies"])


def check_script(arguments):
    """An experiment takes minutes, and would write over the recorded results."""
    assert arguments[0].startswith("experiments/")
    source = (ROOT / arguments[0]).read_text(encoding="utf-8")
    assert all(f'"{word}"' in source for word in arguments if word.startswith("--"))


def check_ray(arguments):
    assert arguments == ["start", "--head"]


PROGRAMS = {
    "pyro-ops": command,
    "torchrun": in_one_process,
    "make": check_targets,
    "pip": check_extras,
    "python": check_script,
    "ray": check_ray,
}


def run_lines(block):
    for line in block.replace("\\\n", " ").splitlines():
        bare = re.sub(r'"[^"]*"| #.*|^#.*', "", line)
        assert not re.search(r"[*$|;&<>()\[\]]", bare), f"a shell would read this otherwise; quote it: {line}"
        if words := shlex.split(line, comments=True):
            PROGRAMS[words[0]](words[1:])


@pytest.mark.usefixtures("small_and_offline")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if FENCE.search(page.read_text("utf-8"))], ids=lambda page: page.stem
)
def test_a_pages_snippets_run(page, small_operator):
    names = {"__name__": "snippet", "np": np, "pyro": pyro, "pyro_ops": pyro_ops, "torch": torch}
    if (given := Path(__file__).with_name("given") / f"{page.stem}.py").exists():
        names |= runpy.run_path(str(given), {"small_operator": small_operator}, "snippet")
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines in front, so that a traceback names the page's own line.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, page, "exec"), names)
        elif language in ("sh", "bash"):
            run_lines(code)
        else:
            assert language in NOT_CODE, f"mark this block as python, sh or one of {NOT_CODE}:\n{code}"


@pytest.mark.usefixtures("small_and_offline")
@pytest.mark.parametrize("script", sorted((ROOT / "guides").glob("*.py")), ids=lambda script: script.stem)
def test_a_guides_script_prints_finite_figures(script, capsys):
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed) and "nan" not in printed.lower()
