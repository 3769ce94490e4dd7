# Needs only Python 3.11 or newer. uv is fetched into .tools/, and it fills .venv/ from uv.lock.

PYTHON ?= python3
# One more than the cores, since the tests of servers and browsers spend much of their time waiting.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 1, 8))')
SPEECH ?= ../shared/data/speech
UV := .tools/bin/uv
BIN := .venv/bin
# h5py has no wheel for Python 3.15, and building it takes HDF5's headers.
EXTRAS = --all-extras $(shell .tools/bin/python -c 'import sys; print("--no-extra matlab" * (sys.version_info >= (3, 15)))')
SYNC = $(UV) sync --frozen $(EXTRAS) --python .tools/bin/python
# The JavaScript client's checks run where there is Node.js.
JAVASCRIPT := clients/javascript
NODE_MODULES := $(if $(shell command -v npm),$(JAVASCRIPT)/node_modules)

.PHONY: help run test lint format bench reproduce choosing hf manual install clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-10s %s\n", $$1, $$2 }'

run: .venv/.product ## Start the service; ARGS="--port 9000" passes options
	@$(BIN)/unsmear serve $(ARGS)

test: install $(NODE_MODULES) ## Run the tests on all cores; ARGS="-k link" passes options to pytest instead
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest $(or $(ARGS),--numprocesses=$(WORKERS) --dist=loadfile --no-loadscope-reorder)

lint: install $(NODE_MODULES) ## Check style, types, the direction of imports and the lock file
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(UV) lock --check
	$(if $(NODE_MODULES),npm run --silent --prefix $(JAVASCRIPT) lint)

format: install ## Format the code and apply ruff's fixes
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: install ## Time it beside its peers; ARGS="--help" shows how to choose and publish rows
	$(BIN)/python benchmarks/run.py $(ARGS)

reproduce: install ## Run the two papers' experiments; SPEECH=folder holds the speech features
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m experiments.reproduce --speech "$(SPEECH)"

choosing: install ## Measure and draw the structures' BER for docs/choosing.md
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m experiments.choosing

hf: install ## Measure the HF waveforms for docs/frames.md
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m experiments.hf

manual: install ## Write the API reference and draw the tutorial's pictures
	$(BIN)/python -m experiments.manual

install: .venv/.development ## Install the product and its development tools in .venv/

clean: ## Remove what make installed
	rm -rf .venv .tools $(JAVASCRIPT)/node_modules

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "unsmear needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet --disable-pip-version-check uv==0.14.0

.venv/.product: pyproject.toml uv.lock | $(UV)
	$(SYNC) --no-dev --inexact
	@touch $@

.venv/.development: pyproject.toml uv.lock | $(UV)
	$(SYNC)
	@touch $@ .venv/.product

$(JAVASCRIPT)/node_modules: $(JAVASCRIPT)/package-lock.json
	npm ci --silent --prefix $(JAVASCRIPT)
	@touch $@
