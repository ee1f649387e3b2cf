#!/usr/bin/env bash
# Runs the benchmarks against real Kafka and PostgreSQL on loopback, and prints their tables.
# Name some to run only those: churn outage-1m outage-10m commands takeover many-topics
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages
use_services
cargo bench --locked --bench service -- "$@"
