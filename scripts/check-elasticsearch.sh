#!/usr/bin/env bash
# Runs the basic tests of search indexes on Elasticsearch, with a password and TLS under a private authority.
# The server is Elastic's own build for tests, which Maven fetches.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

version=8.19.21
zip=$cache/elasticsearch-$version.zip
port=19210
password=pass-word

cd "$root"
need_build_packages
need mvn maven
need unzip unzip
need curl curl
if [ ! -f "$zip" ]; then
  mkdir -p "$cache"
  (cd "$cache" && mvn -B -q dependency:copy -DoutputDirectory=. \
    -Dartifact="org.elasticsearch.distribution.integ-test-zip:elasticsearch:$version:zip") >&2
fi
cargo test --locked --test it --no-run

use_services
folder=$(mktemp -d)
home=$folder/elasticsearch-$version
tidy_up() {
  [ ! -f "$home/pid" ] || kill -9 "$(cat "$home/pid")" || true
  rm -rf "$folder"
}
at_exit tidy_up

unzip -q "$zip" -d "$folder"
make_certificates "$home/config"
while listening "$port"; do port=$((port + 2)); done
cat >"$home/config/elasticsearch.yml" <<END
discovery.type: single-node
network.host: 127.0.0.1
http.port: $port
transport.port: $((port + 1))
cluster.routing.allocation.disk.threshold_enabled: false
xpack.security.enabled: true
xpack.security.http.ssl: {enabled: true, key: key.pem, certificate: cert.pem}
END
[ "$(id -u)" != 0 ] || chown -R nobody "$folder"
elastic() {
  unprivileged env ES_JAVA_HOME="$(dirname "$(dirname "$(realpath "$(command -v java)")")")" \
    ES_JAVA_OPTS='-Xms768m -Xmx768m' "$home/bin/$1" "${@:2}"
}
elastic elasticsearch-keystore create >/dev/null
echo "$password" | elastic elasticsearch-keystore add --stdin bootstrap.password
elastic elasticsearch -d -p "$home/pid" </dev/null >"$folder/log" 2>&1 || die "Elasticsearch did not start: $(cat "$folder/log")"

export FRESHET_TEST_SEARCH=https://127.0.0.1:$port FRESHET_TEST_SEARCH_CA=$home/config/ca.pem
export FRESHET_TEST_SEARCH_USER=elastic FRESHET_TEST_SEARCH_PASSWORD=$password
wait_for 180 Elasticsearch curl -fs --noproxy '*' --cacert "$FRESHET_TEST_SEARCH_CA" -u "elastic:$password" \
  "$FRESHET_TEST_SEARCH/_cluster/health?wait_for_status=yellow"
cargo test --locked --test it -- --ignored search_indexes::basics:: search_indexes::joins::
