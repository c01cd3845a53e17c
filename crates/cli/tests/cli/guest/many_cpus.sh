#!/bin/sh
# The first process of the guest with 16 CPUs.
. /sandbox/steps.sh

quietly calor record -o events.calor sh -c 'ls -l /proc/$PPID/fd | grep -c perf_event >events'
step events cat events
step crowd quietly calor record -o crowd.calor crowd 16 1600
echo "@@ crowd-info"
calor info --json crowd.calor 2>/dev/null
echo "@@ crowd-threads"
calor report --csv --sort tid crowd.calor 2>/dev/null
echo "@@ end"
poweroff -f
