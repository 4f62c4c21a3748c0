# Each target sets up what it needs, given a C compiler, make and Python 3.11 or later.
#
#   make demo      embed sentences with all-MiniLM-L6-v2; MODEL=path runs your own model instead
#   make test      test-c, test-sanitized (the C tests under ASan and UBSan) and test-python
#   make test-models  compare real models with ONNX Runtime; MODELS=small leaves out the large ones
#   make test-gpu  the device tests at length, with all of onnx's node cases; DEVICE=cuda picks one
#   make test-nvrtc  compile for CUDA each device kernel that the last test or test-gpu ran
#   make test-pythons  the Python tests on each CPython in PYTHONS, fetched with micromamba
#   make test-threads  the C tests of threads, under ThreadSanitizer
#   make test-faults   fail every allocation, for every operator, and watch memory over long runs
#   make test-clang    the C tests, in an optimised build by clang
#   make test-aarch64  the C tests, cross-built and run by qemu-user
#   make test-dist     install what `make dist` writes to dist/, an sdist and a wheel, and run each
#   make fuzz      fuzz the reader, then whole runs, for FUZZ_SECONDS each; needs clang and libFuzzer
#   make test-browser  click through the page of `tensmith inspect --html`, in Chromium
#   make lint      the layers, clang-format, clang-tidy, ruff and mypy; `make format` formats
#   make bench     time tensmith beside ONNX Runtime and OpenVINO; options go in BENCH="--help"
#   make build     bring the Python extension up to date, in place
#   make install   install the C library under PREFIX
#
# Tools and packages go into .venv, where tensmith can then be imported and run. To use an
# environment that has them already, name it; nothing is installed there:
#
#   make build VENV=~/env && PYTHONPATH=python ~/env/bin/pytest tests/python/test_session.py
#
# WERROR=ON makes warnings errors, as they are in CI. ccache is used if it is installed.

PYTHON ?= python3
PREFIX ?= /usr/local
PYTHONS ?= 3.11 3.12 3.13 3.14
WERROR ?= OFF
FUZZ_SECONDS ?= 1200
CORPUS ?= build/corpus
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

bin := $(shell $(PYTHON) -c 'import os, sys; \
    print(os.path.abspath(os.path.expanduser(sys.argv[1])))' "$(or $(VENV),.venv)/bin")
export PATH := $(bin):$(PATH)
export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))

ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_NOHASHDIR ?= 1
endif

# Before 4.4, make looks for a simple command on the PATH that it was started with. A shell does not.
in_path := command
cmake := $(in_path) cmake -S . -G Ninja -DTENSMITH_TESTS=ON -DTENSMITH_WERROR=$(WERROR)
ninja := $(in_path) ninja -j$(JOBS) -C
ctest := $(in_path) ctest -j$(JOBS) --output-on-failure --no-tests=error --test-dir
python := "$(bin)/python"

c_files = $(shell find include src python tests examples -name '*.[ch]' | sort)

.PHONY: build configure demo demo-python demo-c test test-c test-sanitized test-python test-models \
        test-pythons lint format bench install clean
.PHONY: test-threads test-faults test-clang test-aarch64 dist test-dist test-browser tidy lint-quickly
.PHONY: test-gpu test-nvrtc configure-sanitized fuzz
.DEFAULT_GOAL := build
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

# ---- Set-up --------------------------------------------------------------------------------------

# $(call extra,NAME) is a prerequisite that installs that extra of pyproject.toml.
extra = $(if $(VENV),,.venv/has-$(1))

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
	    sys.exit("tensmith needs Python 3.11 or later; name one with PYTHON=path")'
	$(PYTHON) -m venv .venv

# The editable install only points at python/. Compiling is left to `build`, which is incremental.
.venv/has-%: pyproject.toml | .venv/bin/pip
	@echo "Installing the $* packages into .venv"
	@$(python) -m pip install --quiet --disable-pip-version-check --editable ".[$*]" \
	    --config-settings wheel.cmake=false --config-settings editable.mode=inplace
	@touch $@

configure: $(call extra,build)
	@$(cmake) -B build/dev -DTENSMITH_PYTHON=ON -DPython_EXECUTABLE=$(python) >/dev/null

build: configure
	@$(ninja) build/dev _core

install: $(call extra,build)
	@$(cmake) -B build/dev >/dev/null
	@$(ninja) build/dev tensmith_shared tensmith_static
	@$(in_path) cmake --install build/dev --prefix "$(PREFIX)"

# The wheel is built from the checkout, as `pip install .` builds it. With the compiler's name, the
# flags and the depth of build/dev, ccache has its objects.
dist test-dist: export CC := $(CC)
dist test-dist: export CMAKE_ARGS += -DTENSMITH_WERROR=$(WERROR)

dist: $(call extra,build) $(call extra,dist)
	@rm -rf dist build/wheel
	@$(python) -m build --sdist --wheel --no-isolation -Cbuild-dir=build/wheel >/dev/null
	@ls dist/*

clean:
	rm -rf dist python/tensmith/*.so \
	    $(addprefix build/,aarch64 clang dev offline pythons sanitized threads wheel)

# ---- Running -------------------------------------------------------------------------------------

demo:
	@if $(MAKE) --silent Makefile $(call extra,build) $(call extra,demo); \
	then $(MAKE) demo-python; else $(MAKE) demo-c; fi

demo-python: build
ifdef MODEL
	@$(python) -m tensmith run "$$MODEL" && $(python) -m tensmith bench "$$MODEL"
else
	@$(python) examples/embed_sentences.py
endif

# Without Python's packages there is still the C library, if the system has CMake.
demo-c:
	@echo "The Python packages could not be installed. Is this machine offline?"
	@echo "Running $(if $(MODEL),your model,a small built-in model) from C instead."
	@cmake -S . -B build/offline -DTENSMITH_TESTS=ON -DTENSMITH_WERROR=$(WERROR) >/dev/null
	@cmake --build build/offline -j$(JOBS) --target run_model build_model >/dev/null
	@build/offline/$(if $(MODEL),run_model "$$MODEL",build_model)

bench: build $(call extra,bench)
	@$(python) -m bench $(BENCH)

# ---- Checking ------------------------------------------------------------------------------------

test: test-c test-sanitized test-python

test-c: configure $(call extra,test)
	@$(ninja) build/dev
	@$(ctest) build/dev

# With clang and its runtime, the sanitized build serves the fuzzers too.
sanitizing_compiler = $(shell echo 'int main(void) { return 0; }' | clang -x c - -o /dev/null \
    -fsanitize=address,undefined,fuzzer-no-link 2>/dev/null && echo CC=clang)

configure-sanitized: $(call extra,build)
	@$(sanitizing_compiler) $(cmake) -B build/sanitized -DTENSMITH_SANITIZE=ON \
	    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1" >/dev/null

test-sanitized: configure-sanitized
	@$(ninja) build/sanitized
	@$(ctest) build/sanitized

# Starts a command whose device kernels are kept for test-nvrtc.
kernels := $(CURDIR)/build/kernels
keep_kernels := rm -rf "$(kernels)" && mkdir "$(kernels)" && TENSMITH_GPU_DUMP="$(kernels)"

test-python: build $(call extra,test)
	@$(keep_kernels) $(python) -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist loadfile

thread_tests := test_pool test_threads

test-threads: $(call extra,build)
	@$(cmake) -B build/threads -DCMAKE_BUILD_TYPE=Debug \
	    -DCMAKE_C_FLAGS_DEBUG="-O1 -g1 -fsanitize=thread -DTSM_SANITIZED" >/dev/null
	@$(ninja) build/threads $(thread_tests)
	@$(ctest) build/threads -R '^($(subst $() ,|,$(thread_tests)))$$'

test-faults: build $(CORPUS)/seeds $(call extra,test)
	@$(ninja) build/dev test_faults
	@TENSMITH_THOROUGH=1 build/dev/test_faults
	@find $(CORPUS)/seeds -type f -exec build/dev/test_faults {} +
	@TENSMITH_THOROUGH=1 $(python) -m pytest tests/python/test_footprint.py

test-clang: $(call extra,build) $(call extra,test)
	@CC=clang $(cmake) -B build/clang >/dev/null
	@$(ninja) build/clang
	@CC=clang $(ctest) build/clang

# The compiled tier calls CC, which must then make code for the emulated machine.
test-aarch64: $(call extra,build)
	@$(cmake) -B build/aarch64 -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake >/dev/null
	@$(ninja) build/aarch64
	@CC=aarch64-linux-gnu-gcc $(ctest) build/aarch64

test-dist: dist
	@$(python) -m pytest tests/install

test-browser: build $(call extra,browser)
	@$(python) -m pytest tests/browser -o pythonpath=tests/python

test-nvrtc: configure
	@$(ninja) build/dev test_cuda_toolkit
	@ls build/kernels/*.cl >/dev/null || { echo "Run make test or make test-gpu first."; exit 1; }
	@ls build/kernels/*.cl | TENSMITH_CACHE_DIR="$(kernels)/cache" \
	    xargs -n 32 -P $(JOBS) build/dev/test_cuda_toolkit

test-gpu: build $(call extra,test)
	@$(keep_kernels) $(python) -m pytest --numprocesses $(JOBS) --maxprocesses 8 --sweep \
	    $(addprefix --device=,$(DEVICE)) tests/python/test_device_*.py

test-models: build $(call extra,models)
	@$(python) -m pytest tests/models $(if $(filter small,$(MODELS)),-m "not large")

# One build folder serves them all, so the library is compiled once, and the extension for each.
# Each gets the newest NumPy that supports it.
test-pythons: $(addprefix test-on-python-,$(PYTHONS))

test-on-python-%: build/pythons/cpython-%/ready build
	@$(cmake) -B build/pythons -U '*Python*' -DTENSMITH_PYTHON=ON \
	    -DPython_EXECUTABLE="$(CURDIR)/$(<D)/bin/python" >/dev/null
	@$(ninja) build/pythons _core
	@$(<D)/bin/python -m pytest --numprocesses $(JOBS) --maxprocesses 8 --dist loadfile

.PRECIOUS: build/pythons/cpython-%/ready
build/pythons/cpython-%/ready: pyproject.toml
	@rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" -c conda-forge python=$* pip
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
	    --editable ".[test]" \
	    --config-settings wheel.cmake=false --config-settings editable.mode=inplace
	@touch $@

# Each fuzzer adds to a corpus of its own, and leaves what it finds in $(CORPUS)/findings.
fuzz: fuzz-reader fuzz-session

fuzz-%: configure-sanitized $(CORPUS)/seeds
	@grep -q TENSMITH_HAS_LIBFUZZER:INTERNAL=1 build/sanitized/CMakeCache.txt || { echo \
	    "Install clang and its runtime (Debian: libclang-rt-dev), and remove build/sanitized."; false; }
	@$(ninja) build/sanitized fuzz_$*
	@mkdir -p $(CORPUS)/$* $(CORPUS)/findings
	build/sanitized/fuzz_$* -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=60 \
	    -entropic=0 -artifact_prefix=$(CORPUS)/findings/$*- $(FUZZ) $(CORPUS)/$* $(CORPUS)/seeds

$(CORPUS)/seeds: | build $(call extra,test)
	PYTHONPATH="tests/python:$$PYTHONPATH" $(python) tests/fuzz/seeds.py $@.new
	@mv $@.new $@

lint: lint-quickly tidy

lint-quickly: $(call extra,lint)
	$(python) tests/check_layers.py
	@echo clang-format; clang-format --dry-run --Werror $(c_files)
	$(python) -m ruff format --check
	$(python) -m ruff check
	$(python) -m mypy

tidy: configure $(call extra,lint)
	@echo clang-tidy; printf '%s\n' $(filter %.c,$(c_files)) | \
	    xargs -n 4 -P $(JOBS) clang-tidy --quiet --extra-arg=-fno-caret-diagnostics -p build/dev

format: $(call extra,lint)
	@$(in_path) clang-format -i $(c_files)
	$(python) -m ruff check --fix-only
	$(python) -m ruff format
