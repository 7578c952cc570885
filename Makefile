# Each target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test quick exhaustive lint wheels compiled

demo: .venv/product
	$(BIN)/bestsubset demo

# One BLAS thread for each worker, so that the two do not fight over the cores.
test: .venv/tools
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

quick: .venv/tools
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

exhaustive: .venv/tools
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal --every-case

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheels: .venv/tools
	$(BIN)/python .ci/wheels.py

compiled: .venv/tools
	$(BIN)/python .ci/compile.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/product: pyproject.toml | $(BIN)/pip
	@echo "Installing bestsubset and its dependencies in .venv; this takes a minute or two."
	$(INSTALL) -e .
	@touch $@

.venv/tools: pyproject.toml | $(BIN)/pip
	@echo "Installing bestsubset, its extras and the test tools in .venv; this takes a few minutes."
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/product
