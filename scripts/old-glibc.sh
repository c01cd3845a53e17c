# Builds against an old glibc, so that what is built also starts on RHEL 8, Ubuntu 20.04 and openEuler 20.03.
# Sourced from the root of the checkout, not run.

old_glibc=2.28
# A change of compiler would rebuild everything in the usual folder.
old_glibc_target=$PWD/target/old-glibc
# conda-forge's sysroot, and a libgcc_s that goes with it.
old_glibc_tools=$old_glibc_target/tools
old_glibc_root=$old_glibc_tools/$(uname -m)-conda-linux-gnu/sysroot

has_old_glibc() {
  [ -e "$old_glibc_tools/cc" ] || command -v micromamba >/dev/null
}

# Installs the sysroot, and a `cc` that compiles and links against it.
need_old_glibc() {
  [ ! -e "$old_glibc_tools/cc" ] || return 0
  local platform=linux-64
  [ "$(uname -m)" = x86_64 ] || platform=linux-$(uname -m)
  micromamba create -q -y -p "$old_glibc_tools" -c conda-forge "sysroot_$platform=$old_glibc" libgcc >&2
  cp "$old_glibc_tools/lib/libgcc_s.so.1" "$old_glibc_root/lib64/"
  ln -sf libgcc_s.so.1 "$old_glibc_root/lib64/libgcc_s.so"
  # Debian's gcc would still look in this machine's folders first, which -B and -L forestall.
  printf '#!/bin/sh\nroot=%q\nexec cc --sysroot="$root" -B"$root/usr/lib64" -L"$root/usr/lib64" -L"$root/lib64" "$@"\n' \
    "$old_glibc_root" >"$old_glibc_tools/cc"
  chmod +x "$old_glibc_tools/cc"
}

# cargo_for_old_glibc COMMAND ARGUMENT...
cargo_for_old_glibc() {
  need_old_glibc
  CC=$old_glibc_tools/cc cargo "$@" --target-dir "$old_glibc_target" \
    --config "target.$(uname -m)-unknown-linux-gnu.linker='$old_glibc_tools/cc'"
}

# newest_glibc FILE...: prints the newest version of glibc's symbols that they need.
newest_glibc() {
  objdump -p "$@" | sed -n 's/.* GLIBC_\([0-9.]*\)$/\1/p' | sort -V | tail -1
}
