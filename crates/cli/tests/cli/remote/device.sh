#!/bin/sh
# The programs of the stand-in device, by the name that this is run under.
cd "$DEVICE" || exit
app=$(cat app.pid 2>/dev/null)
case ${0##*/} in
whoami) cat user ;;
pidof) if [ "$1" = com.example.app ]; then echo "$app"; else cat "$1.pid" 2>/dev/null; fi ;;
netstat) for name in *PandaDebugger; do [ ! -e "$name" ] || echo "unix  2      [ ACC ]     STREAM     LISTENING     9 $app/com.example.app @$name"; done ;;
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
kill)
  # SELinux forbids the shell user to send hiperf any signal.
  if [ "$(cat user)" != root ] && grep -qs bin/hiperf "/proc/$2/cmdline"; then exit 1; fi
  kill "$@"
  exit
  ;;
esac
exit 0
