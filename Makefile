PYTHON ?= $(firstword $(foreach name,python3.11 python3.12,$(shell $(name) -V >/dev/null 2>&1 && echo $(name))) python3)
BIN := .venv/bin
READY := .venv/.ready
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo lint test test-integration test-all test-environments test-cluster benchmark

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null || \
		{ echo "hopline needs Python 3.11 or 3.12. Install one, or give its path: make PYTHON=/path/to/python3.12"; exit 2; }
	@$(PYTHON) -c 'from etl.spark.java import get_java_error; raise SystemExit(get_java_error())'
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv || \
		{ echo "Python's venv module is missing. On Debian, install python3-venv."; exit 2; }
	@echo "Installing into .venv (about 6 GB, most of it PyTorch)"
	@$(BIN)/pip install --quiet --disable-pip-version-check uv
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[petastorm,s3,dev]'
	@$(BIN)/hopline setup
	@touch $@

demo: $(READY)
	@$(BIN)/hopline demo

lint: $(READY)
	$(BIN)/ruff check --no-cache
	$(BIN)/ruff format --check --no-cache
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PARALLEL_PYTEST) --ignore tests/integration

test-integration: $(READY)
	$(PARALLEL_PYTEST) tests/integration

test-all: lint
	$(PARALLEL_PYTEST)

test-environments: $(READY)
	$(BIN)/pytest -q -m environment

test-cluster: $(READY)
	$(BIN)/hopline setup --s3
	$(BIN)/hopline pack --scoring
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m cluster tests/cluster

benchmark: $(READY)
	@$(BIN)/python benchmarks/run.py
