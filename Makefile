PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROJECTS := pyproject.toml $(wildcard plugins/*/pyproject.toml)

.PHONY: install demo test test-all conformance test-sweep test-install test-oldest fuzz endurance test-large test-onednn test-benchdnn test-onnx test-opinfo test-graphs test-models test-decoding benchmark benchmark-decoding lint clean

install: $(VENV)/.installed

demo: install
	$(BIN)/dnnl run configs/demo.toml

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal

test-all: $(VENV)/.installed-dev
	DNNL_TEST_ALL=1 $(BIN)/pytest -n auto --dist worksteal

conformance: install
	$(BIN)/dnnl conformance --cases 100
	$(BIN)/dnnl conformance --cases 30 --engine ocl

test-sweep: install
	$(BIN)/python tests/safety/sweep.py --problems 20000

test-install: $(VENV)/.installed-dev
	DNNL_TEST_INSTALL=1 $(BIN)/pytest tests/installation

test-oldest: OLDEST := $(VENV)/oldest
test-oldest:
	$(MAKE) VENV=$(OLDEST) $(OLDEST)/.installed-dev
	$(OLDEST)/bin/pip install --quiet --no-warn-conflicts \
		$$(grep -h ^dependencies $(PROJECTS) | grep -oE '[a-z_]+>=[0-9.]+' | sed 's/>=/==/')
	$(MAKE) VENV=$(OLDEST) test

fuzz: install
	$(BIN)/pip install --quiet -e '.[fuzz]'
	for parser in tag descriptor graph problem batch benchdnn log config; do \
		$(BIN)/python -m fuzz $$parser -max_total_time=120 || exit; \
	done

endurance: install
	$(BIN)/python -m benchmarks.endurance

test-large: $(VENV)/.installed-dev
	DNNL_TEST_LARGE=1 $(BIN)/pytest tests/large

test-onednn: $(VENV)/.installed-dev $(VENV)/onednn
	DNNL_REQUIRE_ONEDNN=1 LD_LIBRARY_PATH=$(VENV)/onednn/lib $(BIN)/pytest -n auto tests/oracles/test_onednn.py

# For example: make test-benchdnn INPUTS=oneDNN/tests/benchdnn/inputs BENCHDNN="--parts smoke cpu --sample 5"
test-benchdnn: install
	$(BIN)/python tests/benchdnn/onednn_inputs.py $(INPUTS) $(BENCHDNN)

test-onnx: $(VENV)/.installed-dev
	$(BIN)/python tests/onnx_import/backend_suite.py

# For example: make test-opinfo OPINFO="--engine ocl --jobs 4 --most 5 'nn.functional.conv*'"
test-opinfo: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m torch_backend.opinfo $(OPINFO)

# For example: make test-graphs GRAPHS="onnx --engine ocl --graphs 200"
test-graphs: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m random_graphs.comparing $(GRAPHS)

test-models: $(VENV)/.installed-benchmarks
	$(BIN)/python -m benchmarks.models agreement
	$(BIN)/python -m benchmarks.models applications

test-decoding: $(VENV)/.installed-decoding
	$(BIN)/python -m benchmarks.decoding agreement

benchmark-decoding: $(VENV)/.installed-decoding
	for report in speed arrays memory; do $(BIN)/python -m benchmarks.decoding $$report || exit; done

benchmark: $(VENV)/.installed-benchmarks $(VENV)/onednn
	LD_LIBRARY_PATH=$(VENV)/onednn/lib $(BIN)/python -m benchmarks.table --plot build/performance.svg

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV)

$(VENV)/onednn: | $(VENV)/.installed-dev
	$(BIN)/pip install --quiet py-rattler
	$(BIN)/python tests/oracles/install_onednn.py $(abspath $@)

$(VENV)/.installed: $(PROJECTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e '.[models]' -e plugins/reference -e plugins/cpu_numba -e 'plugins/ocl[pocl]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@

$(VENV)/.installed-benchmarks: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet -e '.[benchmarks]'
	$(BIN)/pip install --quiet --no-deps openvino rapidocr-onnxruntime silero-vad piper-tts
	touch $@

# llama.cpp is built for this machine, which takes some minutes and a C++ compiler.
$(VENV)/.installed-decoding: $(VENV)/.installed-benchmarks
	CMAKE_ARGS=-DGGML_NATIVE=ON $(BIN)/pip install --quiet --no-binary llama-cpp-python llama-cpp-python gguf onnxruntime-genai
	touch $@
