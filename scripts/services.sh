#!/usr/bin/env bash
# Runs real Apache Kafka (one KRaft node) and PostgreSQL on loopback, for tests and benchmarks.
#
#   up       start whatever is not running; a service that FRESHET_TEST_* names is used as it is
#   up search  the same, and OpenSearch, which this installs from conda-forge with micromamba
#   down     stop what `up` started, and delete its data
#   env      print the `export` lines for the tests
#   jars     fetch Kafka's jars, and print their folder
#   running  succeed if anything that `up` started is running
#
# With FRESHET_SERVICES_SECURE set, Kafka and PostgreSQL also take TLS and passwords; see `certify`.
# FRESHET_SERVICES_POSTGRES_BIN names the folder of another PostgreSQL than the system's.
# FRESHET_SERVICES_SEARCH_SETTINGS has more lines for OpenSearch's configuration.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

# Not under the home folder, which PostgreSQL's own user cannot enter when this runs as root.
state=${FRESHET_SERVICES_DIR:-${TMPDIR:-/tmp}/freshet-services-$(id -u)}
jars=$cache/jars-$(cksum <"$root/scripts/java/pom.xml" | cut -d' ' -f1)

# port NAME FIRST: the port that NAME was given, or else the first free one from FIRST on.
port() {
  local port=${2:-}
  if [ ! -f "$state/$1.port" ]; then
    while listening "$port"; do port=$((port + 2)); done
    echo "$port" >"$state/$1.port"
  fi
  cat "$state/$1.port"
}

own_brokers() { [ -f "$state/kafka.port" ] && echo "127.0.0.1:$(port kafka)"; }
own_postgres() { [ -f "$state/postgres.port" ] && echo "postgres://freshet@127.0.0.1:$(port postgres)/postgres"; }
own_search() { [ -f "$state/search.port" ] && echo "http://127.0.0.1:$(port search)"; }

fetch_jars() {
  need java default-jre-headless
  [ -d "$jars" ] && return
  need mvn maven
  echo "fetching Kafka and Debezium with Maven" >&2
  mvn -B -q -f "$root/scripts/java/pom.xml" dependency:copy-dependencies -DoutputDirectory="$jars.part" >&2
  mv "$jars.part" "$jars"
}

# Succeeds if the services are to be secure, once their certificates are made. Kafka takes TLS two
# ports above its own, and three above that SASL over TLS, for `freshet` with the password `pass-word`, or for an
# unsigned token with the scope `kafka`. It also has a hosted service's policy on new topics.
certify() {
  [ -n "${FRESHET_SERVICES_SECURE:-}" ] || return 1
  [ -f "$state/both.pem" ] || make_certificates "$state"
}

kafka_is_running() {
  [ -f "$state/kafka.pid" ] && ps -ww -o args= -p "$(cat "$state/kafka.pid")" | grep -qF "$state/kafka.properties"
}

is_free() { ! listening "$1"; }

start_kafka() {
  kafka_is_running && return
  local port java=(java -cp "$jars/*:$state/classes" -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)
  port=$(port kafka "${FRESHET_SERVICES_PORT:-19092}")
  # A broker that was killed keeps its ports for a moment after `ps` has stopped showing its arguments.
  wait_for 30 "port $port to be free; if another process has taken it, run '$0 down' and try again" is_free "$port"
  cat >"$state/kafka.properties" <<END
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:$port,CONTROLLER://127.0.0.1:$((port + 1))
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$((port + 1))
log.dirs=$state/kafka
offsets.topic.replication.factor=1
offsets.topic.num.partitions=4
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=2
group.initial.rebalance.delay.ms=0
group.consumer.min.heartbeat.interval.ms=1000
group.consumer.heartbeat.interval.ms=1000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
END
  local format=(kafka.tools.StorageTool format -t ZnJlc2hldC10ZXN0LWthZg -c "$state/kafka.properties")
  if certify; then
    format+=(-S 'SCRAM-SHA-256=[name=freshet,password=pass-word]' -S 'SCRAM-SHA-512=[name=freshet,password=pass-word]')
    sed -i "s|^listeners=.*|&,SSL://127.0.0.1:$((port + 2)),SASL_SSL://127.0.0.1:$((port + 3))|" "$state/kafka.properties"
    local users='user_next="next-word"'
    [ -f "$state/without-first-user" ] || users+=' user_freshet="pass-word"'
    [ -d "$state/classes" ] || javac -cp "$jars/*" -proc:none -d "$state/classes" "$root/tests/java/HostedPolicy.java"
    cat >>"$state/kafka.properties" <<END
create.topic.policy.class.name=HostedPolicy
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location=$state/both.pem
ssl.truststore.type=PEM
ssl.truststore.location=$state/ca.pem
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required $users;
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
  unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
END
  fi
  [ -d "$state/kafka" ] || "${java[@]}" "${format[@]}" >/dev/null
  nohup "${java[@]}" -Xmx1g kafka.Kafka "$state/kafka.properties" </dev/null >"$state/kafka.log" 2>&1 &
  echo $! >"$state/kafka.pid"
  wait_for 90 "Kafka; see $state/kafka.log" listening "$port"
}

postgres_bin() {
  [ -z "${FRESHET_SERVICES_POSTGRES_BIN:-}" ] || { echo "$FRESHET_SERVICES_POSTGRES_BIN" && return; }
  local initdb
  initdb=$(find /usr/lib/postgresql -name initdb 2>/dev/null | sort -V | tail -n 1)
  initdb=${initdb:-$(command -v initdb)} && dirname "$initdb"
}

pg() {
  unprivileged "$(postgres_bin)/$1" -D "$state/postgres" "${@:2}"
}

postgres_is_running() {
  [ -d "$state/postgres" ] && pg pg_ctl status >/dev/null 2>&1
}

start_postgres() {
  postgres_bin >/dev/null || install_packages postgresql
  postgres_is_running && return
  if [ ! -f "$state/postgres/PG_VERSION" ]; then
    mkdir -p "$state/postgres"
    [ "$(id -u)" != 0 ] || chown nobody "$state/postgres"
    pg initdb -U freshet -A trust -E UTF8 --locale=C --no-sync >/dev/null
    cat >>"$state/postgres/postgresql.conf" <<END
listen_addresses = '127.0.0.1'
port = $(port postgres "${FRESHET_SERVICES_PORT:-15432}")
unix_socket_directories = ''
wal_level = logical
max_connections = 300
shared_buffers = 1GB
max_wal_size = 8GB
END
    if certify; then
      install -m 600 -o "$(stat -c %U "$state/postgres")" "$state/both.pem" "$state/postgres/"
      printf '%s\n' "ssl = on" "ssl_"{cert,key}"_file = 'both.pem'" "ssl_ca_file = '$state/ca.pem'" >>"$state/postgres/postgresql.conf"
      printf '%s\n' "host all freshet all trust" "hostssl all by_password all scram-sha-256" \
        "hostssl all by_certificate all trust clientcert=verify-ca" >"$state/postgres/pg_hba.conf"
    fi
  fi
  pg pg_ctl start -w -s -l "$state/postgres/log" </dev/null >&2
  # Hosted services often set this, which exists from version 17 on.
  if [ "$(cat "$state/postgres/PG_VERSION")" -ge 17 ]; then
    "$(postgres_bin)/psql" -Xq "$(own_postgres)" -c "ALTER ROLE freshet SET transaction_timeout = '2min'" >&2
  fi
}

search_is_running() {
  [ -f "$state/search/pid" ] && ps -ww -o args= -p "$(cat "$state/search/pid")" | grep -qF "$state/search"
}

start_search() {
  search_is_running && return
  local port home
  home=$(opensearch_home)
  need curl curl
  port=$(port search "${FRESHET_SERVICES_PORT:-19200}")
  wait_for 30 "port $port to be free; if another process has taken it, run '$0 down' and try again" is_free "$port"
  if [ ! -d "$state/search" ]; then
    mkdir -p "$state/search"
    cp -rL "$(dirname "$(find "$home" -name jvm.options | head -n 1)")" "$state/search/config"
    # These lines name files in its home folder, which several servers share.
    sed -i '/logs\//d' "$state/search/config/jvm.options"
    cat >"$state/search/config/opensearch.yml" <<END
discovery.type: single-node
network.host: 127.0.0.1
http.port: $port
transport.port: $((port + 1))
path.data: $state/search/data
path.logs: $state/search/logs
cluster.routing.allocation.disk.threshold_enabled: false
${FRESHET_SERVICES_SEARCH_SETTINGS:-}
END
    [ "$(id -u)" != 0 ] || chown -R nobody "$state/search"
  fi
  unprivileged env OPENSEARCH_JAVA_HOME="$home/lib/jvm" OPENSEARCH_JAVA_OPTS='-Xms768m -Xmx768m' \
    OPENSEARCH_PATH_CONF="$state/search/config" "$home/bin/opensearch" -d -p "$state/search/pid" \
    </dev/null >"$state/search.log" 2>&1 || die "OpenSearch did not start; see $state/search.log"
  wait_for 180 "OpenSearch; see $state/search/logs" \
    curl -fs --noproxy '*' "$(own_search)/_cluster/health?wait_for_status=yellow"
}

# is_ours GIVEN OWN: whether a FRESHET_TEST_* variable is unset, or only repeats what `env` printed.
is_ours() {
  [ -z "$1" ] || [ "$1" = "$2" ]
}

case ${1:-} in
  up)
    (umask 022 && mkdir -p "$state" "$cache")
    [ -O "$state" ] || die "$state belongs to someone else; set FRESHET_SERVICES_DIR"
    need ps procps
    fetch_jars
    if is_ours "${FRESHET_TEST_POSTGRES:-}" "$(own_postgres)"; then start_postgres; fi
    if is_ours "${FRESHET_TEST_BROKERS:-}" "$(own_brokers)"; then start_kafka; fi
    if [ "${2:-}" = search ] && is_ours "${FRESHET_TEST_SEARCH:-}" "$(own_search)"; then start_search; fi
    ;;
  down)
    if postgres_is_running; then pg pg_ctl stop -s -m immediate; fi
    if kafka_is_running; then kill -9 "$(cat "$state/kafka.pid")"; fi
    if search_is_running; then kill -9 "$(cat "$state/search/pid")"; fi
    while kafka_is_running || search_is_running; do sleep 0.1; done
    rm -rf "$state"/{kafka,postgres,search}{,.port} "$state"/kafka.{pid,log,properties} "$state/search.log"
    ;;
  env)
    brokers=${FRESHET_TEST_BROKERS:-$(own_brokers)} || die "run '$0 up' first"
    postgres=${FRESHET_TEST_POSTGRES:-$(own_postgres)} || die "run '$0 up' first"
    printf 'export %s=%q\n' FRESHET_TEST_BROKERS "$brokers" FRESHET_TEST_POSTGRES "$postgres" \
      FRESHET_TEST_JARS "$jars" FRESHET_TEST_POSTGRES_BIN "$(postgres_bin)"
    if search=${FRESHET_TEST_SEARCH:-$(own_search)}; then printf 'export FRESHET_TEST_SEARCH=%q\n' "$search"; fi
    ;;
  jars) mkdir -p "$cache" && fetch_jars && echo "$jars" ;;
  running) kafka_is_running || postgres_is_running || search_is_running ;;
  *)
    echo "usage: $0 up [search]|down|env" >&2
    exit 2
    ;;
esac
