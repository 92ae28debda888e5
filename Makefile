PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-docs test-rest lint docs benchmark

demo: $(VENV)/.examples
	$(BIN)/python -m examples.demo

test: $(VENV)/.dev
	$(PYTEST) -m "not slow and not docs" $(TESTS)

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

test-docs: $(VENV)/.dev
	$(PYTEST) -m docs

test-rest: $(VENV)/.dev
	$(PYTEST) -m "slow or docs"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.docs
	$(BIN)/python -m mkdocs build

benchmark: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(addprefix $(VENV)/.,examples dev docs benchmarks): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
