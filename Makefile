PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
READY := .venv/.ready
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: servers demo test test-all quick lint docs bench

demo: $(INSTALLED)
	@echo 'To put graphmill on your PATH, run `source .venv/bin/activate`.'
	$(BIN)/graphmill demo

test: $(READY)
	$(BIN)/pytest $(PARALLEL) -m "not slow"

test-all: $(READY)
	$(BIN)/pytest $(PARALLEL)

quick: $(READY)
	$(BIN)/pytest -m "not server"

servers:
	micromamba create --yes --quiet --prefix $(CURDIR)/.servers --channel conda-forge postgresql minio-server

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python docs/make_settings.py
	$(BIN)/python docs/transcripts.py

bench: $(READY)
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/sage.py --only peers
	$(BIN)/python benchmarks/sage.py --only identical
	$(BIN)/python benchmarks/partition.py
	$(BIN)/python benchmarks/quantize.py
	$(BIN)/python benchmarks/transformer.py --only speed
	$(BIN)/python benchmarks/kge.py --only speed

# torch is held to the release that the benchmarks and tests were run with.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable .
	touch $@

# The tools for working on graphmill, which a user does not need.
$(READY): $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q src flows tasks
	touch $@
