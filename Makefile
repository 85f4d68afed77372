# Each target installs what it needs on Debian 12.
JOBS ?= $(shell nproc)
PYTHON := .venv/bin/python
# An interpreter with real PyTorch, of the same version as $(PYTHON).
PEER_PYTHON ?= build/peer/bin/python
# The libraries on the facade, without PyTorch; and on PyTorch.
LIBRARIES_PYTHON := build/libraries/bin/python
LIBRARIES_PEER := build/libraries-peer/bin/python
SOURCES = $(shell git ls-files '*.cpp' '*.hpp' '*.h' '*.c' '*.cuh' '*.java')

.PHONY: build java wheel demo test run-ctest run-pytest test-peer test-libraries check-libraries fuzz sanitize bench bench-rivals lint format clean

build: build/build.ninja
	cmake --build build --parallel $(JOBS)

java: build/build.ninja
	cmake --build build --parallel $(JOBS) --target java

wheel: .venv/ready
	$(PYTHON) -m pip install -q --group wheel
	$(PYTHON) tools/release/make_wheel.py

demo: build/build.ninja
	tools/setup cuda
	cmake --build build --parallel $(JOBS) --target python treadle_command backends
	$(PYTHON) examples/fashion_mnist.py

# Many tests wait for servers and other processes, so the two halves run side by side.
test: build
	$(MAKE) --jobs=$(JOBS) --keep-going --output-sync=target run-ctest run-pytest

run-ctest:
	ctest --test-dir build --output-on-failure --no-tests=error

run-pytest:
	$(PYTHON) -m pytest -m 'not peer'

test-peer: build $(PEER_PYTHON)
	PYTHONPATH=bindings/python $(PEER_PYTHON) -m pytest -m peer

test-libraries: build build/libraries/ready
	$(LIBRARIES_PYTHON) -m pytest tests/libraries

# Also the jobs with published models, and every architecture.
check-libraries: test-libraries build/libraries-peer/ready
	$(LIBRARIES_PYTHON) tests/libraries/jobs.py check
	$(LIBRARIES_PEER) tests/libraries/sweep.py record build/sweep
	$(LIBRARIES_PYTHON) tests/libraries/sweep.py check build/sweep

# make fuzz FUZZ_SECONDS=600
FUZZ_SECONDS ?= 5
fuzz: build
	tools/setup clang
	JOBS=$(JOBS) tools/fuzz $(FUZZ_SECONDS)

sanitize: .venv/ready
	tools/setup clang
	JOBS=$(JOBS) tools/sanitize address
	JOBS=$(JOBS) tools/sanitize thread

# make bench ARGS='--at-least 2 lenet_train'
bench: build $(PEER_PYTHON)
	$(PYTHON) bench/compare.py --peer-python $(PEER_PYTHON) $(ARGS)

# make bench-rivals ARGS='--turns 3 llm_decode'
bench-rivals: build build/libraries/ready build/libraries-peer/ready
	tools/setup rivals
	$(LIBRARIES_PYTHON) bench/rivals.py --peer-python $(LIBRARIES_PEER) $(ARGS)

lint: build
	tools/setup lint
	clang-format-19 --dry-run --Werror $(SOURCES)
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	JOBS=$(JOBS) tools/tidy build

format: .venv/ready
	tools/setup lint
	clang-format-19 -i $(SOURCES)
	.venv/bin/ruff format

clean:
	rm -rf build build-gpu-check bindings/python/treadle/_C bindings/python/treadle/_C.*.so

.venv/ready: pyproject.toml tools/setup
	tools/setup build
	touch $@

build/build.ninja: .venv/ready
	cmake -S . -B build -G Ninja -DTREADLE_DEVELOP=ON -DTREADLE_PYTHON=ON -DPython_EXECUTABLE=$(CURDIR)/$(PYTHON) \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache $(foreach kind,EXE SHARED MODULE,-DCMAKE_$(kind)_LINKER_FLAGS=-fuse-ld=mold)

build/peer/bin/python: | .venv/ready
	tools/setup peer

build/libraries/ready build/libraries-peer/ready: tests/libraries/requirements.txt | .venv/ready
	tools/setup $(notdir $(@D))
	touch $@
