"""The watchdog's settings and service files. The agent adds the program, and a launcher that names its Python."""

import json
from shlex import quote

from etcdward.model.layout import Entry, layout_of
from etcdward.model.record import Platform
from etcdward.model.spec import Member, Spec
from etcdward.render.launcher import HEADER
from etcdward.render.site import site_of

SETTINGS_FORMAT = 1
# With no init to hold it, it runs as a detached process.
DETACHED = "process"


def init_of(member: Member, platform: Platform) -> str:
    return DETACHED if member.folder else platform.init or DETACHED


def folder_of(member: Member) -> Entry:
    layout = layout_of(member)
    return Entry(f"{layout.config_dir}/watchdog", "folder", 0o700, layout.root, layout.root)


def files(spec: Spec, member: Member, platform: Platform) -> tuple[Entry, ...]:
    """One of these may hold a secret, so none of them belongs in a step."""
    folder, root, name = folder_of(member).path, layout_of(member).root, f"{member.service}-watchdog"
    settings = {
        "format": SETTINGS_FORMAT,
        "cluster": spec.name,
        "watching": spec.watchdog.enabled,
        "hang_seconds": spec.watchdog.hang_seconds,
        "site": site_of(member),
    }
    if spec.watchdog.metrics_dir:
        settings["metrics_file"] = f"{spec.watchdog.metrics_dir}/etcdward-{spec.name}-{member.name}.prom"
    texts = [(f"{folder}/settings.json", 0o600, json.dumps(settings, indent=1) + "\n")]
    if spec.watchdog.on_event:
        texts.append((f"{folder}/on-event", 0o600, spec.watchdog.on_event.replace("\r\n", "\n") + "\n"))
    init = init_of(member, platform)
    if init == "systemd":
        texts.append((f"/etc/systemd/system/{name}.service", 0o644, _unit(member)))
    if init == "sysv":
        texts.append((f"/etc/init.d/{name}", 0o755, _script(member)))
    if init == "sysv" and "monit" in platform.programs:
        texts.append((f"/etc/monit/conf.d/{name}", 0o644, _monit_check(member)))
    return tuple(Entry(path, "file", mode, root, root, text) for path, mode, text in texts)


def _state_prefix(member: Member) -> str:
    return f"{layout_of(member).lock.removesuffix('.lock')}.watchdog"


def _unit(member: Member) -> str:
    return f"""{HEADER}
# Neither this unit nor etcd's names the other: each must run whatever becomes of the other.
[Unit]
Description=etcdward watchdog of etcd member {member.name}
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/sh {folder_of(member).path}/launch
SyslogIdentifier={member.service}-watchdog
Restart=always
RestartSec=2
TimeoutStopSec=5
OOMScoreAdjust=-500

[Install]
WantedBy=multi-user.target
"""


def _monit_check(member: Member) -> str:
    run = f"/bin/sh /etc/init.d/{member.service}-watchdog"
    return f"""{HEADER}
check process "{member.service}-watchdog" with pidfile "{_state_prefix(member)}.pid"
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
state={quote(_state_prefix(member))}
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
