PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL_MARKER := $(VENV)/.ready

.PHONY: run setup test test-browser lint bench wheel-check

run: $(INSTALL_MARKER)
	$(BIN)/ssgp-bench system=pendulum freq=5 $(ARGS)

setup: $(INSTALL_MARKER)

$(INSTALL_MARKER): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

test: $(INSTALL_MARKER)
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

test-browser: $(INSTALL_MARKER)
	$(BIN)/pytest -q -n 2 --dist loadfile -m browser $(ARGS)

lint: $(INSTALL_MARKER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALL_MARKER)
	$(BIN)/python benchmarks/run.py $(ARGS)

wheel-check: $(INSTALL_MARKER)
	bash .ci/check-wheel $(abspath $(BIN))
