PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/pytest -n 3 --dist loadfile
COMPILED := dist/compiled
# The same build for the tests. Optimizing takes most of the compiler's time, and changes no behaviour.
UNOPTIMIZED := dist/unoptimized
# The tests of the wire, of forwarding and of the public API, which run again on the compiled build.
COMPILED_TESTS := tests/wire tests/upstream/test_retries.py tests/upstream/test_upgrade_answers.py \
	tests/gateway/test_filters.py tests/gateway/test_observe.py tests/gateway/test_ordinary_requests.py \
	tests/gateway/test_paths.py tests/e2e/test_streams.py tests/e2e/test_watches.py tests/cli/test_explain.py \
	tests/release/test_python_api.py
# The tests start Python many times, and each start would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-pure test-compiled test-slow test-kcp test-1.36 wheel compiled lint bench soak differential schema lock clean

demo: $(READY)
	@$(BIN)/kubefront demo

# The linters and the compiler work while the first tests wait for their servers. With ARGS, only those tests run.
test: $(READY)
	$(MAKE) --jobs=2 --keep-going test-pure lint $(if $(ARGS),,$(UNOPTIMIZED))
	$(if $(ARGS),,$(MAKE) test-compiled)

test-pure: $(READY)
	$(PYTEST) -m 'not slow' $(ARGS)

test-compiled: $(UNOPTIMIZED)
	PYTHONPATH=$(CURDIR)/$< $(PYTEST) -m 'not slow' -p tests.compiled $(COMPILED_TESTS)

test-slow: $(READY)
	$(PYTEST) -m slow $(ARGS)

# Needs kcp, kcp-front-proxy and kubectl-ws in the directory KUBEFRONT_BINARIES.
test-kcp: $(READY)
	$(BIN)/pytest --timeout=1800 tests/kcp/differential.py $(ARGS)

# Needs kube-apiserver-1.36 in the directory KUBEFRONT_BINARIES.
test-1.36: $(READY)
	$(BIN)/pytest --timeout=900 tests/differential/kubernetes_1_36.py $(ARGS)

# A compiled wheel for this platform and this Python, in dist/.
wheel: $(READY)
	rm -f dist/*.whl
	KUBEFRONT_COMPILE=1 $(BIN)/python -m build --wheel

compiled: $(COMPILED)

$(UNOPTIMIZED): export MYPYC_OPT_LEVEL := 0
$(COMPILED) $(UNOPTIMIZED): $(READY) hatch_build.py $(shell find src -type f -not -name '*.pyc')
	rm -rf $@ $@-wheel
	KUBEFRONT_COMPILE=1 nice $(BIN)/python -m build --wheel --outdir $@-wheel
	$(BIN)/python -m zipfile --extract $@-wheel/*.whl $@

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: compiled
	$(BIN)/python -m bench $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.soak $(ARGS)

differential: $(READY)
	$(BIN)/python -m tests.differential $(ARGS)

# After a change to the configuration's keys.
schema: $(READY)
	$(BIN)/kubefront schema > docs/configuration.schema.json
	$(BIN)/python -m tests.deploy.config_keys > charts/kubefront/config-keys.yaml

# Needs uv. The lock file names versions only, so it works with any package index.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis dist

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kubefront needs Python 3.11 or later: try make PYTHON=python3.12")'
	@echo "Installing kubefront into .venv ..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c requirements.lock -e '.[cel,otel,testing,dev]'
	@touch $@
