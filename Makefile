# Every target installs what it needs: see tests/scripts/setup.
EBBTIDE_CACHE ?= $(HOME)/.cache/ebbtide
export EBBTIDE_CACHE

SHELL_SCRIPTS = .ci/run $(wildcard tests/scripts/*)

# Always the whole workspace: any other set of features would compile the AWS clients again.
.PHONY: test
test: setup
	cargo build --workspace --locked
	cargo test --workspace --locked --no-fail-fast

.PHONY: lint
lint:
	tests/scripts/setup shellcheck actionlint
	tests/scripts/bundle-policy --check
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --features ebbtide-fuzz/engine --locked -- -D warnings
	PATH="$$PATH:$(EBBTIDE_CACHE)/shellcheck/bin" shellcheck $(SHELL_SCRIPTS)
	PATH="$$PATH:$(EBBTIDE_CACHE)/shellcheck/bin:$(EBBTIDE_CACHE)/actionlint/bin" actionlint .github/workflows/*

# Others' tools on what we print and read, and the oldest Kubernetes. CAPTURES may name a folder of real AWS messages.
CAPTURES ?= $(wildcard ../shared/captures)
.PHONY: cross-check
cross-check:
	tests/scripts/setup cluster oldest-cluster moto parliament terraform metadata-mock
	cargo build --workspace --locked
	EBBTIDE_KIT=oldest-cluster EBBTIDE_CAPTURES="$(abspath $(CAPTURES))" \
		cargo test --workspace --locked --test e2e -- --include-ignored --test-threads=1 cross_checks:: parsers::messages

# Builds the previous release from the history, which takes a quarter of an hour, unless PREVIOUS_BIN names its binary.
PREVIOUS_RELEASE = 8718c6f
PREVIOUS = $(EBBTIDE_CACHE)/release-$(PREVIOUS_RELEASE)
PREVIOUS_BIN ?= $(PREVIOUS)/bin/ebbtide
.PHONY: upgrade-check
upgrade-check: $(PREVIOUS_BIN)
	tests/scripts/setup cluster
	cargo build --workspace --locked
	EBBTIDE_PREVIOUS_BIN="$(abspath $(PREVIOUS_BIN))" cargo test --workspace --locked --test e2e -- --ignored upgrade::

$(PREVIOUS)/bin/ebbtide:
	mkdir -p "$(PREVIOUS)/source"
	git archive $(PREVIOUS_RELEASE) | tar -x -C "$(PREVIOUS)/source"
	env -u CARGO_BUILD_BUILD_DIR -u CARGO_TARGET_DIR \
		cargo install --debug --locked --path "$(PREVIOUS)/source/host" --root "$(PREVIOUS)"
	rm -r "$(PREVIOUS)/source"

# After any change to sdk/ or policies/default/.
.PHONY: policy
policy:
	tests/scripts/bundle-policy

.PHONY: demo
demo:
	tests/scripts/setup cluster
	cargo build --workspace --locked --bin ebbtide --bin demo
	CARGO_MANIFEST_DIR="$(CURDIR)/tests" "$${CARGO_TARGET_DIR:-target}/debug/demo"

# PEERS names a file of other handlers. BENCH_FLAGS=--help describes that, and the flags that narrow the run.
.PHONY: bench
bench:
	tests/scripts/setup cluster
	cargo build --release --workspace --locked --bin ebbtide --bin bench
	CARGO_MANIFEST_DIR="$(CURDIR)/tests" "$${CARGO_TARGET_DIR:-target}/release/bench" $(if $(PEERS),--peers "$(PEERS)") $(BENCH_FLAGS)

# Needs root. PEERS is as for bench, and HARM_FLAGS=--help describes the flags that pick the runs.
.PHONY: harm
harm:
	tests/scripts/setup cluster nodes
	cargo build --release --workspace --locked --bin ebbtide --bin test-app --bin harm
	CARGO_MANIFEST_DIR="$(CURDIR)/tests" "$${CARGO_TARGET_DIR:-target}/release/harm" $(if $(PEERS),--peers "$(PEERS)") $(HARM_FLAGS)

FUZZ_SECONDS ?= 60
.PHONY: fuzz
fuzz:
	tests/scripts/fuzz $(FUZZ_SECONDS)

# To run one seed again: make soak FIRST_SEED=17 SEEDS=1
SEEDS ?= 1000000
FIRST_SEED ?= 0
TERMINATIONS ?= 100000
.PHONY: soak
soak:
	cargo build --release --locked --package ebbtide-soak
	"$${CARGO_TARGET_DIR:-target}/release/soak" seeds --count $(SEEDS) --first $(FIRST_SEED)

.PHONY: soak-growth
soak-growth:
	cargo build --release --locked --package ebbtide-soak
	"$${CARGO_TARGET_DIR:-target}/release/soak" growth --terminations $(TERMINATIONS)

# Mutates the core, and counts what its own tests catch. SHARD=K/N takes every Nth mutant from the Kth on; 0/1 takes all.
SHARD ?= 0/30
.PHONY: mutants
mutants:
	tests/scripts/setup mutants
	tests/scripts/mutants $(SHARD)

.PHONY: setup
setup:
	tests/scripts/setup cluster wasm moto prometheus
	tests/scripts/setup nodes || echo "The tests on real nodes will be skipped."

# The files of config/ that are made from the code and the chart. A test fails while they are stale.
.PHONY: generate
generate:
	tests/scripts/setup cluster
	cargo build --workspace --locked --bin ebbtide --bin schema
	tests/scripts/generate "$${CARGO_TARGET_DIR:-target}/debug/ebbtide" config

# An archive for this machine's platform, in target/dist.
.PHONY: dist
dist:
	cargo build --release --workspace --locked --bin ebbtide
	tests/scripts/dist "$${CARGO_TARGET_DIR:-target}/release/ebbtide" "$${CARGO_TARGET_DIR:-target}/dist"
