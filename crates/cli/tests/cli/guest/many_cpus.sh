#!/bin/sh
# The first process of the guest with 16 CPUs.
. /sandbox/steps.sh

step events calor record -q -o events.calor sh -c 'ls -l /proc/$PPID/fd | grep -c perf_event'
step crowd calor record -q -o crowd.calor crowd 16 1600
step crowd-info calor info --json crowd.calor
step crowd-threads calor report --csv --sort tid crowd.calor
echo "@@ end"
poweroff -f
