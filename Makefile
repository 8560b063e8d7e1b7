# Every target does its own set-up. Arguments for the command go in ARGS.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(if $(shell command -v uv),uv pip install --python $(BIN)/python,$(BIN)/python -m pip install) \
	--quiet --constraint constraints.txt

.PHONY: run demo test lint bench conformance soak

run: .venv/run.installed
	$(BIN)/trunkline serve $(ARGS)

demo: .venv/run.installed
	$(BIN)/python -m examples.demo $(ARGS)

test: lint tests/node/node_modules/.installed build/embedding-model/.installed
	@command -v chromium >/dev/null || { echo "The tests need Chromium: apt-get install chromium"; exit 1; }
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || \
		{ echo "The tests need PostgreSQL's server: apt-get install postgresql"; exit 1; }
	@PATH="$$PATH:/usr/sbin" command -v nginx >/dev/null || { echo "The tests need nginx: apt-get install nginx-light"; exit 1; }
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.installed
	$(BIN)/python -m bench $(ARGS)

conformance: .venv/dev.installed tests/node/node_modules/.installed
	$(BIN)/python -m conformance $(ARGS)

soak: .venv/dev.installed
	$(BIN)/python -m soak $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[semantic]'
	@touch $@

.venv/dev.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@

tests/node/node_modules/.installed: tests/node/package.json
	@command -v npm >/dev/null || { echo "The tests need Node.js 20 or later, with npm."; exit 1; }
	cd tests/node && npm install --no-package-lock --no-audit --no-fund --loglevel error
	@touch $@

build/embedding-model/.installed: | .venv/dev.installed
	$(BIN)/trunkline download-model build/embedding-model
	@touch $@
