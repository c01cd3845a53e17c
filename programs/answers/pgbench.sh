#!/bin/sh
# pgbench.sh prepare|run: PostgreSQL, from the PATH, with its data and its only socket in the working folder. At scale 1,
# every transaction of pgbench updates the same row of pgbench_branches.
set -eu
export PGHOST="$PWD" PGDATABASE=postgres
[ "$1" = run ] || initdb --no-sync -A trust -D data >/dev/null
pg_ctl start -s -D data -l log -o "-c listen_addresses= -c unix_socket_permissions=0700 -k '$PWD'"
trap 'pg_ctl stop -s -D data' EXIT
if [ "$1" = run ]; then pgbench -n -c 8 -T 3; else pgbench -i -q -s 1; fi
