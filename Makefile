# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --dist worksteal
# NVIDIA has no packages for macOS.
EXTRAS := hub,ocr,onnx,video$(if $(filter Darwin,$(shell uname)),,$(shell echo ,cuda13))
# These are repeated for each ISA and on the simulated CUDA driver. pyproject.toml lists the markers.
DEVICE_TESTS := tests/devices tests/kernels -m "not run_once and not peers"

# The last release of transformers 4, and the one that vLLM installs.
TRANSFORMERS := 4.57.6 5.20.2

MAMBA := micromamba create --yes --quiet --channel conda-forge --prefix $(CURDIR)/
ARM := .venv/arm

.PHONY: demo test test-slow test-cuda-kernels test-division test-gpu-check test-peers test-transformers test-vllm test-package test-arm soak lint bench docs lock

demo: .venv/ready
	$(BIN)/python tools/demo.py

test: .venv/ready
	$(PYTEST) -m "not peers and not slow" --ignore tests/package

test-slow: .venv/ready
	$(PYTEST) -m "slow and not peers" --ignore tests/package
	@for isa in $$($(BIN)/python tools/other_isas.py); do \
		echo "The device tests on the cpu, with the ISA $$isa"; \
		SAMEPIX_CPU=$$isa SAMEPIX_TEST_DEVICES=cpu $(PYTEST) $(DEVICE_TESTS) || exit 1; \
	done

# On the simulated driver, NVRTC compiles each kernel, and g++ builds the copy that runs.
test-cuda-kernels: .venv/ready
	SAMEPIX_TEST_DEVICES=cuda $(PYTEST) -p tests.support.cuda_simulator -k cuda \
		$(DEVICE_TESTS) tests/replay tests/executor/test_engine.py tests/executor/test_kernels.py tests/ocr

# Real GPUs may compute WGSL's a / b as a * (1 / b), which Mesa's software driver does not.
test-division: .venv/ready
	SAMEPIX_TEST_DEVICES=vulkan $(PYTEST) -p tests.support.reciprocal_division -k vulkan \
		-m "not peers" tests/devices/test_division.py tests/kernels/test_warps.py tests/executor/test_kernels.py

# Its status is 3, because some rows need a real GPU or an optional package.
test-gpu-check: .venv/bare/ready
	.venv/bare/bin/python tools/gpu-check --simulate --quick; test $$? = 3

test-peers: .venv/peers-ready
	$(PYTEST) -m peers

# test-peers covers the newest release. The pytest plugin of huggingface_hub is not in its older releases.
test-transformers: $(TRANSFORMERS:%=.venv/transformers-%/ready)
	for release in $(TRANSFORMERS); do \
		PYTHONPATH=.venv/transformers-$$release $(PYTEST) -p no:huggingface_hub \
			tests/dropin/test_releases.py || exit 1; \
	done

# vLLM takes 9 GB, so CI leaves this out. It downloads one model's configs and tokenizer.
VLLM := VLLM_TARGET_DEVICE=cpu VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 HF_HUB_OFFLINE=1
test-vllm: .venv/vllm/ready
	$(VLLM) SAMEPIX_TEST_VLLM_MODEL=.venv/vllm/model .venv/vllm/bin/pytest --quiet tests/dropin/test_vllm.py
	$(VLLM) .venv/vllm/bin/python tools/vllm_step.py .venv/vllm/model

# The test that installs from a git URL gets the last commit, without uncommitted changes.
test-package: .venv/ready .venv/newest-python
	SAMEPIX_TEST_PYTHONS="$(CURDIR)/$(BIN)/python $(CURDIR)/.venv/newest-python/bin/python" \
		$(PYTEST) tests/package

# ARM_TESTS="tests/kernels tests/released" runs more tests.
# SAMEPIX_CPU=armv8 QEMU_CPU=cortex-a72 runs them with another ISA, on a processor that has no more.
# Emulating pointer authentication is slow, so it is off.
ARM_TESTS ?= tests/kernels/test_cores.py tests/kernels/test_isas.py tests/kernels/jpeg/test_decoder.py \
	-k "presets or overflow or fixed_point_sums or (width_and_scale and fixed) or every_edge or any_tables"
test-arm: $(ARM)/ready
	SAMEPIX_TEST_DEVICES=cpu SAMEPIX_CPU=$${SAMEPIX_CPU:-neon} \
		qemu-aarch64 -cpu $${QEMU_CPU:-max,pauth=off} -L $(ARM)/aarch64-conda-linux-gnu/sysroot \
		$(ARM)/bin/python3.11 -m pytest --quiet $(ARM_TESTS)

soak: .venv/ready
	SAMEPIX_SOAK=1 $(PYTEST) -rP -m "not peers" tests/runtime tests/pipeline/test_fuzz.py \
		tests/kernels/test_disk_cache.py tests/kernels/test_guard_pages.py tests/kernels/jpeg

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build

bench: .venv/peers-ready .venv/pillow-simd
	mkdir -p build
	SAMEPIX_PILLOW_SIMD=.venv/pillow-simd $(BIN)/samepix bench --json >build/bench.json
	$(BIN)/python tools/benchmark_page.py build/bench.json

docs: .venv/peers-ready
	$(BIN)/python tools/contracts.py
	$(BIN)/python tools/processors.py --write
	$(BIN)/mkdocs build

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
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock --group peers
	$(PIP) --no-deps --group peers-without-dependencies
	@# yapf's first import writes a cache file, on which two test processes would race.
	$(BIN)/python -c "import yapf"
	@# OpenCV 4 warps differently from 5, and the two cannot share an environment.
	$(PIP) --no-deps --upgrade --target .venv/opencv-4 opencv-python-headless==4.14.0.94
	touch $@

# transformers 4 needs older releases of two of its dependencies.
.venv/transformers-%/ready: | .venv/peers-ready
	$(PIP) --no-deps --upgrade --target $(@D) transformers==$* \
		$(if $(filter 4.%,$*),huggingface-hub==0.36.2 tokenizers==0.22.2)
	touch $@

.venv/vllm/ready: pyproject.toml | .venv/ready
	$(PYTHON) -m venv .venv/vllm
	$(BIN)/uv pip install --quiet --python .venv/vllm/bin/python vllm==0.33.0 pytest hypothesis --editable .
	HF_HUB_DISABLE_TELEMETRY=1 .venv/vllm/bin/hf download HuggingFaceTB/SmolVLM-256M-Instruct \
		--include "*.json" --include "*.txt" --local-dir .venv/vllm/model
	touch $@

# Pillow-SIMD would replace Pillow, so it gets its own folder. Building it needs a compiler, and
# the headers of libjpeg and zlib.
.venv/pillow-simd: | .venv/ready
	CC="cc -mavx2" $(PIP) --no-deps --target $@ pillow-simd

.venv/bare/ready: requirements.lock | .venv/ready
	$(PYTHON) -m venv --without-pip .venv/bare
	$(BIN)/pip --python .venv/bare/bin/python install --quiet --no-compile --constraint requirements.lock \
		numpy llvmlite pillow pytest hypothesis cuda-bindings nvidia-cuda-nvrtc
	touch $@

.venv/newest-python:
	$(MAMBA)$@ python=3.14

$(ARM)/ready: requirements.lock | .venv/ready
	$(MAMBA)$(ARM) --platform linux-aarch64 python=3.11 sysroot_linux-aarch64 libstdcxx
	$(PIP) --no-warn-conflicts --upgrade --target $(ARM)/lib/python3.11/site-packages \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version 3.11 \
		--only-binary :all: --constraint requirements.lock \
		numpy llvmlite pillow platformdirs pyyaml typer pytest hypothesis tifffile
	touch $@
