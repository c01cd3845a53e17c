# Installs what the scripts need, on Debian and its relatives. Sourced from the root of the checkout, not run.

# Tools that the machine lacks, or has in too old a version, are installed inside target/.
PATH=$PWD/target/node/node_modules/.bin:$PATH
for tools in cargo-nextest cargo-deny; do PATH=$PWD/target/tools/$tools/bin:$PATH; done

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
    hash -r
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

# Debian's Java and Python for the qemu guest. apt gets lists of its own, so the machine's are left alone.
need_arm_runtimes() {
  local folder=$PWD/target/arm-runtimes package
  [ ! -d "$folder/root" ] && command -v dpkg-deb >/dev/null || return 0
  mkdir -p "$folder/lists/partial" "$folder/unpacked"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
    -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder")
  "${apt[@]}" update
  (cd "$folder" && "${apt[@]}" download openjdk-17-jre-headless python3.11-minimal libpython3.11-minimal \
    libpython3.11-stdlib libstdc++6 zlib1g libexpat1 libffi8)
  for package in "$folder"/*.deb; do dpkg-deb -x "$package" "$folder/unpacked"; done
  mv "$folder/unpacked" "$folder/root"
}

# A current ClickHouse, as a Python library. chdb-core is chdb without its data frames.
need_chdb() {
  target/chdb/bin/python -c 'import chdb' 2>/dev/null && return
  need_packages python3-venv
  /usr/bin/python3 -m venv --clear target/chdb
  target/chdb/bin/pip install -q --no-deps 'chdb-core>=26'
}

need_memray() {
  [ ! -x target/memray/bin/memray ] || return 0
  need_packages python3-venv
  /usr/bin/python3 -m venv --clear target/memray
  target/memray/bin/pip install -q memray
}

need_py_spy() {
  [ ! -x target/py-spy/bin/py-spy ] || return 0
  need_packages python3-venv
  /usr/bin/python3 -m venv --clear target/py-spy
  target/py-spy/bin/pip install -q py-spy
}

need_pandas() {
  target/pandas/bin/python -c 'import pandas' 2>/dev/null && return
  need_packages python3-venv
  /usr/bin/python3 -m venv --clear target/pandas
  target/pandas/bin/pip install -q pandas
}

# It goes where an ordinary user can run it, since it refuses to run as root.
need_postgres() {
  local folder=$runtimes_folder/postgresql
  export CALOR_POSTGRES=$folder/usr/lib/postgresql/15/bin
  need_packages libpq5 libicu72 libxml2 libldap-2.5-0
  [ -x "$CALOR_POSTGRES/postgres" ] || unpack postgresql-15 "$folder"
}

# need_cargo_tool NAME OLDEST_VERSION: from conda-forge if there is micromamba, since compiling one takes minutes.
need_cargo_tool() {
  local version
  version=$("$1" --version 2>/dev/null | awk 'NR == 1 { print $2 }') || true
  if printf '%s\n' "$2" "$version" | sort -CV; then return; fi
  if ! command -v micromamba >/dev/null || ! micromamba create -q -y -p "$PWD/target/tools/$1" -c conda-forge "$1>=$2"; then
    cargo install --locked --root "target/tools/$1" "$1"
  fi
  hash -r
}

# What scripts/check-platforms builds for.
need_other_platforms() {
  need_packages musl-tools
  local target installed
  installed=$(rustup target list --installed)
  for target in "$(uname -m)-unknown-linux-musl" x86_64-pc-windows-gnu aarch64-apple-darwin; do
    grep -qx "$target" <<<"$installed" || rustup target add "$target"
  done
  [ -d "$(rustc --print sysroot)/lib/rustlib/src" ] || rustup component add rust-src
}

# Runtimes that are newer than Debian's, from conda-forge. Each line is a folder and its packages, so a second
# version of a runtime gets a line of its own. CALOR_RUNTIMES names the `bin` of the first, and the others are beside it.
new_runtimes=(
  "env nodejs python=3.12"
  "node18 nodejs=18"
  "node22 nodejs=22"
  "node24 nodejs=24"
  "python3.9 python=3.9"
  "python3.15 python=3.15"
  "go go-nocgo=1.26"
  "dotnet dotnet=10"
  "dotnet8 dotnet-runtime=8"
  "dotnet9 dotnet-runtime=9"
  "jdk11 openjdk=11"
  "jdk25 openjdk=25"
)
# They go where the tests' ordinary user can run them.
runtimes_folder=${TMPDIR:-/tmp}/calor-test-runtimes-$(id -u)
! command -v micromamba >/dev/null || export CALOR_RUNTIMES=$runtimes_folder/env/bin

# Without micromamba, the tests that need them say that they were skipped.
need_new_runtimes() {
  command -v micromamba >/dev/null || return 0
  mkdir -p -m 755 "$runtimes_folder"
  [ -O "$runtimes_folder" ] || { echo "$runtimes_folder belongs to someone else" >&2; return 1; }
  local line words folder
  for line in "${new_runtimes[@]}"; do
    read -ra words <<<"$line"
    folder=$runtimes_folder/${words[0]}
    [ "$(cat "$folder/calor-packages" 2>/dev/null)" != "$line" ] || continue
    micromamba create -q -y -p "$folder" -c conda-forge "${words[@]:1}"
    echo "$line" >"$folder/calor-packages"
  done
}
