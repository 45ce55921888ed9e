PYTHON ?= python3
# The tests mostly wait for etcd, so more workers than cores still pays.
WORKERS ?= 4
SELECTED = not long
BENCHMARKS ?= benchmarks/*.py
FUZZ_SECONDS ?= 60
BIN := .venv/bin
PY39 := .cache/venv-py39
PY314 := .cache/venv-py314
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
# What a missing prerequisite does: CI fails, anyone else is told what was left out.
LEAVE_OUT = $(if $(filter true,$(CI)),{ echo "CI must run $(1)." >&2; exit 1; },echo "Not run: $(1).")

.PHONY: demo quick test lint test-py39 test-py314 test-suite test-long test-vms simulate chaos fuzz bench
.NOTPARALLEL:

demo: .venv/.product
	@$(BIN)/etcdward demo

quick: lint
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal tests/unit tests/agent
	$(BIN)/python -m tests.simulation --schedules 300 --jobs $$(nproc)

test: lint test-py39 test-py314 test-suite

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/shellcheck .ci/run tools/*

test-py39:
	@if python=$$(tools/python 3.9); then \
	    $(MAKE) --no-print-directory $(PY39)/.ready PYTHON39="$$python" && \
	    PYTHONPATH=src $(PY39)/bin/python -m pytest -q tests/agent; \
	else $(call LEAVE_OUT,the agent's tests on Python 3.9); fi

test-py314:
	@if python=$$(tools/python 3.14); then \
	    $(MAKE) --no-print-directory $(PY314)/.ready PYTHON314="$$python" && \
	    $(PY314)/bin/python -m pytest -q -n $(WORKERS) --dist worksteal tests/unit tests/loopback/test_commands.py -k "not a_day_with"; \
	else $(call LEAVE_OUT,the tests on Python 3.14); fi

# Images are built and clients fetched first, so that no test competes with that for the processor.
test-suite: .venv/.development
	@if tools/lab check; then \
	    tools/lab image systemd sysv trixie $$(command -v micromamba >/dev/null && echo kubelet) && \
	    tools/clients debian python $$(command -v micromamba >/dev/null && echo kubernetes) && \
	    $(BIN)/pytest -q -n $(WORKERS) --dist worksteal -m "$(SELECTED)" --durations 10; \
	else \
	    $(call LEAVE_OUT,the lab tests (tests/lab)); \
	    $(BIN)/pytest -q -n $(WORKERS) --dist worksteal -m "$(SELECTED)" --ignore tests/lab && \
	    echo "The lab tests were not run: they need root on Debian 12 (see docs/development.md)."; \
	fi

test-long:
	@$(MAKE) --no-print-directory test-suite SELECTED=long

test-vms: .venv/.development
	$(BIN)/pytest -q tests/vm/*.py

simulate: .venv/.development
	$(BIN)/python -m tests.simulation --schedules 100000 --jobs $$(nproc)

chaos: .venv/.development
	$(BIN)/python -m tests.chaos $(CHAOS)

fuzz: .venv/.development
	$(BIN)/python $(PIP_INSTALL) atheris==3.0.0
	for parser in bbolt wal yaml segment records plan spec; do \
	    $(BIN)/python -m tests.fuzz $$parser --atheris $(FUZZ_SECONDS) || exit; \
	done

# A missed target fails the whole, but only after the rest have run.
bench: .venv/.development .cache/venv-bench/.ready
	@status=0; for benchmark in $(BENCHMARKS); do \
	    echo "== $$benchmark"; PYTHONPATH=. $(BIN)/python "$$benchmark" || status=1; \
	done; exit $$status

.cache/venv-bench/.ready: benchmarks/peers/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/python $(PIP_INSTALL) --requirement $<
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "etcdward needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Setting up .venv"
	@$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml requirements-dev.txt | $(BIN)/pip
	@$(BIN)/python $(PIP_INSTALL) --constraint requirements-dev.txt --editable .
	@touch $@

.venv/.development: .venv/.product
	$(BIN)/python $(PIP_INSTALL) --requirement requirements-dev.txt
	@touch $@

$(PY39)/.ready: requirements-py39.txt
	"$(PYTHON39)" -m venv --clear $(PY39)
	$(PY39)/bin/python $(PIP_INSTALL) --requirement $<
	@touch $@

$(PY314)/.ready: pyproject.toml requirements-dev.txt
	"$(PYTHON314)" -m venv --clear $(PY314)
	$(PY314)/bin/python $(PIP_INSTALL) --requirement requirements-dev.txt --editable .
	@touch $@
