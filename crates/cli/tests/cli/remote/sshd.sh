# Sets up an sshd on port $1 of loopback for the user who runs this, and an `ssh` that is configured for it.
set -e
lab=$PWD
mkdir -p far/tmp far/.local/bin
ln -s "$lab/calor" far/.local/bin/calor
cp split far/
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
# A login shell that talks, as many do.
printf '#!/bin/sh\necho Welcome\nexec /bin/sh "$@"\n' >login
echo "tester:x:$(id -u):$(id -g)::$lab/far:$lab/login" >passwd
echo "tester:x:$(id -g):" >group
cat >sshd_config <<END
ListenAddress 127.0.0.1:$1
HostKey $lab/host_key
AuthorizedKeysFile $lab/user_key.pub
PidFile none
StrictModes no
SetEnv TMPDIR=$lab/far/tmp
END
echo "LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=$lab/passwd NSS_WRAPPER_GROUP=$lab/group exec $lab/sshd -D -E $lab/sshd.log -f $lab/sshd_config" >serve.sh
echo "[127.0.0.1]:$1 $(cat host_key.pub)" >known_hosts
cat >ssh_config <<END
Host box
  HostName 127.0.0.1
  Port $1
  User tester
Host *
  IdentityFile $lab/user_key
  UserKnownHostsFile $lab/known_hosts
  BatchMode yes
END
printf '#!/bin/sh\nexec /usr/bin/ssh -F %s/ssh_config "$@"\n' "$lab" >ssh
chmod +x ssh login
