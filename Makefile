PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PORT ?= 6006

# Without bytecode, every process that a test starts would compile TensorFlow anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest test-older-keras test-torch-jax lint bundle check-bundle programs browser bench

## Train small models on generated data, and open them in TensorBoard.
demo: $(VENV)/installed
	TF_CPP_MIN_LOG_LEVEL=2 $(BIN)/python demo/train.py demo/logs
	@echo "Open http://localhost:$(PORT)/#opgraph"
	$(BIN)/tensorboard --logdir demo/logs --port $(PORT)

## All tests, on the newest TensorFlow and TensorBoard.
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

## Us beside XProf, the Graphs tab and our first release. See docs/performance.md.
bench: $(VENV)/installed-dev .venv-xprof/installed .venv-torch-jax/installed .venv-hta/installed browser
	$(BIN)/python -m tests.benchmarks --xprof-python .venv-xprof/bin/python $(ARGS)
	.venv-torch-jax/bin/python -m tests.benchmarks.beside_pytorch_analysis --hta-python .venv-hta/bin/python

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

# uv installs TensorFlow several times faster than pip.
define environment
	test -x $(1)/bin/uv || { $(PYTHON) -m venv $(1) && $(1)/bin/python -m pip install --quiet uv; }
	$(1)/bin/uv pip install --quiet --native-tls --python $(1)/bin/python $(2)
	touch $@
endef

$(VENV)/installed: setup.py
	$(call environment,$(VENV),--editable '.[tensorflow]')

$(VENV)/installed-dev: $(VENV)/installed
	$(call environment,$(VENV),--editable '.[dev]' --editable '.[dev-s3]')

.venv-oldest/installed: setup.py
	$(call environment,.venv-oldest,--editable '.[dev]' 'tensorflow==2.15.*' 'setuptools<80')

.venv-older-keras/installed: setup.py
	$(call environment,.venv-older-keras,--editable '.[dev]' 'tensorflow==2.19.*' 'keras==3.10.*' tf-keras)

# pip, because it can be told of a CPU build of PyTorch, which is several GB smaller.
.venv-torch-jax/installed: setup.py
	$(PYTHON) -m venv .venv-torch-jax
	.venv-torch-jax/bin/python -m pip install --quiet --no-compile uv 'torch==2.13.0'
	$(call environment,.venv-torch-jax,--editable '.[dev]' jax optax keras)

.venv-notebook/installed: setup.py $(VENV)/installed-dev
	$(call environment,.venv-notebook,--editable . notebook)

.venv-xprof/installed:
	$(call environment,.venv-xprof,xprof)

.venv-hta/installed:
	$(call environment,.venv-hta,HolisticTraceAnalysis)

frontend/node_modules/.package-lock.json: frontend/package-lock.json
	cd frontend && npm ci --no-audit --no-fund
