# Runs hiperf in this shell's place, and stops it with signals, which only root may send it.
# Calor sets $folder, $verb and $timeout, and hiperf's options are the arguments.
trap '' HUP
echo $$ >$folder/pid
# Calor keeps making the file `beat`. Once it has stopped, hiperf gets ten minutes to finish its file.
(
  quiet=0
  while sleep 1; kill -0 $$; do
    if rm $folder/beat; then quiet=0; else quiet=$((quiet + 1)); fi
    [ $quiet != $timeout ] || kill -2 $$
    [ $quiet != $((timeout + 600)) ] || kill -9 $$
  done
) >/dev/null 2>&1 </dev/null &
exec hiperf $verb "$@"
