# Every target does its own set-up: Debian packages, a virtualenv in .venv, and a build in build/.

PYTHON ?= python3
JOBS ?= $(shell nproc)
DIST ?= dist
FUZZ_SECONDS ?= 20

BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CMAKE_GENERATOR := Ninja
# pip's builds and plain CMake would call one compiler by two names, which ccache keeps apart.
export CXX

PACKAGES := ccache clang-14 g++ git pkgconf python3-dev python3-venv \
  libgrpc++-dev libhiredis-dev libprotobuf-dev libucx-dev protobuf-compiler \
  libcli11-dev libexpected-dev libfmt-dev libisal-dev libnuma-dev libspdlog-dev libsqlite3-dev \
  libarchive-dev libblkid-dev libcurl4-openssl-dev libpugixml-dev libhttp-parser-dev prometheus-cpp-dev \
  libsodium-dev liburing-dev libxxhash-dev libyaml-cpp-dev libzstd-dev nlohmann-json3-dev \
  fio libseccomp2 libssl-dev mount util-linux libgmock-dev libgtest-dev librapidcheck-dev libclang-rt-14-dev

CXX_FILES = $(shell find benchmarks include src tests -name '*.h' -o -name '*.cc' -o -name '*.cu')
HAS_SPDK = $(shell pkg-config --exists spdk_event_bdev spdk_env_dpdk spdk_syslibs && echo yes)
# Files that need SPDK's headers are only formatted without them.
TIDY_FILES = $(filter-out $(if $(HAS_SPDK),,src/spdk/% tests/spdk/%),$(filter %.cc,$(CXX_FILES)))
PIP := .venv/bin/python -m pip
# Tests often wait for a disk or a deadline, so even two cores have room for four.
CTEST := .venv/bin/ctest --parallel 4 --output-on-failure --no-tests=error
WORKERS := --numprocesses 4 --dist worksteal

.PHONY: packages $(shell sed -n 's/^\([a-z-]*\):.* [#][#] .*/\1/p' Makefile)
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18

packages:
	@scripts/apt-install $(PACKAGES)

.venv/pyvenv.cfg: | packages
	$(PYTHON) -m venv .venv

.venv/%.installed: scripts/requirements-%.txt | .venv/pyvenv.cfg
	$(PIP) install --quiet --requirement $<
	@touch $@

build: .venv/tools.installed ## Build, and install into .venv as an editable package
	$(PIP) install --no-build-isolation --no-deps --editable . \
	  --config-settings=build-dir=build/dev --config-settings=cmake.define.KVTIER_BUILD_TESTS=ON

demo: .venv/models.installed build ## Store a real model's KV cache, and restore it in a new process
	.venv/bin/python examples/demo.py

bench: build ## Measure this machine; ARGS go to `kvtier bench`
	.venv/bin/kvtier bench $(ARGS)

bench-codec: .venv/models.installed build ## Measure compression on a real model's KV cache
	.venv/bin/cmake --build build/dev --target kvtier_bench_codec
	.venv/bin/python benchmarks/bench_codec.py build/dev/kvtier_bench_codec

bench-master: build ## Measure the cluster's master, in memory and on Redis
	.venv/bin/cmake --build build/dev --target kvtier_bench_master
	@scripts/apt-install redis-server
	.venv/bin/python benchmarks/bench_master.py build/dev/kvtier_bench_master $(ARGS)

bench-cluster: build build/peers/mooncake ## Measure gets and puts between two nodes, beside their peers
	@scripts/apt-install iperf3 iproute2 libibverbs1 openssl redis-server
	.venv/bin/python benchmarks/bench_cluster.py $(ARGS)

bench-placement: build ## Measure moves between tiers
	.venv/bin/python benchmarks/bench_placement.py $(ARGS)

bench-raw: build ## Measure a raw tier beside fio, on a loop device or ARGS="--device PATH"
	.venv/bin/python benchmarks/bench_raw.py $(ARGS)

bench-telemetry: build ## Measure what telemetry costs or, with TRACES, how true its estimates are
	.venv/bin/python benchmarks/bench_telemetry.py $(TRACES) $(ARGS)

bench-recording: build ## Measure what recording costs
	.venv/bin/python benchmarks/bench_recording.py $(ARGS)

bench-policy: build ## Measure hit ratios on TRACES, files in Mooncake's format
	.venv/bin/python benchmarks/bench_policy.py $(TRACES) $(ARGS)

bench-shared: .venv/models.installed build build/minio build/peers/lifeboat ## Measure the S3 and directory tiers beside their peers
	.venv/bin/cmake --build build/dev --target kvtier_delay_relay
	.venv/bin/python benchmarks/bench_shared.py build/dev/kvtier_delay_relay $(ARGS)

bench-gpu: .venv/models.installed build ## Measure this machine's GPU; ARGS go to kvtier.gpu_bench
	.venv/bin/python -m kvtier.gpu_bench $(ARGS)

test: test-cpp test-python ## Run the C++ and Python tests

test-cpp: build
	.venv/bin/cmake --build build/dev --target kvtier_tests
	$(CTEST) --test-dir build/dev

# The S3 server of the tests and the benchmark.
build/minio: | .venv/tools.installed
	rm -rf $@.part
	.venv/bin/python scripts/conda-install $@.part minio-server==2025.01.20.14.49.07
	mv $@.part $@

test-python: .venv/models.installed .venv/operations.installed build build/minio
	.venv/bin/cmake --build build/dev --target cuda_double
	@scripts/apt-install redis-server chromium-headless-shell e2fsprogs iproute2 prometheus systemd
	.venv/bin/python -m pytest $(WORKERS) tests/python

test-gpu: .venv/models.installed build ## Run the GPU tests on this machine's GPU
	.venv/bin/cmake --build build/dev --target kvtier_gpu_hardware_tests
	build/dev/tests/gpu/kvtier_gpu_hardware_tests
	.venv/bin/python -m pytest tests/gpu

build/guest/initramfs.cpio: scripts/guest/build scripts/guest/init
	scripts/guest/build $(@D)

# Debian's UCX is too old for RDMA. This one finds its drivers by their paths, so it cannot be moved.
build/ucx/installed: | .venv/tools.installed
	rm -rf $(@D)
	.venv/bin/python scripts/conda-install $(@D) ucx==1.22.0
	@touch $@

test-guest: build build/guest/initramfs.cpio build/ucx/installed ## Test on real NFS mounts, NVMe and Soft-RoCE, in a QEMU guest; ARGS go to pytest
	.venv/bin/cmake --build build/dev --target kvtier_nvme_tests
	@scripts/apt-install qemu-system-x86 e2fsprogs
	scripts/guest/run build/guest .venv/bin/python -m pytest tests/guest $(ARGS)

.PHONY: spdk-tests
spdk-tests: build
	$(if $(HAS_SPDK),,$(error pkg-config does not find SPDK; see docs/spdk.md))
	@scripts/apt-install e2fsprogs
	.venv/bin/cmake --build build/dev --target kvtier_spdk_tests

test-spdk: spdk-tests ## Test on the SPDK that pkg-config finds, with bdevs in memory and on files
	build/dev/tests/kvtier_spdk_tests
	.venv/bin/python -m pytest tests/spdk

test-spdk-guest: spdk-tests build/guest/initramfs.cpio ## Test that SPDK on a QEMU guest's NVMe drive
	@scripts/apt-install qemu-system-x86
	scripts/guest/run build/guest .venv/bin/python -m pytest tests/guest/spdk_controller.py

ENGINES = $(basename $(notdir $(wildcard scripts/engines/*.txt)))

.PRECIOUS: build/engines/%/installed
build/engines/%/installed: scripts/engines/%.txt | .venv/tools.installed
	scripts/engine-venv $*

test-engines: $(ENGINES:%=test-engine-%) ## Test the adapters in the real engines; or test-engine-NAME

# An engine's folder of tests is named by the part of NAME before any dash.
test-engine-%: .venv/models.installed build build/engines/%/installed
	build/engines/$*/bin/python -m pytest tests/engines/$(firstword $(subst -, ,$*))

bench-engines: $(patsubst benchmarks/bench_%.py,bench-engine-%,$(wildcard $(ENGINES:%=benchmarks/bench_%.py))) ## Measure the adapters beside their peers

build/peers/%: scripts/requirements-%.txt | .venv/tools.installed
	rm -rf $@
	$(PIP) install --quiet --no-deps --target $@ --requirement $<

bench-engine-%: .venv/models.installed build build/engines/%/installed build/peers/lifeboat
	build/engines/$*/bin/python benchmarks/bench_$*.py $(ARGS)

bench-umbp: .venv/models.installed build build/engines/sglang/installed ## Measure UMBP's API beside the native one
	build/engines/sglang/bin/python benchmarks/bench_umbp.py $(ARGS)

test-packaging: .venv/tools.installed ## Install in every supported way, and use the result
	.venv/bin/python -m pytest $(WORKERS) tests/packaging

SANITIZERS_asan := address,undefined
SANITIZERS_tsan := thread
# Checks that are calls compile a fifth faster than those that are inline.
SANITIZED_FLAGS := -Og -g1 --param=asan-instrumentation-with-call-threshold=0

.PHONY: sanitized
sanitized: sanitized-asan sanitized-tsan fuzzer

sanitized-%: .venv/tools.installed
	.venv/bin/cmake -S . -B build/$* -DKVTIER_BUILD_TESTS=ON -DKVTIER_SANITIZE=$(SANITIZERS_$*) \
	  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG='$(SANITIZED_FLAGS)'
	.venv/bin/cmake --build build/$* --target kvtier_tests

# The policies' workloads have one thread.
test-sanitizers: sanitized-asan sanitized-tsan ## Run the C++ tests under ASan with UBSan, then TSan
	$(CTEST) --test-dir build/asan
	$(CTEST) --test-dir build/tsan --exclude-regex '/(Workloads|Chats|Unrelated)\.'

.PHONY: fuzzer
fuzzer: sanitized-asan
	.venv/bin/cmake --build build/asan --target kvtier_fuzz

fuzz: fuzzer ## Fuzz both sides of the host and node protocols for FUZZ_SECONDS
	mkdir -p build/fuzz/corpus
	build/asan/tests/fuzz/kvtier_fuzz build/fuzz/corpus -artifact_prefix=build/fuzz/ -max_len=2048 \
	  -max_total_time=$(FUZZ_SECONDS) -timeout=120 -verbosity=0 -print_final_stats=1

lint: .venv/models.installed build ## Check formatting, types and static analysis
	@.venv/bin/clang-format --dry-run --Werror $(CXX_FILES)
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy
	@scripts/tidy build/dev $(TIDY_FILES)

format: .venv/tools.installed ## Format all code in place
	@.venv/bin/clang-format -i $(CXX_FILES)
	scripts/stats-types >python/kvtier/_stats.py
	.venv/bin/ruff check --select I --fix
	.venv/bin/ruff format

docs: build ## Write the page that is made from the code
	.venv/bin/python scripts/umbp-variables >docs/umbp-variables.md

wheel: .venv/tools.installed ## Build a wheel in dist/ that bundles the libraries it needs
	rm -rf build/unbundled
	$(PIP) wheel --no-build-isolation --no-deps --wheel-dir build/unbundled . \
	  --config-settings=build-dir=build/wheel
	.venv/bin/auditwheel repair --wheel-dir $(DIST) build/unbundled/*.whl

clean: ## Remove build/ and dist/
	rm -rf build dist
