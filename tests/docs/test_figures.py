import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def experiment(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return importlib.import_module


def test_the_results_pages_are_the_recorded_results(experiment):
    pages = experiment("record").pages()
    assert {path: path.read_text(encoding="utf-8") for path in pages} == pages, "run experiments/record.py"


def test_the_readmes_figures_are_the_recorded_results(experiment):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert readme == experiment("headline").readme(), "run experiments/headline.py"


def test_every_recorded_command_still_has_its_script(experiment):
    commands = experiment("rerun").commands(list(experiment("record").TOPICS))
    assert commands and [command for command in commands if not (ROOT / command.split()[1]).exists()] == []
