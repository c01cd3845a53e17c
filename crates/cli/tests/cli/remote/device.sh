#!/bin/sh
# The programs of the stand-in device, by the name that this is run under.
cd "$DEVICE" || exit
app=$(cat app.pid 2>/dev/null)
case ${0##*/} in
whoami) cat user ;;
pidof) [ "$1" = com.example.app ] && [ -n "$app" ] && echo "$app" ;;
netstat) for name in *PandaDebugger; do echo "unix  2      [ ACC ]     STREAM     LISTENING     9 $app/com.example.app @$name"; done ;;
param)
  case $1 in
  get) cat "$2" 2>/dev/null || echo "Get parameter \"$2\" fail! errNum is:106!" ;;
  set) echo "$3 " >"$2" && echo "Set parameter $2 $3 success" ;;
  esac
  ;;
reboot)
  rm -f app.pid
  echo again >>boot_id
  cp persist.ark.properties booted_with
  ;;
aa)
  case "$*" in
  "force-stop com.example.app") rm -f app.pid ;;
  "start -a Main -b com.example.app")
    app >/dev/null 2>&1 </dev/null &
    echo $! >app.pid
    echo 'start ability successfully.'
    ;;
  *) echo 'error: failed to start ability.' ;;
  esac
  ;;
app)
  files=data/app/el2/100/base/com.example.app/files/com.example.app signals=0
  write() { cp main.cpuprofile "$files$1.cpuprofile" && cp worker.cpuprofile "${files}_12$1.cpuprofile"; }
  case $(cat booted_with) in
  0x6505c*) trap 'signals=$((signals + 1)); [ $((signals % 2)) = 1 ] || write _$((signals / 2))' 39 ;;
  0x1705c*) trap write 39 ;;
  esac
  while sleep 0.1; [ "$(cat app.pid)" = $$ ]; do :; done
  ;;
hiperf)
  printf '[%s]' "$@" >>hiperf.log
  echo >>hiperf.log
  line="$* " output=$(printf '%s\n' "$@" | sed -n '/^-o$/{n;p;}')
  case $line in
  list*) printf 'Supported events for hardware:\n\thw-cpu-cycles\n' ;;
  *"-p 99999 "*) echo 'not exist pid 99999' ;;
  *"--control prepare"*) echo "$output" >prepared && echo 'create control hiperf sampling success.' ;;
  *"--control stop"*) cp served "$(cat prepared)" && echo 'stop sampling success.' ;;
  *--control*) echo "$3 sampling success." ;;
  stat*) printf '%24s  %-30s | %-32s | %s\n' count name comment coverage 1,000 hw-cpu-cycles '' '(100%)' ;;
  *)
    trap 'line="-d 0"' INT
    echo $$ >hiperf.pid
    echo 'Start Profiling...'
    while [ "${line#*-d }" = "$line" ] && [ -e hiperf.pid ]; do sleep 0.1; done
    for word; do case $word in *local_libs*) ls "$word" >>libraries ;; *workload.sh) sh "$word" ;; esac; done
    cp served "$output"
    echo '[ hiperf record: Captured 0.100 MB perf data. ]'
    ;;
  esac
  ;;
esac
exit 0
