PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
INSTALLED_FROM := pyproject.toml quantcli/calibration/_scan.c
# PyTorch and the peers get an environment of their own.
PEERS := build/peers
OPTIMUM := build/optimum
OLDEST := build/oldest
RUNTIMES := build/runtimes
ARM := build/arm
WORKLOADS ?= build/workloads

.PHONY: demo test test-oldest test-runtimes test-arm benchmark clean

demo: .venv/runtime.stamp
	mkdir -p build
	$(BIN)/quantcli quantize sample_data/model.onnx --data sample_data/calib \
		--eval-data sample_data/test --labels sample_data/labels.txt -o build/model.int8.onnx

test: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --cache-dir .mypy_cache/scripts --ignore-missing-imports --allow-subclassing-any \
		benchmarks sample_data/make.py
	$(BIN)/pytest -n 2

# The same tests, with every dependency at the lowest version that pyproject.toml allows.
test-oldest: $(OLDEST)/installed.stamp
	$(OLDEST)/bin/pytest $(or $(ARGS),-n 2)

# Written models in TensorRT, QNN, old releases of ONNX Runtime and onnxruntime-web. Needs Node.
test-runtimes: $(RUNTIMES)/installed.stamp
	$(RUNTIMES)/bin/pytest $(or $(ARGS),-n 2) \
		$(filter-out %_arm.py,$(wildcard tests/real_runtimes/test_*.py))

# Written models on an emulated Arm CPU. Needs Debian 12 with qemu-user-static.
test-arm: .venv/dev.stamp $(ARM)/installed.stamp
	$(BIN)/pytest $(or $(ARGS),-n 2) tests/real_runtimes/test_arm.py

ifneq ($(filter benchmark,$(MAKECMDGOALS)),)
ifndef DATA
$(error Run `make benchmark DATA=<folder>`; benchmarks/README.md says what the folder holds)
endif
endif

benchmark: .venv/dev.stamp $(PEERS)/installed.stamp $(OPTIMUM)/installed.stamp
	$(PEERS)/bin/python -m benchmarks.workloads --data "$(DATA)" --out "$(WORKLOADS)"
	$(OPTIMUM)/bin/python -m benchmarks.exports.build --data "$(DATA)" --out "$(WORKLOADS)"
	$(BIN)/python -m benchmarks.run --workloads "$(WORKLOADS)" --out build/benchmark \
		--peer-python $(PEERS)/bin/python --optimum-python $(OPTIMUM)/bin/python $(ARGS)

clean:
	rm -rf build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find benchmarks quantcli sample_data tests -name __pycache__ -prune -exec rm -rf {} +

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: $(INSTALLED_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/dev.stamp: $(INSTALLED_FROM) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/runtime.stamp

$(OLDEST)/installed.stamp: $(INSTALLED_FROM) tests/oldest.py
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python tests/oldest.py >$(OLDEST)/constraints.txt
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--constraint $(OLDEST)/constraints.txt -e '.[dev]'
	touch $@

$(RUNTIMES)/installed.stamp: $(INSTALLED_FROM) tests/real_runtimes/install.sh
	$(PYTHON) -m venv --clear $(RUNTIMES)
	tests/real_runtimes/install.sh $(RUNTIMES)
	touch $@

$(ARM)/installed.stamp: tests/real_runtimes/install_arm.sh | .venv/dev.stamp
	tests/real_runtimes/install_arm.sh $(ARM)
	touch $@

$(PEERS)/installed.stamp: benchmarks/requirements.txt
$(OPTIMUM)/installed.stamp: benchmarks/exports/requirements.txt
$(PEERS)/installed.stamp $(OPTIMUM)/installed.stamp:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $^
	touch $@
