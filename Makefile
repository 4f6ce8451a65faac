# Each target sets up what it needs in .venv. It requires Python 3.14, Rust 1.100 and make.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
CONSTRAINTS := constraints.txt
INSTALL = $(BIN)/pip install --quiet $(foreach file,$(CONSTRAINTS),--constraint $(file) --build-constraint $(file))
PACKAGE := $(VENV)/installed-package
SOURCES := pyproject.toml $(CONSTRAINTS) Cargo.toml Cargo.lock $(shell find rust -type f)
# Idle OpenMP threads of one test worker would otherwise spin on the other's core.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup
RUN_BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=tests/support $(BIN)/python

.PHONY: demo docs test lint test-long test-mutation test-oldest test-latest test-neon
.PHONY: bench bench-containers bench-quality bench-dask wheel constraints

demo: $(PACKAGE)
	$(BIN)/python -m evenhand.demo

# The site is build/docs/index.html. A broken link or anchor, like any warning, fails the build.
docs: $(PACKAGE) $(VENV)/installed-docs
	rm -rf build/docs docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs

test: lint
	cargo test --locked --package evenhand-core
	$(PYTEST)

lint: $(PACKAGE) $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml evenhand._evenhand
	cargo fmt --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --all-targets -- -D warnings

test-long: $(PACKAGE) $(VENV)/installed-test
	HYPOTHESIS_PROFILE=long $(PYTEST) -m hypothesis

test-mutation: $(PACKAGE) $(VENV)/installed-test
	$(BIN)/python tests/mutation_tests.py

test-oldest: $(VENV)/installed-tools
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --python .venv-oldest/bin/python --resolution lowest-direct \
		--requirements pyproject.toml --all-extras --group test .
	$(subst $(BIN),.venv-oldest/bin,$(PYTEST))

# A new environment without constraints.txt, so with the latest release of each library.
test-latest:
	rm -rf .venv-latest
	$(MAKE) test VENV=.venv-latest CONSTRAINTS=

# Pins the latest release of each library.
constraints: $(VENV)/installed-tools
	$(BIN)/uv pip compile --quiet --upgrade --universal --no-annotate --all-extras pyproject.toml \
		--group bench --group docs --group lint --group tools --group wheel \
		--custom-compile-command "make constraints" --output-file constraints.txt

# It also requires micromamba, and Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
test-neon: .venv-neon/bin/cargo
	PATH="$(abspath .venv-neon/bin):$$PATH" \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
	cargo test --locked --release --package evenhand-core \
		--target aarch64-unknown-linux-gnu --target-dir target/neon

bench: $(PACKAGE) $(VENV)/installed-bench
	$(RUN_BENCH) benches/speed.py $(ONLY)

bench-containers: $(PACKAGE) $(VENV)/installed-test
	$(RUN_BENCH) benches/containers.py $(ONLY)

bench-quality: $(PACKAGE) $(VENV)/installed-bench
	$(RUN_BENCH) benches/confidence.py
	$(RUN_BENCH) benches/false_flags.py
	$(RUN_BENCH) benches/group_blind.py
	$(RUN_BENCH) benches/quality.py
	$(RUN_BENCH) benches/hiding.py

bench-dask: $(PACKAGE) $(VENV)/installed-bench
	$(RUN_BENCH) benches/beyond_memory.py

wheel: $(VENV)/installed-wheel
	$(BIN)/python scripts/build_wheel.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "pip>=25.3"

# Left open, the two versions may not match.
.venv-neon/bin/cargo:
	micromamba create --yes --quiet --prefix "$(abspath .venv-neon)" \
		--override-channels --channel conda-forge rust=1.100 rust-std-aarch64-unknown-linux-gnu=1.100

$(PACKAGE): $(SOURCES) | $(VENV)/pyvenv.cfg
	@echo "Building evenhand. The first time takes a few minutes."
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml $(CONSTRAINTS) | $(VENV)/pyvenv.cfg
	$(INSTALL) --group $*
	touch $@
