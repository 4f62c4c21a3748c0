# Each target sets up what it needs, given a C compiler, make and Python 3.11 or later.
#
#   make demo      embed sentences with all-MiniLM-L6-v2; MODEL=path runs your own model instead
#   make test      the C tests, again under ASan and UBSan, and the Python tests
#   make lint      clang-format, clang-tidy, ruff and mypy; `make format` applies the formatters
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
VENV ?= .venv
BUILD ?= build/dev
PREFIX ?= /usr/local
WERROR ?= OFF
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

bin := $(if $(filter /%,$(VENV)),,$(CURDIR)/)$(wildcard $(VENV))
bin := $(if $(wildcard $(VENV)),$(bin),$(CURDIR)/$(VENV))/bin
python := "$(bin)/python"
export PATH := $(bin):$(PATH)
export PYTHONPATH := $(CURDIR)/python$(if $(PYTHONPATH),:$(PYTHONPATH))

ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_NOHASHDIR ?= 1
endif

.PHONY: build configure
.NOTPARALLEL:

configure:
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTENSMITH_TESTS=ON -DTENSMITH_PYTHON=ON \
	    -DTENSMITH_WERROR=$(WERROR) -DPython_EXECUTABLE=$(python) >/dev/null

build: configure
	@ninja -C $(BUILD) -j$(JOBS) _core
