# Development tasks. `.ci/run` installs the required programs and runs `just ci`.

set positional-arguments
set shell := ["bash", "-euo", "pipefail", "-c"]

# List the recipes
help:
    @just --list --unsorted

# Format the Rust code
format:
    cargo fmt

# Run rustfmt, clippy, rustdoc, shellcheck, the dependency policy and orch's own rules
lint:
    cargo fmt --check
    cargo clippy --locked --all-targets -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib --document-private-items
    shellcheck .ci/* fixtures/stored/{make,agent.sh}
    shellcheck --shell=sh hooks/*.sh
    cd fixtures/demo/game && shellcheck --external-sources sim/*.sh tools/*.sh
    cargo deny --locked check bans licenses sources
    cargo run --locked --quiet -- check --all

# Check the dependencies against the RustSec database; needs network access to it
audit:
    cargo deny --locked check advisories

# Run the default tests with per-test timeouts; arguments go to nextest
test *arguments:
    cargo nextest run --locked "$@"

# Regenerate the snapshots and docs/reference.md
update-snapshots:
    INSTA_UPDATE=always ORCH_TEST_WRITE=1 cargo nextest run --locked

# Run the tests that need language toolchains, git-lfs, SSH signing or root
test-system:
    cargo nextest run --locked --test it --run-ignored only toolchains:: repositories:: disk_usage::

# Run the gate on the third-party cases in $ORCH_TEST_CASES, which are not distributed with orch
test-gate-cases $ORCH_TEST_CASES=env("ORCH_TEST_CASES", parent_directory(justfile_directory()) / "shared/cases"):
    if [ -d "$ORCH_TEST_CASES" ]; then \
        cargo nextest run --locked --test gate_cases --run-ignored only; \
    else \
        echo "skipped: the directory $ORCH_TEST_CASES does not exist"; \
    fi

# Run the tests that install and drive other programs
test-external:
    cargo build --locked
    .ci/real-clients
    .ci/knowledge
    .ci/browser target/debug/orch
    .ci/hook-managers
    .ci/pull-requests
    .ci/manual
    .ci/recipes target/debug/orch

# Install HEAD in each documented way; replaces target/debug/orch
test-install:
    .ci/install

# Build the distribution binary and run the benchmarks; arguments go to benches/all.py
bench *arguments:
    cargo build --locked --profile dist
    benches/all.py target/dist/orch "$@"

# Run everything that CI runs
ci: lint _cargo-test test-system test-gate-cases test-external test-install

# The README's test command, which must pass without nextest.
_cargo-test:
    cargo test --locked
