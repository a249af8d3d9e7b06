# `make run` and `make test` need only Rust. CONTRIBUTING.md says what the other targets need.

.PHONY: build run test lint deb sim sim-replay bench
.PHONY: test-scenarios test-compat test-mpi test-ecosystem test-cgroup test-watch test-faults test-install
.PHONY: test-upgrade test-loans test-containers test-ssh test-rest

SEEDS = 1000

build:
	cargo build --release --locked --package rota

run: build
	target/release/rota local --config examples/rota.toml -- examples/failover

# The tests that need root show as ignored without it. Some also need mount namespaces, which a container may forbid.
IS_ROOT = $(filter 0,$(shell id -u))
CAN_MOUNT = $(and $(IS_ROOT),$(shell unshare --mount echo yes 2>/dev/null))

test:
	cargo test --locked --workspace $(if $(CAN_MOUNT),-- --include-ignored)
	$(if $(IS_ROOT),$(if $(CAN_MOUNT),,cargo test --locked --workspace --test cluster -- --ignored running::identity::))

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	.ci/lint-scripts
	.ci/check-dependencies

sim:
	cargo run --release --locked --package rota-simulation -- run $(SEEDS)

sim-replay:
	cargo run --release --locked --package rota-simulation -- replay $(SEED)

bench:
	cargo build --release --locked --package rota --package rota-bench
	tests/bench/run $(ONLY)

test-ssh: build
	tests/ssh/run

test-watch: build
	tests/watch/run

test-scenarios: build
	tests/scenarios/run

test-compat: build
	target/release/rota local --slurm-conf tests/compat/cluster.conf -- tests/compat/run
	target/release/rota local --controllers 1 --slurm-conf tests/compat/shapes/cluster.conf -- tests/compat/shapes/run
	tests/compat/site/run target/release/rota

test-mpi: build
	tests/clients/run mpi

test-rest: build
	tests/rest/run

test-ecosystem: test-compat test-rest
	tests/clients/run

test-cgroup: build
	tests/cgroup/run

test-faults: build
	tests/faults/run

test-upgrade:
	tests/upgrade/run

test-loans: build
	tests/upgrade/beside-slurm

test-containers: build
	tests/containers/run

deb: build
	deploy/package

test-install: deb
	tests/install/run
