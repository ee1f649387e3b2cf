#!/usr/bin/env bash
# Runs the benchmarks against real Kafka and PostgreSQL on loopback, and prints their tables.
#
#   NAME...    only these; docs/performance.md has their names
#   --quick    the comparisons with the peer alone, once each at a tenth of the size
#   --json     one line of JSON for each row
#   --no-peer  leave out the peer, which takes most of the time
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages
use_services
use_test_tools
use_peer
cargo bench --locked --bench service -- "$@"
