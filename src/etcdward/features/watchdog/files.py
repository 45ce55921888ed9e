"""The watchdog's settings and service files. The agent adds the program, and a launcher that names its Python."""

import json
from shlex import quote

from msgspec import to_builtins

from etcdward.core.service.launcher import HEADER
from etcdward.core.service.site import site_of
from etcdward.protocol.facts import Platform
from etcdward.protocol.site import Entry
from etcdward.protocol.watchdog import WatchdogPaths, WatchdogSettings
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member, Spec

# With no init to hold it, it runs as a detached process.
DETACHED = "process"


def init_of(member: Member, platform: Platform) -> str:
    return DETACHED if member.folder else platform.init or DETACHED


def folder_of(member: Member) -> Entry:
    layout = layout_of(member)
    return Entry(_paths(member).folder, "folder", 0o700, layout.root, layout.root)


def files(spec: Spec, member: Member, platform: Platform) -> tuple[Entry, ...]:
    """One of these may hold a secret, so none of them belongs in a step."""
    paths, root, wanted = _paths(member), layout_of(member).root, spec.watchdog
    metrics_file = wanted.metrics_dir and f"{wanted.metrics_dir}/etcdward-{spec.name}-{member.name}.prom"
    site = to_builtins(site_of(member))
    lifetime = spec.tls.seconds if spec.hosts_renew else None
    settings = WatchdogSettings(1, spec.name, wanted.enabled, wanted.hang_seconds, site, metrics_file, lifetime)
    texts = [(paths.settings, 0o600, json.dumps(to_builtins(settings), indent=1) + "\n")]
    if wanted.on_event:
        texts.append((paths.on_event, 0o600, wanted.on_event.replace("\r\n", "\n") + "\n"))
    init = init_of(member, platform)
    if init == "systemd":
        texts.append((paths.unit, 0o644, _unit(member)))
    if init == "sysv":
        texts.append((paths.script, 0o755, _script(member)))
    if init == "sysv" and "monit" in platform.programs:
        texts.append((paths.monit_check, 0o644, _monit_check(member)))
    return tuple(Entry(path, "file", mode, root, root, text) for path, mode, text in texts)


def _paths(member: Member) -> WatchdogPaths:
    return WatchdogPaths(site_of(member))


def _unit(member: Member) -> str:
    return f"""{HEADER}
# Neither this unit nor etcd's names the other: each must run whatever becomes of the other.
[Unit]
Description=etcdward watchdog of etcd member {member.name}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {_paths(member).launcher}
SyslogIdentifier={member.service}-watchdog
Restart=always
RestartSec=2
TimeoutStopSec=5
OOMScoreAdjust=-500

[Install]
WantedBy=multi-user.target
"""


def _monit_check(member: Member) -> str:
    run = f"/bin/sh {_paths(member).script}"
    return f"""{HEADER}
check process "{member.service}-watchdog" with pidfile "{_paths(member).pid_file}"
  start program = "{run} start"
  stop program = "{run} stop"
  # Not monit's own restart, which would undo a deliberate stop.
  if does not exist then exec "{run} revive" repeat every 1 cycles
"""


def _script(member: Member) -> str:
    return f"""#!/bin/sh
{HEADER}
# chkconfig: 2345 81 19
# description: etcdward watchdog of etcd member {member.name}
### BEGIN INIT INFO
# Provides:          {member.service}-watchdog
# Required-Start:    $local_fs $remote_fs
# Required-Stop:     $local_fs $remote_fs
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: etcdward watchdog of etcd member {member.name}
### END INIT INFO

service={quote(f"{member.service}-watchdog")}
folder={quote(folder_of(member).path)}
state={quote(_paths(member).run_prefix)}
{_BODY}"""


_BODY = r"""
PATH=/usr/sbin:/usr/bin:/sbin:/bin
umask 022

fail() {
    printf '%s: %s\n' "$service" "$2" >&2
    exit "$1"
}

need_root() { [ "$(id -u)" = 0 ] || fail 4 "only root may do that"; }

# Sets $pid. The watchdog writes the file itself, and refuses to run twice.
running() {
    { read -r pid <"$state.pid" && grep -qzxF "$folder/watchdog.pyz" "/proc/$pid/cmdline"; } 2>/dev/null
}

ended() { ! running; }

within() {
    tenths=$(($1 * 10))
    until "$2"; do
        [ $((tenths -= 1)) -gt 0 ] || return 1
        sleep 0.1
    done
}

start() {
    mkdir -p "${state%/*}"
    touch "$state.wanted"
    if ended; then
        [ -r "$folder/launch" ] && [ -r "$folder/watchdog.pyz" ] || fail 5 "its program is missing. Run: etcdward apply"
        setsid /bin/sh "$folder/launch" </dev/null >/dev/null 2>&1 &
        within 20 running || fail 1 "it did not start. To see why, run: sh $folder/launch"
    fi
    echo "$service is running (pid $pid)"
}

stop() {
    rm -f "$state.wanted"
    if running; then
        kill -TERM "$pid"
        within 5 ended || kill -KILL "$pid"
        within 5 ended || fail 1 "pid $pid does not end, even when killed"
    fi
    rm -f "$state.pid"
    echo "$service is stopped"
}

status() {
    if running; then
        echo "$service is running (pid $pid)"
    elif [ -e "$state.pid" ]; then
        echo "$service is dead, but $state.pid exists"
        return 1
    else
        echo "$service is not running"
        return 3
    fi
}

case ${1-} in
start) need_root; start ;;
stop) need_root; stop ;;
restart | force-reload) need_root; stop; start ;;
status) status ;;
# For monit.
revive) need_root; [ ! -e "$state.wanted" ] || start ;;
*) fail 2 "usage: $0 start|stop|status|restart|force-reload" ;;
esac
"""
