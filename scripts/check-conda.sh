#!/usr/bin/env bash
# Runs the tests that need servers from conda-forge, which this installs with micromamba: real MySQL
# through Debezium, and SeaweedFS as a real S3 server. Name `mysql` or `s3` to run only that.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages
export FRESHET_TEST_CONDA_BIN=${FRESHET_TEST_CONDA_BIN:-$cache/conda/bin}
if [ ! -d "$FRESHET_TEST_CONDA_BIN" ]; then
  command -v micromamba >/dev/null || die "this needs micromamba; see https://mamba.readthedocs.io"
  micromamba create -y -q -p "$cache/conda" --override-channels -c conda-forge mysql-server mysql-client seaweedfs
fi
use_services
cargo test --locked --test it -- --ignored "conda::${1:-}"
