# A thin front for CMake. `make help` lists the targets, and docs/install.md has the details.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 30
PYTEST_FLAGS ?=
PREFIX ?= /usr/local

# A new build folder uses Ninja where it is installed. Configuring every time is what notices new libraries.
configure = @command -v cmake >/dev/null || { echo "CMake is missing; run: make deps" >&2; exit 1; }; \
	command -v ninja >/dev/null && export CMAKE_GENERATOR="$${CMAKE_GENERATOR:-Ninja}"; \
	cmake -S . -B $(BUILD) --log-level=NOTICE $(1) $(CMAKE_FLAGS)
compile = @MAKEFLAGS=--no-print-directory cmake --build $(BUILD) --parallel $(JOBS)

.PHONY: all deps run test gpu-check fuzz install deb sif clean help
.NOTPARALLEL:

all: ## Build build/convoy and libconvoy with the libraries that are installed
	$(call configure,-DCONVOY_TESTS=OFF)
	$(compile)

deps: ## Install the compiler and every library, optional ones too (Debian and Ubuntu)
	@scripts/deps.sh build test

run: ## Install what is missing, build, and train ResNet-50 for about a minute
	@scripts/deps.sh --best-effort build
	@$(MAKE) --no-print-directory all
	@scripts/demo.sh $(BUILD)/convoy

test: ## Install what is missing, build, and run all tests
	@scripts/deps.sh --best-effort build test
	@scripts/venv.sh tests/requirements.txt
	$(call configure,-DCONVOY_TESTS=ON)
	$(compile)
	@cd $(BUILD) && OMP_WAIT_POLICY=passive ctest --parallel $(JOBS) --output-on-failure
	@CONVOY_BIN=$(BUILD)/convoy .venv/bin/python -m pytest -q -n $(JOBS) --maxprocesses 4 --dist loadfile $(PYTEST_FLAGS)

gpu-check: ## Check the CUDA back end on this machine's GPUs; STEPS and LOGS choose what and where
	@BUILD=$(BUILD) CMAKE_FLAGS='$(CMAKE_FLAGS)' python3 -B scripts/gpu_check

fuzz: ## Fuzz every parser for FUZZ_SECONDS each
	@scripts/deps.sh --best-effort build fuzz
	@scripts/fuzz.sh -max_total_time=$(FUZZ_SECONDS)

install: all ## Install into PREFIX; the tree can be moved afterwards
	@cmake --install $(BUILD) --prefix "$(PREFIX)"

deb: all ## Make a Debian package in dist/
	@scripts/deps.sh --best-effort deb
	@packaging/make-deb.sh $(BUILD) dist

sif: all ## Make an Apptainer image of this build in dist/, with no registry
	@packaging/make-sif.sh $(BUILD) dist/convoy.sif

clean: ## Remove the build folders
	rm -rf $(BUILD) $(BUILD)-gpu build-asan build-tsan build-fuzz build-bare build-aarch64 build-rehearsal build-wheel

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' Makefile
