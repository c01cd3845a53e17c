# Installs what the scripts need, on Debian and its relatives. Sourced, not run.

need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian. Make sure that you have the likes of: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# need_command COMMAND PACKAGE...: installs the packages unless the command came some other way.
need_command() {
  command -v "$1" >/dev/null || need_packages "${@:2}"
}

# ESLint needs Node 20.19, which Debian 12 lacks, so an older one is replaced by npm's `node` package.
need_node() {
  need_command npm nodejs npm
  if ! node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(+(a * 100 + b < 2019))'; then
    npm install --silent --no-save --prefix target/node node@22
    PATH="$PWD/target/node/node_modules/.bin:$PATH"
  fi
}

# unpack PACKAGE FOLDER: a server's package is only unpacked, because installing it would start a system service.
unpack() {
  [ ! -d "$2/usr/sbin" ] && command -v dpkg-deb >/dev/null || return 0
  mkdir -p "$2"
  (cd "$2" && apt-get download -qq "$1" && dpkg-deb -x "$1"_*.deb .)
}

need_clickhouse() {
  need_packages clickhouse-common
  unpack clickhouse-server target/clickhouse
}

need_sshd() {
  need_packages openssh-client libwrap0 libnss-wrapper
  unpack openssh-server target/openssh
}

# A current ClickHouse, as a Python library. chdb-core is chdb without its data frames.
need_chdb() {
  target/chdb/bin/python -c 'import chdb' 2>/dev/null && return
  need_packages python3-venv
  /usr/bin/python3 -m venv --clear target/chdb
  target/chdb/bin/pip install -q --no-deps 'chdb-core>=26'
}

# Many tests compare what Calor measured with what a program did, and a hypervisor that takes the CPU away for
# a few tenths of a second makes the two differ. Those that fail are named and run again, twice at most.
rust_tests() {
  local log=target/tests.log chosen=() again
  for again in true true false; do
    cargo test --workspace --locked --no-fail-fast -- "${chosen[@]}" 2>&1 | tee $log && return
    mapfile -t chosen < <(sed -n 's/^---- \([^ ]*\) stdout ----$/\1/p' $log)
    # A build error or a crash leaves a test program without its line of results.
    [ "$(grep -c '^error: test failed' $log)" = "$(grep -c '^test result: FAILED' $log)" ] || return 1
    $again && [ ${#chosen[@]} -gt 0 ] && ! grep -q '^error: doctest failed' $log || return 1
    echo "FAILED, AND RUN AGAIN: ${chosen[*]}" >&2
    chosen=(--exact "${chosen[@]}")
  done
}

# The newest Node, and a Python with `-X perf`, from conda-forge. They go where the tests' ordinary user can run
# them. Without micromamba, the tests that need them say that they were skipped.
need_new_runtimes() {
  command -v micromamba >/dev/null || return 0
  local folder="${TMPDIR:-/tmp}/calor-test-runtimes-$(id -u)"
  mkdir -p -m 755 "$folder"
  [ -O "$folder" ] || { echo "$folder belongs to someone else" >&2; return 1; }
  [ -x "$folder/env/bin/node" ] || micromamba create -q -y -p "$folder/env" -c conda-forge nodejs python=3.12
  export CALOR_RUNTIMES="$folder/env/bin"
}
