PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests of one file share their fixtures, so they stay on one worker.
WORKERS := -q -n 2 --dist loadfile --no-loadscope-reorder
PYTEST := $(BIN)/pytest $(WORKERS)
EXTRAS := dev,docs,heic,jax,medical,mlflow,onnx,parquet,wandb
LOWEST := build/lowest
# pip would compile every module, though few are ever imported. Python keeps those that are, and
# ours, which each of the tests' processes would otherwise compile again.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all test-lowest lint docs

demo: $(VENV)/.installed
	$(BIN)/ssl-trainers demo

test: lint
	$(PYTEST) -m "not slow"

# Most slow tests are in one file, so here the workers share files.
test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow --dist worksteal

test-all: lint
	$(PYTEST)

# Each direct dependency has the oldest version that pyproject.toml allows. pip cannot do that.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(WORKERS) -m "not slow" $(TESTS)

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
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[$(EXTRAS)]'
	touch $@

$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --editable '.[$(EXTRAS)]'
	touch $@
