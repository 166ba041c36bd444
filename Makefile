PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEV := .venv/$(BIN)
DEMO := .venv-demo/$(BIN)

.PHONY: demo test lint simulate bench docs

demo: .venv-demo/installed  ## Two sample agents agree on a meeting slot
	$(DEMO)/amp demo

test: .venv/installed  ## The tests, offline
	$(DEV)/python -m pytest -q -n auto

lint: .venv/installed  ## Style, types and import layers
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

simulate: .venv/installed  ## 10,000 chats under faults and crashes
	$(DEV)/python -m tests.simulation

bench: .venv/installed  ## The benchmarks; ARGS names subjects and peers
	$(DEV)/python -m benchmarks $(ARGS)

docs: .venv/installed  ## Write docs/commands.md from the app
	$(DEV)/python -m tests.docs.reference

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/python -m pip install -q -e ".[dev]"
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	$(DEMO)/python -m pip install -q -e .
	touch $@
