PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint docs gpu-check

demo: .venv/library
	$(BIN)/python experiments/demo.py

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/library
	$(INSTALL) ".[docs]"
	$(BIN)/mkdocs build --strict

gpu-check: .venv/installed
	$(BIN)/python experiments/gpu_check.py --device $(DEVICE)

.venv/library: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[dev,ray]"
	touch $@ .venv/library
