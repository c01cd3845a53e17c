# Runs the stages of scripts/test, and sums them up. Sourced from the root of the checkout, not run.

logs=$PWD/target/test-logs
rm -rf "$logs"
mkdir -p "$logs"
touch "$logs/started" "$logs/results"
background=()

# run_stages NAME...: runs each function stage_NAME until its first error, and notes its result and its times.
# Bash ignores `set -e` in whatever a condition calls, so this must not be called from one.
run_stages() {
  local name result real user system TIMEFORMAT='%0R %0U %0S'
  for name; do
    echo "==== $name"
    echo "$name" >>"$logs/started"
    { time (set -e; "stage_$name") 2>&1 | tee "$logs/$name.log"; } 2>"$logs/$name.time"
    [ $? = 0 ] && result=ok || result=FAILED
    read -r real user system <"$logs/$name.time"
    printf '%-14s %-7s %5d s %7d s\n' "$name" $result "$real" $((user + system)) >>"$logs/results"
  done
}

# in_background COMMAND...: its output is held back until wait_for_background.
in_background() {
  local output=$logs/background-${#background[@]}
  # A background job would otherwise ignore Ctrl-C.
  (trap - INT QUIT; "$@") >"$output" 2>&1 </dev/null &
  background+=("$output")
}

wait_for_background() {
  wait
  cat "${background[@]}"
  background=()
}

# when_idle COMMAND...: from here on, this shell gets a CPU only while nothing else wants it.
when_idle() {
  chrt --idle --pid 0 $BASHPID
  "$@"
}

# Succeeds if every stage did and, in CI, if all skips are in scripts/expected-skips.
summarise() {
  local status=0 skips unexpected
  printf '\n%-14s %-7s %7s %9s\n' Stage Result Time 'CPU time'
  cat "$logs/results"
  printf '%-22s %5d s\n' all $SECONDS
  [ "$(grep -c ' ok ' "$logs/results")" = "$(wc -l <"$logs/started")" ] || status=1

  grep -hE '^ *(FAIL|TIMEOUT|SIG[A-Z]+) .*\[' "$logs"/*.log | sort -u
  # Playwright's account of a failure begins with a numbered line. Only the end of a long log may be kept.
  grep -hE -A 30 '^ +[0-9]+\) \[(chromium|firefox)\]' "$logs"/*.log | head -n 64
  skips=$(grep -ho 'SKIPPED.*' "$logs"/*.log | sort -u)
  [ -z "$skips" ] || echo "$skips"
  unexpected=$(grep -vFf <(grep -v -e '^#' -e '^$' scripts/expected-skips) <<<"$skips")
  if [ -n "${CI:-}" ] && [ -n "$unexpected" ]; then
    printf '\nCI must run these, or scripts/expected-skips must say why not:\n%s\n' "$unexpected"
    status=1
  fi
  [ $status = 0 ] || echo "FAILED. Each stage's output is in ${logs#"$PWD"/}."
  return $status
}
