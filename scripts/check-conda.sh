#!/usr/bin/env bash
# Runs the tests that need servers from conda-forge, which this installs with micromamba: real MySQL
# through Debezium, and SeaweedFS as a real S3 server. Name `mysql` or `s3` to run only that.
# `postgres` instead runs the whole suite on PostgreSQL 18.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages

# install FOLDER PACKAGE...
install() {
  [ -d "$1/bin" ] && return
  command -v micromamba >/dev/null || die "this needs micromamba; see https://mamba.readthedocs.io"
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
}

if [ "${1:-}" = postgres ]; then
  # Not in the cache, which PostgreSQL's own user cannot enter when this runs as root.
  FRESHET_SERVICES_DIR=${TMPDIR:-/tmp}/freshet-postgres-18-$(id -u)
  install "$FRESHET_SERVICES_DIR/conda" postgresql=18
  export FRESHET_SERVICES_DIR FRESHET_SERVICES_POSTGRES_BIN=$FRESHET_SERVICES_DIR/conda/bin
  # pg_dump must be as new as its server.
  PATH=$FRESHET_SERVICES_POSTGRES_BIN:$PATH exec scripts/test.sh
fi
[ -n "${FRESHET_TEST_CONDA_BIN:-}" ] || install "$cache/conda" mysql-server mysql-client seaweedfs
export FRESHET_TEST_CONDA_BIN=${FRESHET_TEST_CONDA_BIN:-$cache/conda/bin}
use_services
cargo test --locked --test it -- --ignored "conda::${1:-}"
