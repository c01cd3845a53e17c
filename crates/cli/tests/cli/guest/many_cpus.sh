#!/bin/sh
# The first process of the guest with 16 CPUs.
. /sandbox/steps.sh

quietly calor record -o events.calor sh -c 'ls -l /proc/$PPID/fd | grep -c perf_event >events'
step events cat events
# The threads stop by their own clocks. A thread that is preempted is also charged there for the time that its next CPU
# takes to wake, which is tens of milliseconds where 16 emulated ones share two. It would then run for less than it says.
echo -1 >/proc/sys/kernel/sched_rt_runtime_us
step crowd quietly calor record -o crowd.calor realtime crowd 16 1600
echo "@@ crowd-info"
calor info --json crowd.calor 2>/dev/null
echo "@@ crowd-threads"
calor report --csv --sort tid crowd.calor 2>/dev/null
echo "@@ end"
poweroff -f
