#!/usr/bin/env bash
# Runs every lint and every test, those that need Kafka, Debezium, PostgreSQL and Chromium included.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages
need shellcheck shellcheck
need promtool prometheus
need chromium chromium
PATH=$PATH:/usr/sbin need pgbouncer pgbouncer
need strace strace
need kcat kcat
need curl curl
need javac default-jdk-headless
{ cargo fmt --version && cargo clippy --version; } >/dev/null || die "run: rustup component add rustfmt clippy"

use_test_tools

cargo fmt --check
rustfmt --check --edition 2024 fuzz/lib.rs fuzz/fuzz_targets/*.rs
"$FRESHET_TEST_PYTHON" -m ruff check --no-cache .
"$FRESHET_TEST_PYTHON" -m ruff format --no-cache --check tests
shellcheck -x scripts/*.sh .ci/run
promtool test rules tests/alerts.yml
cargo clippy --locked --all-targets --features internals -- -D warnings
cargo test --locked --no-run

# scripts/check-conda.sh and scripts/check-upgrade.sh run these.
left_out=(--skip conda:: --skip upgrade::)
if ! command -v micromamba >/dev/null; then
  left_out+=(--skip manual::every_command)
  closing_words="left out: the test of the walk-through, which needs micromamba"
fi
if [ -n "${FRESHET_TEST_SEARCH:-}" ] || command -v micromamba >/dev/null; then
  use_services search
else
  use_services
  left_out+=(--skip search_indexes::)
  closing_words="left out: the tests of search indexes and of the walk-through, which need micromamba. For the first, a server in FRESHET_TEST_SEARCH will do"
fi
# The public samples are not part of the project.
[ -n "${FRESHET_SAMPLES:-}" ] || left_out+=(--skip samples::)
# These tests mostly wait, so more of them than there are cores can run at once.
options=(--include-ignored --test-threads 4 "${left_out[@]}")
cargo test --locked -- "${options[@]}"
# By default a small machine has one reader and one writer for each topic. Larger ones have several.
# These are about connecting, commands and formats, to which that makes no difference.
for module in avro commands console explain hosted load lost_tails manual otlp premade registries search_indexes secure source \
  table_commands types transactions::debezium wait; do
  options+=(--skip "$module::")
done
FRESHET_TEST_READERS_AND_WRITERS=4 cargo test --locked --test it -- "${options[@]}"
[ -z "${closing_words:-}" ] || echo "$closing_words" >&2
