# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --dist worksteal
# NVIDIA has no packages for macOS.
EXTRAS := hub,ocr,onnx,video$(if $(filter Darwin,$(shell uname)),,$(shell echo ,cuda13))

.PHONY: demo test test-cuda-kernels test-peers lint bench docs lock

demo: .venv/ready
	$(BIN)/python tools/demo.py

test: .venv/ready
	$(PYTEST) --ignore tests/peers
	@for form in $$($(BIN)/python tools/cpu_forms.py); do \
		echo "cpu again, in its $$form form"; \
		SAMEPIX_CPU=$$form SAMEPIX_TEST_DEVICES=cpu $(PYTEST) tests/devices || exit 1; \
	done

# The device tests on a simulated driver. NVRTC compiles each kernel, and g++ builds it for the host.
test-cuda-kernels: .venv/ready
	PYTHONPATH=tests/cuda SAMEPIX_TEST_DEVICES=cuda $(PYTEST) -p cuda_host -k cuda \
		tests/devices tests/executor/test_engine.py tests/executor/test_kernels.py tests/ocr

test-peers: .venv/peers-ready
	$(PYTEST) tests/peers tests/test_bench.py tests/devices/test_cuda_arrays.py

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/peers-ready
	$(BIN)/samepix bench

docs: .venv/ready
	$(BIN)/python tools/contracts.py

lock: .venv/ready
	$(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header \
		--no-annotate --extra cuda13 --extra hub --extra ocr --extra onnx --extra video \
		--group dev --group peers --output-file requirements.lock

.venv/ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"
	$(PIP) --constraint requirements.lock --editable ".[$(EXTRAS)]" --group dev
	touch $@

.venv/peers-ready: .venv/ready
	$(PIP) --constraint requirements.lock --group peers
	$(PIP) --no-deps --group peers-without-dependencies
	@# OpenCV 4 warps differently from 5, and the two cannot share an environment.
	$(PIP) --no-deps --upgrade --target .venv/opencv-4 opencv-python-headless==4.14.0.94
	touch $@
