PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint golden reference bench

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/pytest -n auto

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Read the diff before you commit it.
golden: $(VENV)/.test
	$(BIN)/pytest -q -n auto --update-golden-ptx -k golden_file

reference: $(VENV)/.base
	$(BIN)/python docs/generate.py

# docs/figures.md has the others, as in: make bench BENCH="check overhead"
BENCH ?= compile compile_scaling builders
bench: $(VENV)/.peers
	set -e; for name in $(BENCH); do $(BIN)/python -m bench.$$name; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# .test, .lint and .peers each install the extra of that name, beside the tests' own.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,$*]'
	touch $@
