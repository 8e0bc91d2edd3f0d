"""The script of `make gpu-check`, with the CPU standing in."""

import runpy
from pathlib import Path

import pytest
import torch

from pyro_ops.models import MODELS

pytestmark = pytest.mark.usefixtures("hasty_module")

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "experiments" / "gpu_check.py"))


def test_it_has_every_model():
    assert {getattr(case.build, "func", case.build) for case in SCRIPT["CASES"].values()} >= set(
        MODELS.values()
    )


def test_it_prints_a_row_and_says_that_no_card_ran(capsys):
    assert SCRIPT["main"](["--device", "cpu", "--only", "deeponet", "--steps", "2"]) == 0
    first, *_, row, last = capsys.readouterr().out.splitlines()
    assert first.startswith("No card") and row.startswith("deeponet") and last == "All passed."


def test_a_wrong_or_missing_number_fails():
    good, nan = {"nmse": 1e-4, "coverage": 0.95}, float("nan")
    assert not SCRIPT["faults"](good, {"nmse": 3e-4, "coverage": 0.9}, 0.1)
    for bad, gap in (({"nmse": 0.1, "coverage": 0.5}, 2.0), ({"nmse": nan, "coverage": nan}, nan)):
        assert SCRIPT["faults"](good, bad, gap) == ["error", "coverage", "reloaded"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a card")
def test_without_a_card_it_refuses(capsys):
    with pytest.raises(SystemExit, match="2"):
        SCRIPT["main"]([])
    assert "device cuda" in capsys.readouterr().err
