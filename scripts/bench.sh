#!/usr/bin/env bash
# Runs the benchmarks against real Kafka and PostgreSQL on loopback, and prints their tables.
#
#   NAME...          only these; docs/performance.md has their names
#                    those that begin with search- run only if named, since OpenSearch would take CPU from the others
#   --quick          a tenth of the size and fewer rounds; with no NAME, only the comparisons with the peer
#   --json           one line of JSON for each row
#   --no-peer        leave out the peer, which takes most of the time
#   --with-released  `idle` measures the last release too
#   --debug-harness  do not optimise the harness, which saves a build; this needs FRESHET_TEST_BINARY
#
# FRESHET_TEST_BINARY names a release binary to measure in place of the one that this builds.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

words=() verb=bench has_names=false is_quick=false needs_released=false needs_peer=false search=()
for word in "$@"; do
  case $word in
    --debug-harness)
      [ -n "${FRESHET_TEST_BINARY:-}" ] || die "--debug-harness would measure a debug build; set FRESHET_TEST_BINARY to a release binary"
      verb="test"
      continue
      ;;
    --quick) is_quick=true ;;
    --with-released) needs_released=true ;;
    -*) ;;
    released) has_names=true needs_released=true ;;
    search-*) has_names=true search=(search) ;;
    idle | locks | shapes | steady | source-* | transactions-*) has_names=true ;;
    *) has_names=true needs_peer=true ;;
  esac
  words+=("$word")
done
if ! $has_names; then
  needs_peer=true
  $is_quick || needs_released=true
fi
if [ -n "${FRESHET_TEST_BINARY:-}" ]; then
  [ -x "$FRESHET_TEST_BINARY" ] || die "FRESHET_TEST_BINARY is $FRESHET_TEST_BINARY, which is no program"
  FRESHET_TEST_BINARY=$(realpath "$FRESHET_TEST_BINARY")
fi

cd "$root"
need_build_packages
if $needs_released; then use_released; fi
use_services "${search[@]}"
if $needs_peer; then
  use_test_tools
  use_peer
fi
cargo "$verb" --locked --bench service -- "${words[@]}"
