#!/usr/bin/env bash
# Fuzzes each decoder and parser for SECONDS (300 unless given). It needs `cargo install cargo-fuzz`.
# Usage: scripts/fuzz.sh [SECONDS [TARGET...]]
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages
command -v cargo-fuzz >/dev/null || die "run: cargo install cargo-fuzz"
targets=("${@:2}")
[ "${#targets[@]}" -gt 0 ] || mapfile -t targets < <(cargo fuzz list)
cp Cargo.lock fuzz/
for target in "${targets[@]}"; do
  mkdir -p "fuzz/corpus/$target"
  # These have no unsafe code, so a sanitizer would only slow them.
  cargo fuzz run --sanitizer none --codegen-units 16 "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
    -max_total_time="${1:-300}" -timeout=5 -rss_limit_mb=1024 -verbosity=0 -print_final_stats=1
done
