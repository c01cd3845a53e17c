# Runs hiperf in the background, and starts and stops it with --control. The status says whether it worked.
# Calor sets $folder, $verb, $timeout and $seconds, and hiperf's options are the arguments.
trap '' HUP PIPE
echo $$ >$folder/pid

hiperf $verb --control prepare "$@" 2>&1 | tee $folder/prepared
if ! grep -q 'control hiperf .* success' $folder/prepared; then
  # A device has one background recorder. If that is another user's, it is not ours to stop.
  ! grep -q 'service is running' $folder/prepared || echo "To end that one, run: hdc shell hiperf $verb --control stop"
  exit 1
fi

# Ours is the hiperf whose output is in the folder.
is_ours() { grep -q $folder /proc/$1/cmdline 2>/dev/null; }
recorder=
for pid in $(pidof hiperf); do
  ! is_ours $pid || recorder=$pid
done
has_ended() { [ -n "$recorder" ] && ! is_ours $recorder; }

# The file `stop` ends the recording. Calor makes it on Ctrl-C.
if hiperf $verb --control start | grep -q success; then
  echo 'Start Profiling...'
else
  echo 'hiperf did not start.'
  touch $folder/stop $folder/failed
fi
helpers=
if [ -n "$seconds" ]; then
  (sleep $seconds & trap 'kill $!; exit' TERM; wait; touch $folder/stop) >/dev/null 2>&1 &
  helpers=$!
fi
if [ -e $folder/beside.sh ] && [ ! -e $folder/stop ]; then
  (sh $folder/beside.sh & trap 'kill $!; exit' TERM; wait; touch $folder/stop) &
  helpers="$helpers $!"
fi

# Calor keeps making the file `beat` for as long as the link holds.
ticks=0 quiet=0
until [ -e $folder/stop ] || [ $quiet = $timeout ]; do
  sleep 0.1
  ticks=$((ticks + 1))
  [ $((ticks % 10)) = 0 ] || continue
  ! has_ended || break
  if rm $folder/beat 2>/dev/null; then quiet=0; else quiet=$((quiet + 1)); fi
done
has_ended || hiperf $verb --control stop >/dev/null
[ -z "$helpers" ] || kill $helpers 2>/dev/null

# `stop` returns early if the recorder is too busy to answer. It gets ten minutes to finish its file.
ticks=0
while [ -n "$recorder" ] && is_ours $recorder && [ $((ticks += 1)) -lt 3000 ]; do sleep 0.2; done
[ ! -e $folder/table ] || cat $folder/table
[ ! -e $folder/failed ]
