#!/usr/bin/env bash
# Sends the demo's metrics over OTLP, by HTTP and then by gRPC, each with TLS, a client certificate,
# a header and gzip, through a real OpenTelemetry Collector
# into a real Prometheus, and requires every dashboard query to return data under the names that arrive.
# The first run builds the Collector with Go, which takes some minutes. FRESHET names a binary to use.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

cd "$root"
need prometheus prometheus
need curl curl
need jq jq
need kcat kcat
collector=$cache/collector/build/otelcol
if [ ! -x "$collector" ]; then
  command -v go >/dev/null || die "building the Collector needs Go"
  mkdir -p "$cache/collector"
  (cd "$cache/collector" && go run go.opentelemetry.io/collector/cmd/builder@v0.165.0 --config "$root/scripts/collector/builder.yaml")
fi
[ -n "${FRESHET:-}" ] || cargo build --locked --release
freshet=${FRESHET:-target/release/freshet}
use_services

work=$(mktemp -d)
started=()
stop() {
  [ ${#started[@]} = 0 ] || kill "${started[@]}" 2>/dev/null || true
  wait
  started=()
}
at_exit rm -rf "$work"
at_exit stop

make_certificates "$work"
tls="{cert_file: $work/cert.pem, key_file: $work/key.pem, client_ca_file: $work/ca.pem}"
echo "receivers: {otlp: {protocols: {grpc: {tls: $tls}, http: {tls: $tls}}}}" >"$work/tls.yaml"
export OTEL_EXPORTER_OTLP_CERTIFICATE=$work/ca.pem OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=$work/cert.pem \
  OTEL_EXPORTER_OTLP_CLIENT_KEY=$work/key.pem OTEL_EXPORTER_OTLP_COMPRESSION=gzip OTEL_EXPORTER_OTLP_HEADERS=team=shop

# The demo keeps no group of whole transactions running, so a second controller has one. Its topics can stay empty.
bank=check-otlp-$$
for topic in accounts transaction; do
  kcat -b "$FRESHET_TEST_BROKERS" -L -X allow.auto.create.topics=true -t "$bank.$topic" >/dev/null
done
group=(-X "stream.kafka.broker.list=$FRESHET_TEST_BROKERS" -X "stream.kafka.group.id=$bank" -X "index.url=sqlite:$work/bank.db"
  -X "stream.kafka.topic.name=$bank.accounts" -X "stream.kafka.transaction.topic=$bank.transaction")

has_data() {
  curl -fsS http://127.0.0.1:19090/api/v1/query --data-urlencode "query=$1" | jq -e 'any(.data.result[]; .value[1] != "NaN")'
}

for transport in http/protobuf=14318 grpc=14317; do
  protocol=${transport%=*}
  OTLP_GRPC_ENDPOINT=127.0.0.1:14317 OTLP_HTTP_ENDPOINT=127.0.0.1:14318 PROMETHEUS_ENDPOINT=127.0.0.1:18889 \
    "$collector" --config config/collector.yaml --config "$work/tls.yaml" >"$work/collector.log" 2>&1 &
  started+=($!)
  cp config/prometheus/alerts.yml "$work"
  sed 's/collector:8889/127.0.0.1:18889/; s/scrape_interval: .*/scrape_interval: 1s/' config/prometheus/prometheus.yml >"$work/prometheus.yml"
  prometheus --config.file "$work/prometheus.yml" --storage.tsdb.path "$work/${transport#*=}" \
    --web.listen-address 127.0.0.1:19090 >"$work/prometheus.log" 2>&1 &
  started+=($!)
  export OTEL_EXPORTER_OTLP_PROTOCOL=$protocol OTEL_EXPORTER_OTLP_ENDPOINT=https://127.0.0.1:${transport#*=} OTEL_METRIC_EXPORT_INTERVAL=1000
  "$freshet" demo --changes 1000 --keep-running -X http.listen=none >"$work/demo.log" 2>&1 &
  started+=($!)
  "$freshet" run "${group[@]}" -X http.listen=none >"$work/group.log" 2>&1 &
  started+=($!)

  count=0
  while read -r query; do
    wait_for 90 "data for $query" has_data "$query"
    count=$((count + 1))
  done < <(
    # The demo has no search index.
    jq -r '.panels[].targets[].expr | select(contains("freshet_search_") | not) | gsub("\\$topic"; ".*") | gsub("\\$__rate_interval"; "30s")' config/grafana/dashboard.json
    grep -o 'freshet_[a-z_]*' config/prometheus/alerts.yml | grep -v freshet_search_ | sort -u
  )
  [ "$count" -gt 0 ] || die "found no query"
  echo "$protocol: all $count dashboard queries and alert series returned data"
  stop
done
