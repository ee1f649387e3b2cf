# shellcheck shell=bash
# Shared by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Downloads and built tools. They can be deleted at any time.
# shellcheck disable=SC2034
cache=${FRESHET_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/freshet}

die() {
  echo "error: $*" >&2
  exit 1
}

# install_packages PACKAGE...: as root on Debian or Ubuntu; anyone else is told what to install.
install_packages() {
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    die "this needs $*. Install it (on Debian: sudo apt-get install $*) and run this again."
  fi
  echo "installing $*" >&2
  { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"; } >&2
}

# need COMMAND PACKAGE
need() {
  command -v "$1" >/dev/null || install_packages "$2"
}

# conda_install FOLDER PACKAGE...
conda_install() {
  [ -d "$1/bin" ] && return
  command -v micromamba >/dev/null || die "this needs micromamba; see https://mamba.readthedocs.io"
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}" >&2
}

# Installs OpenSearch, and prints its folder. That is not in the cache, which its user cannot enter when this runs as root.
opensearch_home() {
  local home
  home=${TMPDIR:-/tmp}/freshet-opensearch-$(id -u)
  (umask 022 && conda_install "$home" opensearch=3.5.0 && mkdir -p "$home"/libexec/opensearch/{plugins,extensions}) || return
  [ -O "$home" ] || die "$home belongs to someone else; set TMPDIR"
  echo "$home"
}

# unprivileged COMMAND...: for the servers that refuse to run as root.
unprivileged() {
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

# wait_for SECONDS WHAT COMMAND...
wait_for() {
  local deadline=$((SECONDS + $1)) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    [ "$SECONDS" -lt "$deadline" ] || die "gave up waiting for $what"
    sleep 0.2
  done
}

listening() {
  (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

# make_certificates FOLDER: an authority, and one certificate for 127.0.0.1 that servers and clients both use.
make_certificates() {
  need openssl openssl
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
  "${new[@]}" -subj /CN=authority -keyout "$1/ca.key" -out "$1/ca.pem" 2>/dev/null
  "${new[@]}" -subj /CN=freshet -keyout "$1/key.pem" -out "$1/cert.pem" -CA "$1/ca.pem" -CAkey "$1/ca.key" \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
  cat "$1"/{key,cert}.pem >"$1/both.pem"
}

# at_exit COMMAND...: runs it when the script exits, before those that were given earlier.
at_exit() {
  exit_commands="$(printf '%q ' "$@") || true; ${exit_commands:-}"
  trap 'eval "$exit_commands"' EXIT
}

# use_services [search]: exports the FRESHET_TEST_* variables. Services that this starts are stopped when the script exits.
# shellcheck disable=SC2120
use_services() {
  "$root/scripts/services.sh" running || at_exit "$root/scripts/services.sh" down
  "$root/scripts/services.sh" up "$@"
  eval "$("$root/scripts/services.sh" env)"
}

# librdkafka and SQLite are compiled from source.
need_build_packages() {
  command -v cargo >/dev/null || die "this needs Rust 1.95 or later; see https://rustup.rs"
  need c++ build-essential
  need make make
  need pkg-config pkg-config
  pkg-config --exists openssl || install_packages libssl-dev
  pkg-config --exists zlib || install_packages zlib1g-dev
}

# Exports FRESHET_TEST_PYTHON, FRESHET_TEST_REGISTRY and FRESHET_TEST_CONVERTERS: Python with
# scripts/requirements.txt, the jar of a real schema registry, and the folder of its converters for Kafka Connect.
use_test_tools() {
  local python registry=apicurio-registry-app version=2.3.1.Final
  python=$cache/python-$(cksum <"$root/scripts/requirements.txt" | cut -d' ' -f1)
  if [ ! -f "$python/ready" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    python3 -m venv "$python"
    "$python/bin/pip" install -q --disable-pip-version-check -r "$root/scripts/requirements.txt" >&2
    touch "$python/ready"
  fi
  if [ ! -d "$cache/$registry" ]; then
    need mvn maven
    (cd "$cache" && mvn -B -q dependency:copy -Dartifact="io.apicurio:$registry:$version:tar.gz:all" -DoutputDirectory="$registry.part") >&2
    tar -xzf "$cache/$registry.part/$registry-$version-all.tar.gz" -C "$cache/$registry.part"
    mv "$cache/$registry.part" "$cache/$registry"
  fi
  FRESHET_TEST_CONVERTERS=$(jars_of apicurio)
  export FRESHET_TEST_CONVERTERS
  export FRESHET_TEST_PYTHON=$python/bin/python FRESHET_TEST_REGISTRY=$cache/$registry/$registry-$version-runner.jar
}

# jars_of NAME: prints a folder with the jars that scripts/java/NAME.xml depends on.
jars_of() {
  local pom=$root/scripts/java/$1.xml jars
  jars=$cache/$1-$(cksum <"$pom" | cut -d' ' -f1)
  if [ ! -d "$jars" ]; then
    need mvn maven
    mvn -B -q -f "$pom" dependency:copy-dependencies -DoutputDirectory="$jars.part" >&2 || return
    mv "$jars.part" "$jars"
  fi
  echo "$jars"
}

# Exports FRESHET_TEST_PEER: the folder of jars of the sink that the benchmarks compare with.
use_peer() {
  FRESHET_TEST_PEER=$(jars_of peer)
  export FRESHET_TEST_PEER
}

# Exports FRESHET_TEST_RELEASED: the binary of the last release, built once from this clone's history.
# A CARGO_TARGET_DIR that is set is used and kept; otherwise only the binary is kept.
use_released() {
  local commit=14126c4dd36ff2d342272f5b3d242982484d3ec8 folder target
  folder=$cache/released-${commit:0:7}
  if [ ! -x "$folder/freshet" ]; then
    need git git
    git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null ||
      die "the released version is commit ${commit:0:7}, which $root lacks. In a shallow clone, run: git fetch --unshallow. Otherwise run this from a full clone of the project."
    echo "building the released version, ${commit:0:7}; this is done once and takes about 15 minutes" >&2
    target=$(realpath -m "${CARGO_TARGET_DIR:-$folder/source/target}")
    mkdir -p "$folder/source"
    # Files get the present time, or cargo would take a newer build in a shared target folder for theirs.
    git -C "$root" archive "$commit" | tar -xm -C "$folder/source"
    (cd "$folder/source" && cargo build --release --locked --bin freshet --target-dir "$target") >&2
    cp "$target/release/freshet" "$folder/freshet.part"
    mv "$folder/freshet.part" "$folder/freshet"
    rm -rf "$folder/source"
  fi
  export FRESHET_TEST_RELEASED=$folder/freshet
}
