PYTHON ?= python3
# More than two cores' worth, since many tests wait for a node.
WORKERS ?= 3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(CURDIR)/node_modules/.bin:$(PATH)
# Otherwise every short-lived process in the tests compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE
export SOLCX_BINARY_PATH := $(CURDIR)/scripts/solc
# Brownie writes under HOME, so it gets one inside its own environment.
BROWNIE := HOME=$(CURDIR)/.venv-brownie $(CURDIR)/.venv-brownie/bin/brownie

.PHONY: demo test lint pytest brownie slither artifact faults bench

demo: .venv/.ready node_modules/.ready
	veilfit demo

test: lint slither brownie pytest

lint: .venv/.dev node_modules/.ready
	ruff check
	ruff format --check
	mypy
	lint-imports --no-logo
	solhint --disc --noPoster --max-warnings 0 'contracts/*.sol'

pytest: .venv/.dev node_modules/.ready
	pytest -q -n $(WORKERS)

faults: .venv/.dev node_modules/.ready
	FAULT_RUNS=$(or $(RUNS),240) pytest -q -n auto tests/network/test_seeded_faults.py

bench: .venv/.dev node_modules/.ready
	$(BIN)/uv pip install --quiet --python .venv --group bench
	PYTHONPATH=tests:scripts python benchmarks/run.py $(ONLY)

# The package is tested here too, since Brownie pins an older web3 than the one in .venv.
brownie: .venv-brownie/.ready node_modules/.ready
	$(BROWNIE) compile
	$(BROWNIE) run scripts/deploy.py --network ganache-cli
	$(BROWNIE) test --network ganache-cli

slither: .venv/.dev .venv-slither/.ready node_modules/.ready
	python scripts/run_slither.py .venv-slither/bin/slither

artifact: .venv/.dev node_modules/.ready
	python scripts/build_artifact.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --editable .
	touch $@

.venv/.dev: .venv/.ready
	$(BIN)/uv pip install --quiet --python .venv --group dev
	touch $@

.venv-brownie/.ready: PROJECT := --editable .
.venv-%/.ready: pyproject.toml | $(BIN)/uv
	$(BIN)/python -m venv --without-pip .venv-$*
	$(BIN)/uv pip install --quiet --python .venv-$* $(PROJECT) --group $*
	touch $@

# npm 10 drops Anvil's link, since two packages offer it.
node_modules/.ready: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --loglevel=error
	chmod +x node_modules/@foundry-rs/anvil/bin.mjs
	ln -sf ../@foundry-rs/anvil/bin.mjs node_modules/.bin/anvil
	touch $@
