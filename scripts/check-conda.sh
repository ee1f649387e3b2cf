#!/usr/bin/env bash
# Runs the tests that need servers from conda-forge, which this installs with micromamba: real MySQL
# through Debezium, SeaweedFS as a real S3 server, and the long tests on OpenSearch. Name `mysql`, `s3` or
# `search` to run only that.
# `postgres` instead runs the whole suite on PostgreSQL 18.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need_build_packages

if [ "${1:-}" = postgres ]; then
  # Not in the cache, which PostgreSQL's own user cannot enter when this runs as root.
  FRESHET_SERVICES_DIR=${TMPDIR:-/tmp}/freshet-postgres-18-$(id -u)
  conda_install "$FRESHET_SERVICES_DIR/conda" postgresql=18
  export FRESHET_SERVICES_DIR FRESHET_SERVICES_POSTGRES_BIN=$FRESHET_SERVICES_DIR/conda/bin
  # pg_dump must be as new as its server.
  PATH=$FRESHET_SERVICES_POSTGRES_BIN:$PATH exec scripts/test.sh
fi
[ -n "${FRESHET_TEST_CONDA_BIN:-}" ] || conda_install "$cache/conda" mysql-server mysql-client seaweedfs
export FRESHET_TEST_CONDA_BIN=${FRESHET_TEST_CONDA_BIN:-$cache/conda/bin}
# Tests that run at once would otherwise all install it.
[ "${1:-search}" != search ] || opensearch_home >/dev/null
use_services
cargo test --locked --test it -- --ignored "conda::${1:-}"
