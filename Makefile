PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv)
VENV := $(if $(UV),$(UV) venv --quiet --python $(PYTHON),$(PYTHON) -m venv)
install = $(if $(UV),$(UV) pip install --python $(1)/bin/python,$(1)/bin/python -m pip install) --quiet

# Tests start Python a thousand times, and each would compile runmeter again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tools soak lint bench constraints

demo: .venv/server
	@$(BIN)/runmeter up --demo

# These install runmeter afresh, run the fault trial, or drive a browser, a database or other languages.
TOOL_TESTS = tests/cli/test_installed.py tests/faults/test_faults.py tests/web/test_browser.py \
	tests/deploy/test_client_resolves.py tests/sources/test_database.py \
	tests/client/test_exec_interpreters.py tests/client/test_exec_recipes.py
IN_PARALLEL = -n 2 --dist loadfile

test: .venv/dev
	$(BIN)/pytest $(IN_PARALLEL) $(addprefix --ignore=,$(TOOL_TESTS)) $(ARGS)

# Then the client on the oldest Python that it supports, against servers on the usual one.
test-tools: .venv/dev .venv-3.10/ready
	$(BIN)/pytest $(IN_PARALLEL) $(TOOL_TESTS)
	RUNMETER_TEST_SERVER_PYTHON=$(CURDIR)/$(BIN)/python .venv-3.10/bin/pytest $(IN_PARALLEL) \
		tests/client tests/common tests/schemas/test_masking.py

CASES ?= 1000
soak: .venv/dev
	CASES=$(CASES) $(BIN)/pytest --timeout 0 tests/streams/test_views_depend_only_on_the_set.py

ON_JOB_HOSTS = schemas common producers cli
lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 --cache-dir .mypy_cache/oldest --follow-imports silent $(ON_JOB_HOSTS)

bench: .venv/dev .venv-quix/ready .venv-clients/ready
	$(BIN)/python -m benchmarks $(ARGS)

COMPILE = $(BIN)/uv pip compile --quiet --no-header --no-annotate pyproject.toml $(ARGS)
constraints: .venv/dev
	$(COMPILE) --universal --python-version 3.11 --all-extras -o constraints.txt
	$(COMPILE) --python-version 3.10 --extra kafka --extra avro --group client-tests -o constraints-3.10.txt

%/bin/python:
	$(VENV) $*

.PRECIOUS: %/bin/python

.venv/server: pyproject.toml constraints.txt | .venv/bin/python
	$(call install,.venv) -c constraints.txt -e '.[server]'
	@touch $@

.venv/dev: pyproject.toml constraints.txt | .venv/bin/python
	$(call install,.venv) -c constraints.txt -e '.[server,dev]'
	@touch $@

.venv-3.10/ready: pyproject.toml constraints-3.10.txt | .venv/dev
	python=$$(.ci/find-python 3.10) && $(BIN)/uv venv --quiet --clear --python "$$python" .venv-3.10
	$(BIN)/uv pip install --quiet --python .venv-3.10 -c constraints-3.10.txt -e '.[kafka,avro]' --group client-tests
	@touch $@

# One of Quix Streams' libraries has no build for Python 3.15.
.venv-quix/bin/python: | .venv/dev
	python=$$(.ci/find-python 3.14) && $(BIN)/uv venv --quiet --seed --python "$$python" .venv-quix

.venv-%/ready: benchmarks/requirements-%.txt | .venv-%/bin/python
	$(call install,.venv-$*) -r $<
	@touch $@
