# Each target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := gcl gclsim gclsim_core poplar_core poplibs_core replicas topology viz

.PHONY: run test lint benchmarks

run: .venv/has-package
	$(BIN)/gclsim run all-reduce --system pod16 --size 4MiB --graphs maps/

# The tests start hundreds of processes. Where Python may not cache bytecode, each would compile the source again.
test: .venv/has-test
	$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/python -m pytest -q

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/has-benchmarks .venv/has-test
	$(BIN)/python -m benchmarks

.venv/has-package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --config-settings editable_mode=compat --editable .
	touch $@

.venv/has-%: .venv/has-package
	$(BIN)/python -m pip install --quiet --config-settings editable_mode=compat --editable ".[$*]"
	touch $@
