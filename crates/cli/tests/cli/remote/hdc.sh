#!/bin/sh
# A stand-in for hdc, with its documented quirks: the status is always 0, failures are lines that start with
# [Fail], lines end in CR LF, and double quotes do not survive. The device is the folder `device` beside it.
export DEVICE="${0%/*}/device"
say() { printf '%s\r\n' "$*"; exit 0; }
inward() { sed "s|/data/|$DEVICE/data/|g; s|/proc/sys/kernel/random/boot_id|$DEVICE/boot_id|g; s|\bkill -|$DEVICE/bin/&|g"; }
echo "$*" >>"$DEVICE/calls"
if [ "$1" = -t ]; then
  [ "$2" = KEY1 ] || say '[Fail]Not match target founded, check connect-key please'
  shift 2
fi
[ ! -e "$DEVICE/unplugged" ] || say '[Fail]ExecuteCommand need connect-key? please confirm a device by help info'
case "$1 $2" in
shell*)
  shift
  PATH="$DEVICE/bin:$PATH" env --default-signal=INT sh -c "$(printf '%s' "$*" | tr -d '"' | inward)" 2>&1 | sed -u "s|$DEVICE||g; s/\$/\r/"
  ;;
"file send")
  if grep -qI . "$3"; then inward <"$3"; else cat "$3"; fi >"$DEVICE$4" || say "[Fail]Error opening file: no such file or directory, path:$4"
  say 'FileTransfer finish, Size:1, File count = 1, time:1ms rate:1.00kB/s'
  ;;
"file recv")
  cp "$DEVICE$3" "$4" 2>/dev/null || say "[Fail]Error opening file: no such file or directory, path:$3"
  say 'FileTransfer finish, Size:1, File count = 1, time:1ms rate:1.00kB/s'
  ;;
"smode ") echo root >"$DEVICE/user" ;;
"wait ") ;;
"fport rm") say "Remove forward ruler success, ruler:$3 $4" ;;
fport*)
  # A file of the far end's name has the port that serves it. An `ark:` rule serves one connection.
  case $3 in
  ark:*@Debugger) far=$3 ;;
  ark:*) far=${3%@*}@connect ;;
  *) far=${3#localabstract:} ;;
  esac
  [ -e "$DEVICE/$far" ] || say "[Fail]$3 pid invalid"
  /usr/bin/python3 -ISc '
import os, select, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if os.fork() == 0:
    listener.settimeout(30)
    while True:
        ends = [listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))]
        try:
            while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
                ends[1 - ends.index(ready)].sendall(data)
        except ConnectionError:
            pass
        for end in ends:
            end.close()
        if sys.argv[3].startswith("ark:"):
            break
        listener.settimeout(10)
' "${2#tcp:}" "$(cat "$DEVICE/$far")" "$3" >/dev/null 2>&1
  say 'Forwardport result:OK'
  ;;
*) say 'Unknown operation command...' ;;
esac
exit 0
