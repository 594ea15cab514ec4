PYTHON ?= python3
VENV ?= .venv
PORT ?= 9092

.PHONY: run test lint broker

run: $(VENV)/.run
	@exec $(VENV)/bin/msgode-daemon --config config.yaml

test: $(VENV)/.dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.pytest_cache/kernels $(VENV)/bin/pytest --numprocesses 3 --dist loadfile

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

broker:
	@exec deploy/broker/start $(PORT)

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "msgode needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --editable '.[dev]'
	@touch $@ $(VENV)/.run
