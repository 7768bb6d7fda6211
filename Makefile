PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: sweep install test test-all lint bench

sweep: install
	@trap 'echo; echo "To have \`sortsweep\` on your PATH: source $(BIN)/activate"' EXIT; \
	$(BIN)/sortsweep tune search_spaces/lambda.yaml

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not thorough and not slow and not gpu"
	$(BIN)/pytest -m gpu

test-all: .venv/installed-integrations
	$(BIN)/pytest -n 2 --dist loadfile -m "not gpu"
	$(BIN)/pytest -m gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.step
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.overhead --case loop
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.worker_share
	$(BIN)/python -m benchmarks.sharing --repeats 1

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sortsweep needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	touch $@

.venv/installed-integrations: .venv/installed-dev
	$(PIP) --editable '.[integrations]'
	touch $@
