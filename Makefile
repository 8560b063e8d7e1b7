# Every target does its own set-up. Arguments for the command go in ARGS.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(if $(shell command -v uv),uv pip install --python $(BIN)/python,$(BIN)/python -m pip install) \
	--quiet --constraint constraints.txt
NEED := PYTHON="$(PYTHON)" tests/install-programs.sh
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: run demo check python-tests test lint bench conformance interop soak

run: .venv/run.installed
	$(BIN)/trunkline serve $(ARGS)

demo: .venv/run.installed
	$(BIN)/python -m examples.demo $(ARGS)

# Side by side. mypy's first run takes half a minute, so it gets the time in which tests wait.
check: .venv/dev.installed build/embedding-model/.installed
	@$(MAKE) --no-print-directory --jobs 2 NICE=nice lint python-tests

python-tests: .venv/dev.installed build/embedding-model/.installed
	$(PYTEST) -m "not external" $(ARGS)

test: lint tests/node/node_modules/.installed build/embedding-model/.installed
	@$(NEED) chromium postgresql pgbouncer nginx npm lemonldap
	@command -v helm >/dev/null || test -x build/helm/bin/helm || \
		micromamba create --yes --quiet --channel conda-forge --prefix "$(CURDIR)/build/helm" kubernetes-helm
	$(PYTEST) $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(NICE) $(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.installed tests/node/node_modules/.installed
	$(BIN)/python -m bench $(ARGS)

conformance: .venv/dev.installed tests/node/node_modules/.installed
	$(BIN)/python -m conformance $(ARGS)

interop: .venv/dev.installed build/interop/.installed
	@$(NEED) chromium git lemonldap
	interop/run.sh $(BIN)/python $(ARGS)

soak: .venv/dev.installed
	@$(NEED) postgresql nginx
	$(BIN)/python -m soak $(ARGS)

$(BIN)/python:
	@$(NEED) venv
	$(PYTHON) -m venv .venv

.venv/run.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[scripts,semantic]'
	@touch $@

.venv/dev.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@

tests/node/node_modules/.installed: tests/node/package.json
	@$(NEED) npm
	@node -e 'process.exit(+(parseInt(process.versions.node) < 20))' || \
		{ echo "The tests need Node.js 20 or later, and this is $$(node -v)."; exit 1; }
	cd tests/node && npm install --no-package-lock --no-audit --no-fund --loglevel error
	@touch $@

build/interop/.installed: interop/install.sh interop/package.json
	@$(NEED) venv npm
	PYTHON="$(PYTHON)" interop/install.sh
	@touch $@

build/embedding-model/.installed: | .venv/dev.installed
	$(BIN)/trunkline download-model build/embedding-model
	@touch $@
