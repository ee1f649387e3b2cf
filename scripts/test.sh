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
{ cargo fmt --version && cargo clippy --version; } >/dev/null || die "run: rustup component add rustfmt clippy"

cargo fmt --check
shellcheck -x scripts/*.sh .ci/run
promtool test rules tests/alerts.yml
cargo clippy --locked --all-targets -- -D warnings
cargo test --locked --no-run

use_services
# These tests mostly wait, so more of them than there are cores can run at once.
cargo test --locked -- --include-ignored --test-threads 4
