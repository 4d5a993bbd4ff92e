PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv)
VENV := $(if $(UV),$(UV) venv --quiet --python $(PYTHON),$(PYTHON) -m venv)
install = $(if $(UV),$(UV) pip install --python $(1)/bin/python,$(1)/bin/python -m pip install) --quiet

# Tests start Python a thousand times, and each would compile runmeter again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak lint bench

demo: .venv/server
	@$(BIN)/runmeter up --demo

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

CASES ?= 1000
soak: .venv/dev
	CASES=$(CASES) $(BIN)/pytest --timeout 0 tests/streams/test_views_depend_only_on_the_set.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev .venv-quix/ready .venv-clients/ready
	$(BIN)/python -m benchmarks $(ARGS)

%/bin/python:
	$(VENV) $*

.PRECIOUS: %/bin/python

.venv/server: pyproject.toml constraints.txt | .venv/bin/python
	$(call install,.venv) -c constraints.txt -e '.[server]'
	@touch $@

.venv/dev: pyproject.toml constraints.txt | .venv/bin/python
	$(call install,.venv) -c constraints.txt -e '.[server,dev]'
	@touch $@

.venv-%/ready: benchmarks/requirements-%.txt | .venv-%/bin/python
	$(call install,.venv-$*) -r $<
	@touch $@
