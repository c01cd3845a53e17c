# Sets up a qemu guest, and has the functions for its steps. Each prints "@@ NAME" before its output.
export PATH=/sandbox:/bin:/sbin:/usr/bin:/usr/sbin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# Debian's default refuses ordinary users all perf events.
echo 2 >/proc/sys/kernel/perf_event_paranoid
# An emulated interrupt is slow, and the kernel would answer that by throttling.
echo 100 >/proc/sys/kernel/perf_cpu_time_max_percent
cd /sandbox

step() {
  echo "@@ $1"
  shift
  "$@" 2>&1
}
quietly() { "$@" >/dev/null 2>said || cat said; }
# stacks NAME [as_nobody] ARGUMENTS...: records, as the steps NAME and NAME-stacks.
stacks() {
  name=$1 user=
  shift
  [ "$1" != as_nobody ] || { user=$1 && shift; }
  step "$name" quietly $user calor record -o "$name.calor" -f 200 "$@"
  echo "@@ $name-stacks"
  calor export --format folded --weight samples --processes "$name.calor" 2>/dev/null
}
# record NAME [as_nobody] ARGUMENTS...: the same, and the step NAME-info.
record() {
  stacks "$@"
  step "$1-info" calor info --json "$1.calor"
}
# later NAME: the step NAME-later, with the stacks of a recording from 2.5 s on.
later() {
  echo "@@ $1-later"
  calor export --format folded --weight samples --processes --time 2.5, "$1.calor" 2>/dev/null
}
