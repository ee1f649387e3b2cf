#!/usr/bin/env bash
# Holds the release binary to its promises under faults, all on loopback. docs/testing.md describes the method.
# Run one at a time: on two busy cores, a restarted broker or search server does not come back in time.
#
#   SEED...            these seeds; 1 to 11 if none is given, which makes over 1,000 faults
#   --scene NAME       only this scene, and any others that are named so; tests/chaos/plan.rs lists them
#   --soak MINUTES     one long run of the scene `orders`, in which memory, descriptors and the ledger must level off
#   --without-fencing  check a debug build in which a former owner still writes; succeeds once the checker objects
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# remove WHAT FILE SED-SCRIPT
remove() {
  sed -i "$3" "$2"
  ! cmp -s "$2" "$root/$2" || die "$1 has moved; correct $0"
}

seeds=() scenes=() is_fenced=true
while [ $# -gt 0 ]; do
  case $1 in
    --soak)
      [[ ${2:-} =~ ^[1-9][0-9]*$ && $2 -ge 15 ]] || die "--soak takes 15 minutes or more, since the archive grows for the first 5"
      export FRESHET_CHAOS_MINUTES=$2
      shift
      ;;
    --scene)
      grep -qF "name: \"${2:-}\"" "$root/tests/chaos/plan.rs" || die "--scene takes a name from tests/chaos/plan.rs"
      scenes+=("$2")
      shift
      ;;
    --without-fencing) is_fenced=false ;;
    *[!0-9]* | '') die "$1 is unknown; give seeds, --scene NAME, --soak MINUTES or --without-fencing" ;;
    *) seeds+=("$1") ;;
  esac
  shift
done
all=$(seq -s ' ' 11)
[ -z "${FRESHET_CHAOS_MINUTES:-}" ] || all=1 scenes=(orders)
$is_fenced || scenes=(orders)
export FRESHET_CHAOS_SEEDS=${seeds[*]:-$all} FRESHET_CHAOS_SCENES=${scenes[*]:-all}

cd "$root"
need_build_packages
FRESHET_TEST_JARS=$(scripts/services.sh jars)
export FRESHET_TEST_JARS
check=(cargo test --locked --test chaos)
if $is_fenced; then
  [[ ! $FRESHET_CHAOS_SCENES =~ ^all$|upgrade ]] || use_released
  exec "${check[@]}" --release -- --ignored --nocapture
fi

copy=$(mktemp -d)
at_exit rm -rf "$copy"
cp -r Cargo.* benches schemas scripts src tests "$copy"
cd "$copy"
# Either of these keeps a former owner's batch out of the table, once the new owner has applied the same offsets.
remove "the check of the epoch" src/policy/ledger/partition.rs 's/if self.epoch == claimed {/if self.epoch >= claimed {/'
remove "the check for a repeated batch" src/pipeline/write/turn.rs 's/if !is_repeat {/if !is_repeat || true {/'
# Its own folder, so that no binary without fencing is left where the real one belongs.
export CARGO_TARGET_DIR=$root/target/unfenced
"${check[@]}" --no-run
# Harm needs a controller that is isolated between two transactions, which not every run brings about.
for seed in $FRESHET_CHAOS_SEEDS; do
  FRESHET_CHAOS_SEEDS=$seed "${check[@]}" -q -- --ignored --nocapture >output 2>&1 || true
  grep -E '^(seed |  [a-z])' output || die "seed $seed came to no verdict: $(tail output)"
  if grep -qE '^  (step back|convergence):' output; then
    echo "as it should, the checker objects"
    exit
  fi
done
die "the checker found nothing wrong"
