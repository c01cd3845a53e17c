#!/bin/sh
# The first process of the guest for hardware events, the whole system and kernel settings.
. /sandbox/steps.sh

step list calor list hw raw
step stat calor stat -x, -e task-clock,hw-cpu-cycles,raw-cpu-cycles,r11,armv8_pmuv3/cpu_cycles/,raw-l1-dcache split 300
step stat-user as_nobody calor stat -x, -g cycles,task-clock --per-core split 300
step stat-shared calor stat -x, -e task-clock,r11,r11,r11,r11,r11,r11,r11,r11,r11,r11,r11,r11 split 1000

record cycles -e cycles recursion 50 100 1500
record cycles-user as_nobody -e cycles split 1500
record default split 300
# Another program's events take all the counters for part of the time.
calor stat -a -e r11,r11,r11,r11,r11,r11,r11,r11,r11,r11,r11,r11 -d 600 >/dev/null 2>&1 &
rival=$!
sleep 2
record cycles-shared -e cycles split 1000
kill $rival
wait $rival
step cycles-precise calor record -o precise.calor -f 200 -e cycles:p true
record group -g cycles,task-clock split 1000
step branches calor record -j any,u true
for user in "" as_nobody; do
  step "waits$user" quietly $user calor record -o "waits$user.calor" -f 200 --offcpu waits quarter
  step "waits$user-stacks" calor export --format folded --event off-cpu "waits$user.calor"
done

mkdir /sys/fs/cgroup/job
step cgroup-bare calor stat -G job -e cpu-clock -d 0.1
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
as_nobody phases >/dev/null &
inside=$!
echo $inside >/sys/fs/cgroup/job/cgroup.procs
recursion 5 100 100000 &
outside=$!
sleep 1
record all -a -e cpu-clock -d 1.5
record all-but -a -e cpu-clock --exclude-hiperf --exclude-process recursion sleep 1
record one-cpu -a -e cpu-clock -c 1 -d 1
step one-cpu-dump calor dump -d one-cpu.calor
record cgroup -G job -e cpu-clock -d 1
record cgroup-user as_nobody -G /sys/fs/cgroup/job -e cpu-clock -d 1
step all-user as_nobody calor record -a -d 1
step stat-all calor stat -a -x, -e cpu-clock,cycles -d 0.5
step stat-cpus calor stat -a -A -x, -e cpu-clock sleep 1
step stat-cgroup calor stat -x, -e cpu-clock,cpu-clock -G job, -d 0.5
step stat-threads calor stat -a --per-thread -x, -e task-clock -d 0.5
mkdir -p /home
# The console is a terminal, which would get only the top of each table.
calor hotspot -c 0-127 -d 3 -i 1 -o /home/hotspot_cpu -g --package --long-name >hotspot.out 2>&1
step hotspot cat hotspot.out
kill $inside $outside
step hotspot-files ls /home
step annotate calor annotate first /home/hotspot_cpu.tar

for program in hard hard-signed; do
  for case in realigned noreturn signal vdso plt fork; do
    stacks "$program-$case" as_nobody -e cpu-clock -d 1 $program $case
  done
  for case in array-above array-within alternate-stack; do
    stacks "$program-$case" as_nobody -e cpu-clock -d 4 $program $case
    later "$program-$case"
  done
done
stacks deep-signed as_nobody -d 4 recursion-signed 1000 1000 100000
later deep-signed
# An emulated stop is slow, so this engine takes few samples.
stacks ptrace-signed as_nobody --engine ptrace recursion-signed 50 100 3000
printf '\n\n' | step heap quietly as_nobody env -i XDG_CACHE_HOME=/sandbox LD_LIBRARY_PATH=/sandbox TMPDIR=/sandbox \
  ./calor record -o heap.calor --heap ./grower
for event in leaked resident; do
  step "heap-$event" calor export --format folded --event "$event-bytes" heap.calor
done
echo "@@ profile"
base64 cycles-user.calor

ulimit -l 64
step doctor as_nobody calor doctor
# The last value of a setting is the one that allows most.
as_nobody calor doctor | sed -n 's/^ *\$ sudo sysctl //p' | tr ' ' '\n' | while IFS== read -r name value; do
  echo "$value" >"/proc/sys/$(echo "$name" | tr . /)"
done
eval "$(as_nobody calor doctor | sed -n 's/^ *\$ sudo \(sh .*\)/\1/p')"
step doctor-cured as_nobody calor doctor

# The kernel rounds the size up, to over 6,000 at the least.
echo 20000 >/sys/kernel/tracing/saved_cmdlines_size
settings="/proc/sys/kernel/perf_cpu_time_max_percent /proc/sys/kernel/perf_event_max_sample_rate"
settings="$settings /sys/kernel/tracing/saved_cmdlines_size"
step settings-before cat $settings
echo "@@ settings-during"
calor record --cpu-limit 40 --cmdline-size 1024 -f 100 cat $settings 2>/dev/null
step settings-after cat $settings
echo "@@ end"
poweroff -f
