PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: run test test-real lint

run: .venv/installed
	$(BIN)/python -m ascgpu.train +clusters=auto_db

test: .venv/installed-dev
	$(PYTEST) -m "not real"

# Whole runs on the real data sets in $ASCGPU_DATA.
test-real: .venv/installed-dev
	$(PYTEST) -m real

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/installed
