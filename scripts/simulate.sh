#!/usr/bin/env bash
# Runs many seeded histories of the simulation, on every core. docs/testing.md describes it.
#
#   COUNT        this many histories; 100,000 if none is given
#   FROM..TO     the histories of these seeds, so that a long run can be made in parts
#   --mutations  take each safeguard out of a copy in turn; succeeds only if the simulation fails every time
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages
simulation=simulation::histories_on_sqlite

run_histories() {
  local first=$1 count=$(($2 - $1)) cores pids=() failed=false core pid
  [ "$count" -gt 0 ] || die "there is no seed in $1..$2"
  cores=$(nproc)
  cargo test --locked --release --lib --no-run
  for ((core = 0; core < cores; core++)); do
    FRESHET_SEEDS=$((first + count * core / cores))..$((first + count * (core + 1) / cores)) \
      cargo test --locked --release --lib -q -- --nocapture "$simulation" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do
    wait "$pid" || failed=true
  done
  ! $failed || die "a history failed; see above for its seed"
  echo "$count histories passed"
}

# without WHAT FILE SED-SCRIPT
without() {
  sed -i "$3" "$2"
  ! cmp -s "$2" "$root/$2" || die "the code for $1 has moved; correct $0"
  cargo test --locked --lib --no-run >output 2>&1 || die "the copy without $1 does not compile: $(tail -n 30 output)"
  ! cargo test --locked --lib -- "$simulation" >output 2>&1 || die "the simulation passes without $1"
  grep -q 'the history of seed' output || die "without $1, no history is to blame: $(tail -n 30 output)"
  echo "without $1, $(grep -o 'the history of seed [0-9]* failed' output): $(grep -m1 -A1 'panicked at' output | tail -n 1 | cut -c1-110)"
  cp "$root/$2" "$2"
}

run_mutations() {
  copy=$(mktemp -d)
  at_exit rm -rf "$copy"
  cp -r Cargo.* benches config docs schemas src tests "$copy"
  cd "$copy"
  # Its own folder, so that nothing built without a safeguard is left where the real one belongs.
  export CARGO_TARGET_DIR=$root/target/mutated
  export FRESHET_SEEDS=0..200
  cargo test --locked --lib -q -- "$simulation" >output 2>&1 || die "the simulation fails as it is: $(tail -n 30 output)"
  without fencing src/policy/ledger/partition.rs 's/if self.epoch == claimed {/if self.epoch >= claimed {/'
  without "the version guard" src/index/sql/dialect.rs 's/DO UPDATE SET {} WHERE {}"/DO UPDATE SET {} WHERE TRUE OR {}"/'
  without "delete markers" src/index/rows/resolve.rs 's/if note.is_ordinary() || note.is_blank() {/if note.is_ordinary() || !note.is_live() {/'
  without "the lanes' restart" src/scheduler/topic.rs '/pub fn restart_lanes/,/^    }/{/self.restart(/d}'
}

if [ "${1:-}" = --mutations ]; then
  run_mutations
elif [[ ${1:-100000} =~ ^(([0-9]+)\.\.)?([0-9]+)$ ]]; then
  run_histories "${BASH_REMATCH[2]:-0}" "${BASH_REMATCH[3]}"
else
  die "$1 is unknown; give a number of histories, a range of seeds such as 1000..2000, or --mutations"
fi
