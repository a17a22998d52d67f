PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PORT ?= 6006
UV := .venv-uv/bin/uv
# `make test-newest` empties this, so that nothing is held to its locked version.
LOCKED ?= yes

# Package mirrors often have a certificate that only the system knows.
export UV_SYSTEM_CERTS ?= true

# Without bytecode, every process that a test starts would compile TensorFlow anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-older-keras test-torch-jax test-newest lint bundle check-bundle
.PHONY: programs browser node bench locks

## Train small models on generated data, and open them in TensorBoard.
demo: $(VENV)/installed
	TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python demo/train.py demo/logs
	@echo "Open http://localhost:$(PORT)/#opgraph"
	$(BIN)/tensorboard --logdir demo/logs --port $(PORT)

## All tests that need TensorFlow and TensorBoard, or no framework.
test: export TEST_NOTEBOOK_PYTHON ?= $(CURDIR)/.venv-notebook/bin/python
test: export TEST_PYTHONS ?= $(CURDIR)/.venv-notebook/bin/python
test: $(VENV)/installed-dev .venv-notebook/installed frontend/node_modules/.package-lock.json programs
	cd frontend && npm test
	$(BIN)/pytest -n 2 --dist loadfile --ignore tests/torch_jax $(ARGS)

## Capture, analysis and the tab on TensorFlow 2.15 with Keras 2. Needs Python 3.10 or 3.11.
test-oldest: .venv-oldest/installed frontend/node_modules/.package-lock.json browser
	.venv-oldest/bin/pytest -n 2 --dist loadfile $(OLDEST_TESTS) $(ARGS)

## Layer names and capture on Keras 3.10, with tf_keras beside it.
test-older-keras: .venv-older-keras/installed
	.venv-older-keras/bin/pytest -n 2 --dist loadfile $(OLDER_KERAS_TESTS) $(ARGS)

## Captures of real PyTorch and JAX, with no TensorFlow installed.
test-torch-jax: .venv-torch-jax/installed
	.venv-torch-jax/bin/pytest -n 2 --dist loadfile tests/torch_jax $(ARGS)

## The tests on the newest release of every library. Other targets then go back to the locks.
test-newest:
	rm -rf $(VENV) .venv-notebook .venv-torch-jax
	$(MAKE) LOCKED= test test-torch-jax; status=$$?; \
		rm -f $(VENV)/installed* .venv-notebook/installed .venv-torch-jax/installed; exit $$status

OLDER_KERAS_TESTS ?= tests/capture tests/frameworks/tensorflow
OLDEST_TESTS ?= tests/capture tests/frameworks/tensorflow/test_steps.py tests/browser/test_hosting.py

lint: $(VENV)/installed-dev frontend/node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd frontend && npm run lint && npm run typecheck

## Rebuild tb_opgraph/static, which is committed so that users need no Node.
bundle: frontend/node_modules/.package-lock.json
	cd frontend && npm run build

check-bundle: bundle
	@test -z "$$(git status --porcelain tb_opgraph/static)" || \
		{ echo "tb_opgraph/static is out of date: run 'make bundle' and commit it"; exit 1; }

## Us beside XProf, the Graphs tab and Holistic Trace Analysis. See docs/performance.md.
bench: $(VENV)/installed-dev .venv-xprof/installed .venv-torch-jax/installed .venv-hta/installed browser
	$(BIN)/python -m tests.benchmarks --xprof-python .venv-xprof/bin/python $(ARGS)
	.venv-torch-jax/bin/python -m tests.benchmarks.beside_pytorch_analysis --hta-python .venv-hta/bin/python
	.venv-torch-jax/bin/python -m tests.benchmarks.capture_cost

MAY_INSTALL := test "$$(id -u)" = 0 && test -f /etc/debian_version

# Without Graphviz, the one test that needs it is skipped.
programs: browser
	@command -v dot || { $(MAY_INSTALL) && apt-get update -qq && apt-get install -y -qq graphviz; } || \
		test -z "$$CI"

# A Chromium on PATH is used as it is. Else Debian's, where we may install it; else Playwright's.
browser: $(VENV)/installed-dev
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
		{ $(MAY_INSTALL) && apt-get update -qq && apt-get install -y -qq chromium; } || \
		$(BIN)/playwright install chromium

node:
	@command -v npm || { $(MAY_INSTALL) && apt-get update -qq && apt-get install -y -qq nodejs npm; } || \
		{ echo "The page's tests need Node 18 or later: please install it."; exit 1; }

frontend/node_modules/.package-lock.json: frontend/package-lock.json | node
	cd frontend && npm ci --no-audit --no-fund

## Renew the locks: environments/NAME.txt pins all that environments/NAME.in needs.
locks: $(UV)
	for wanted in $(or $(ENVIRONMENTS:%=environments/%.in),environments/*.in); do \
		$(UV) pip compile --quiet --upgrade --universal --python-version 3.10 --no-header --no-annotate \
			--no-emit-package tb-opgraph --constraints environments/held.txt \
			$$wanted --output-file $${wanted%.in}.txt || exit 1; \
	done

# uv installs TensorFlow several times faster than pip.
$(UV): environments/tools.txt
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet --constraint $< uv
	touch $@

# Arguments: the folder, the name of its lock, and what to install if not all of that lock.
define environment
	test -x $(1)/bin/python || $(PYTHON) -m venv --without-pip $(1)
	$(UV) pip install --quiet --python $(1)/bin/python $(or $(3),--requirements environments/$(2).in) \
		$(if $(LOCKED),--constraints environments/$(2).txt --build-constraints environments/tools.txt)
	touch $@
endef

$(VENV)/installed: setup.py environments/main.txt | $(UV)
	$(call environment,$(VENV),main,--editable '.[tensorflow]')

$(VENV)/installed-dev: $(VENV)/installed
	$(call environment,$(VENV),main)

# pip, because it can be told of a CPU build of PyTorch, which is several GB smaller.
.venv-torch-jax/installed: setup.py environments/torch-jax.txt | $(UV)
	$(PYTHON) -m venv .venv-torch-jax
	.venv-torch-jax/bin/python -m pip install --quiet --no-compile torch \
		$(if $(LOCKED),--constraint environments/torch-jax.txt)
	$(call environment,.venv-torch-jax,torch-jax)

.venv-%/installed: setup.py environments/%.txt | $(UV)
	$(call environment,.venv-$*,$*)

# Two environments must not build the package at once.
.venv-notebook/installed: | $(VENV)/installed-dev
