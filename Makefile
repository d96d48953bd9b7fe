# Needs only Python 3.11 or later. Everything else is installed on first use.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
HOT_PATHS := --workloads step throughput step:write throughput:write

.PHONY: demo test test-slow test-limits test-browser screenshot test-mcp test-conformance test-frameworks test-sglang test-deployment lint protos stubs chaos soak record-release bench bench-bfcl bench-models constraints

demo: $(INSTALLED)
	@$(BIN)/toolrail demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m slow $(ARGS)

test-limits: $(INSTALLED)
	$(BIN)/pytest $(or $(ARGS),tests/limits)

test-browser: $(INSTALLED)
	scripts/need-chromium.sh
	$(BIN)/pytest $(or $(ARGS),tests/browser)

screenshot: $(INSTALLED)
	scripts/need-chromium.sh
	$(BIN)/python -m tests.browser.screenshot docs/console.png

test-mcp: $(INSTALLED)
	scripts/with-node.sh pytest $(or $(ARGS),tests/mcp)

test-conformance: $(INSTALLED)
	scripts/with-node.sh pytest $(or $(ARGS),tests/conformance)

test-frameworks: $(INSTALLED)
	scripts/with-frameworks.sh pytest $(or $(ARGS),tests/frameworks)

test-sglang: $(INSTALLED)
	scripts/with-sglang.sh pytest $(or $(ARGS),tests/sglang)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-deployment: $(INSTALLED)
	scripts/with-sglang.sh
	$(BIN)/python -m tests.infra $(ARGS)

protos: $(INSTALLED)
	scripts/check-protos.sh

stubs: $(INSTALLED)
	scripts/stubs.sh

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak $(ARGS)

record-release: $(INSTALLED)
	$(BIN)/python -m tests.releases $(ARGS)

bench: $(INSTALLED)
	benchmarks/run.sh $(ARGS)
	benchmarks/run.sh $(HOT_PATHS) --systems toolrail toolrail:traced
	benchmarks/run.sh $(HOT_PATHS) --systems toolrail langgraph langgraph:delta --delay-ms 1 --repeats 2
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.sizes
	$(BIN)/python -m benchmarks.adapters
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.retention
	$(BIN)/python -m benchmarks.console
	$(BIN)/python -m benchmarks.reactions
	$(BIN)/python -m benchmarks.reloading
	$(BIN)/python -m benchmarks.diffing

bench-bfcl: $(INSTALLED)
	$(BIN)/python -m benchmarks.bfcl $(ARGS)

bench-models: $(INSTALLED)
	scripts/with-sglang.sh benchmarks.serving $(ARGS)

constraints:
	scripts/constraints.sh $(PYTHON)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Toolrail needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing Toolrail and its libraries into .venv (about 160 MB to download)"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[local,dev]'
	@touch $@
