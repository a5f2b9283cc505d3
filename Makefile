PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
ON_EVERY_BACKEND := tests/layers tests/decoding tests/translation/test_xla_engine.py

.PHONY: demo test test-backends test-oracle test-oldest test-manual lint docs bench bench-memory

demo: .venv/.base
	$(BIN)/keras-transformer demo

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-backends: .venv/.dev
	KERAS_BACKEND=jax $(BIN)/pytest --numprocesses 2 $(ON_EVERY_BACKEND)
	KERAS_BACKEND=jax $(BIN)/pytest --numprocesses 2 tests/jax
	KERAS_BACKEND=torch $(BIN)/pytest --numprocesses 2 $(ON_EVERY_BACKEND)

test-oracle: .venv/.dev
	$(BIN)/pytest --numprocesses 2 -m oracle

test-oldest: .venv-oldest/.test
	.venv-oldest/bin/pytest --numprocesses 2 -m core

test-manual: .venv/.dev
	$(BIN)/pytest --numprocesses 2 -m manual

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.test
	$(BIN)/python docs/generate_api.py > docs/api.md

bench: .venv/.dev
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-memory: .venv/.test
	$(BIN)/python benchmarks/memory.py $(ARGS)

.venv-oldest/.test: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --constraint constraints-oldest.txt --editable ".[test]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.test .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
