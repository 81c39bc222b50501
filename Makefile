# Every target does its own set-up, inside this folder.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
ARM_RUNTIME := build/aarch64/iree/_runtime_libs/iree-run-module

PACKAGES := graphviz libc6-arm64-cross libstdc++6-arm64-cross libvulkan1 mesa-vulkan-drivers \
	qemu-user spirv-tools
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: setup emulators demo test lint format docs conformance clean

setup: $(INSTALLED) $(ARM_RUNTIME)

# qemu and lavapipe, on which Arm and Vulkan code runs. This alone installs outside the folder.
emulators: setup
	dpkg --status $(PACKAGES) >/dev/null 2>&1 || { $(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends $(PACKAGES); }

demo: $(INSTALLED)
	$(BIN)/layerfold demo

# Many tests start Python, which may have been told to write no bytecode itself.
test: setup lint
	$(BIN)/python -m compileall -q layerfold benchmarks tests
	$(BIN)/pytest -n auto

conformance: setup build/smollm2-int4 build/smollm2-fp32
	$(BIN)/pip install --quiet --editable '.[examples]'
	$(BIN)/pytest -n auto -m conformance

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

clean:
	rm -rf .venv build dist

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# A language model for the examples, as ONNX Runtime's own builder exports it.
build/smollm2-%: | build/exporters
	build/exporters/bin/python -m onnxruntime_genai.models.builder -p $* -e cpu -o $@.new \
		-m HuggingFaceTB/SmolLM2-135M-Instruct -c build/hub --extra_options hf_token=false
	mv $@.new $@

build/exporters:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet onnxruntime-genai onnxscript torch transformers || { rm -rf $@; false; }

# IREE's own aarch64 runtime, at the version that is installed here, for the tests under qemu.
$(ARM_RUNTIME): $(INSTALLED)
	rm -rf build/aarch64
	$(BIN)/pip install --quiet --no-deps --no-compile --only-binary=:all: --target build/aarch64 \
		--platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
		"$$($(BIN)/pip freeze | grep -i '^iree.base.runtime==')"
	chmod +x build/aarch64/iree/_runtime_libs/iree-*
	touch $@
