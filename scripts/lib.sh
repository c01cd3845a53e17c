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
