#!/usr/bin/env bash
# Checks that today's binary carries on from what the last release stored, on both databases, and that
# the two run side by side on PostgreSQL. The release is built once, from this clone's history.
#
#   WORD              only the tests whose names hold this word
#   --store-fixtures  have the release make tests/stored/released-*.sql again, and run nothing else
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

[ $# -le 1 ] || die "give at most one word, or --store-fixtures"
filter=${1:-}
case $filter in
  --store-fixtures)
    export FRESHET_TEST_STORE_FIXTURES=$root/tests/stored
    filter=fixtures
    ;;
  -*) die "$filter is unknown; give a word of a test's name, or --store-fixtures" ;;
esac

cd "$root"
need_build_packages
need sqlite3 sqlite3
use_released
names=$(cargo test --locked --test it -- --ignored --list upgrade:: | sed -n 's/: test$//p')
mapfile -t tests < <(grep -F -- "$filter" <<<"$names")
[ ${#tests[@]} -gt 0 ] || die "no test's name holds '$filter'. The tests are:"$'\n'"$names"
use_services
cargo test --locked --test it -- --ignored --exact "${tests[@]}"
