PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests of one file share their fixtures, so they stay on one worker.
PYTEST := $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-all lint docs

demo: $(VENV)/.installed
	$(BIN)/ssl-trainers demo

test: lint
	$(PYTEST) -m "not slow"

# Most slow tests are in one file, so here the workers share files.
test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow --dist worksteal

test-all: lint
	$(PYTEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Any broken link fails the build. The manual then opens at site/index.html.
docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,docs,heic,jax,medical,onnx,parquet]'
	touch $@
