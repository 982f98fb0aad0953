PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile
HAS_PYMC = $(shell $(PYTHON) -c 'import sys; print("yes" * (sys.version_info >= (3, 12)))')

.PHONY: demo test test-all lint bench gpu
.PRECIOUS: $(VENV)/%.installed

demo: $(VENV)/core.installed
	@$(BIN)/jaxbayes demo

test: $(VENV)/test.installed
	$(PYTEST) -m "not thorough"

# PyMC needs a newer Python than the oldest that we support.
test-all: $(VENV)/test.installed $(if $(HAS_PYMC),$(VENV)/pymc.installed)
	$(PYTEST)

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench.installed
	$(BIN)/python -m benchmarks $(CLAIMS)

# It needs no network if the packages are there. BIN may name any environment's folder of programs.
gpu:
	$(BIN)/python -c "import arviz_stats, hypothesis, jax_plugins, numpyro, pytest" 2>/dev/null \
		|| $(MAKE) $(VENV)/cuda.installed $(VENV)/test.installed
	JAX_PLATFORMS=cuda,cpu $(BIN)/python -c "import jax; print(jax.devices('gpu'))"
	$(BIN)/python -m pytest -q tests/test_devices.py
	$(BIN)/python -m benchmarks accelerator --device gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# PINS adds requirements, such as PINS=jax==0.11.2. `.ci/lowest.py` prints the oldest of all.
$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter core,$*),,[$*])" $(PINS)
	@touch $@
