#!/bin/bash
# usage: jobs.sh PREFIX JOB [ARGUMENT...]
# What tools/dev/test-packages runs in its clean root, on the devgate that is installed under PREFIX.
set -euo pipefail
prefix=$1
PATH=$prefix/bin:$PATH
config=${prefix#/usr}/etc/devgate/devgated.toml
work=$(mktemp -d)

# A TPU v4 has one kind of reset, type 1. Perl is in every Debian root.
# shellcheck disable=SC2016
readonly two_resets='sysopen(my $tpu, "/dev/accel0", 2) or die $!;
  print ioctl($tpu, 0x4008DC00, $_) ? "allowed\n" : "refused\n" for 1, 3'

await() {
  for _ in {1..600}; do
    "$@" && return
    sleep 0.1
  done
  echo "timed out waiting for: $*" >&2
  return 1
}

start_daemon() {
  : >"$work/daemon.log"
  devgated --config "$config" 2> >(tee -a "$work/daemon.log" >&2) &
  daemon=$!
  await grep -q listening "$work/daemon.log"
}

expect_both_verdicts() { diff <(printf 'allowed\nrefused\n') -; }

job_run() {
  (($#)) || set -- perl -e "$two_resets"
  devgate run --device sim:tpu-v4 --audit "$work/audit" --readable /srv --readable "$prefix" \
    -- "$@" | expect_both_verdicts
  [[ $(grep -c '"verdict": *"deny"' "$work/audit") == 1 ]]
}

job_daemon() {
  start_daemon
  job_run
  grep 'sim:tpu-v4' "$work/daemon.log"
}

job_doctor() {
  start_daemon
  devgate doctor | tee "$work/findings"
  grep -E '^ok +daemon' "$work/findings"
  grep -E '^ok +helpers' "$work/findings"
}

job_container() {
  start_daemon
  mkdir -p "$work"/rootfs/usr
  cp -P /bin /lib /lib64 "$work/rootfs"
  cat >"$work/config.json" <<END
{"ociVersion": "1.0.2", "root": {"path": "rootfs"},
 "annotations": {"devgate.devices": "sim:tpu-v4"},
 "process": {"cwd": "/", "user": {"uid": 65534, "gid": 65534}, "noNewPrivileges": true,
             "capabilities": {}, "env": ["PATH=/usr/bin"], "args": ["perl", "/usr/local/two_resets"]},
 "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
            {"destination": "/usr", "type": "bind", "source": "/usr", "options": ["bind", "ro", "nodev"]}],
 "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "network"}],
           "readonlyPaths": ["/proc/sys", "/proc/sysrq-trigger"],
           "resources": {"devices": [{"allow": false, "access": "rwm"}]}}}
END
  echo "$two_resets" >/usr/local/two_resets
  devgate-runtime run --bundle "$work" "${work##*/}" | expect_both_verdicts
  await remove_sandboxes
}

# Listing them is what clears away the cgroups of those that have ended.
remove_sandboxes() { devgate status >/dev/null && [[ -z $(ls /run/devgate/sandboxes) ]]; }

# No systemd runs here. A stand-in records what the package asks of it, and this does the restart.
job_upgrade() {
  start_daemon
  mkfifo "$work/go"
  devgate run --device sim:tpu-v4 -- perl -e "warn 'waiting'; <STDIN>; $two_resets" \
    <>"$work/go" >"$work/verdicts" 2>"$work/errors" &
  local workload=$!
  await grep -qs waiting "$work/errors"

  echo '# mine' >>"$config"
  mkdir -p /run/systemd/system
  printf '#!/bin/sh\necho "$*" >>%s\necho enabled\n' "$work/asked" >"$work/systemctl"
  chmod +x "$work/systemctl"
  PATH=$work:$PATH dpkg --install "$@"
  diff <(printf 'restart devgated.service\nstart devgated.socket\n') \
    <(grep -oE '\b(start|restart|stop|kill) .*' "$work/asked")
  grep -x '# mine' "$config"

  kill "$daemon"
  wait "$daemon"
  start_daemon
  devgate status | grep sim:tpu-v4
  echo >"$work/go"
  wait "$workload"
  expect_both_verdicts <"$work/verdicts"
}

"job_$2" "${@:3}"
