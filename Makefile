# `make run` and `make test` need only Rust. CONTRIBUTING.md says what the other targets need.

.PHONY: test-faults deb test-install build run test lint test-watch test-scenarios test-compat test-mpi test-ecosystem test-cgroup
.PHONY: sim sim-replay

SEEDS = 1000

build:
	cargo build --release --locked --workspace

run: build
	target/release/rota local --config examples/rota.toml -- examples/failover

test:
	cargo test --locked --workspace

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	.ci/lint-scripts
	.ci/check-dependencies

sim: build
	target/release/rota-simulation run $(SEEDS)

sim-replay: build
	target/release/rota-simulation replay $(SEED)

test-watch: build
	tests/watch/run

test-scenarios: build
	tests/scenarios/run

test-compat: build
	target/release/rota local --slurm-conf tests/compat/cluster.conf -- tests/compat/run

test-mpi: build
	tests/clients/run mpi

test-ecosystem: test-compat
	tests/clients/run

test-cgroup: build
	tests/cgroup/run

test-faults: build
	tests/faults/run

deb: build
	deploy/package

test-install: deb
	tests/install/run
