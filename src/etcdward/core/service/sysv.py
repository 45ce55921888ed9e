"""The init script of a member, with the rotation of its log and its monit check."""

from shlex import quote

from etcdward.core.record import RunConfig
from etcdward.core.service import monit
from etcdward.core.service.launcher import HEADER, launcher_files
from etcdward.protocol.site import Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member

WATCHES_FILES = False


def warnings(config: RunConfig) -> tuple[str, ...]:
    member, programs = config.member, config.platform.programs
    found = []
    if "monit" not in programs:
        lost = "the watchdog if it dies" if member.watchdog else "etcd if it dies"
        found.append(f"nothing restarts {lost}. Install the package monit, then apply again.")
    elif not member.watchdog and monit.path_of(member) != monit.DEFAULT_PATH:
        found.append(
            f"monit restarts etcd when {monit.path_of(member)} fails, which may happen for causes that a restart "
            "makes worse, such as lost quorum. Remove monit_path, or turn the watchdog on."
        )
    if "logrotate" not in programs:
        found.append(f"{layout_of(member).log} grows without limit. Install the package logrotate, then apply again.")
    return tuple(found)


def paths(member: Member) -> tuple[str, str, str]:
    service = member.service
    return f"/etc/init.d/{service}", f"/etc/monit/conf.d/{service}", f"/etc/logrotate.d/etcdward-{service}"


def files(config: RunConfig) -> tuple[Entry, ...]:
    script, check, rotation = paths(config.member)
    entries = [*launcher_files(config), Entry(script, "file", 0o755, "root", "root", _script(config.member))]
    if "monit" in config.platform.programs:
        entries.append(Entry(check, "file", 0o644, "root", "root", monit.check(config, script)))
    if "logrotate" in config.platform.programs:
        entries.append(Entry(rotation, "file", 0o644, "root", "root", _rotation(config.member)))
    return tuple(entries)


def _rotation(member: Member) -> str:
    return f"""{HEADER}
{layout_of(member).log} {{
    weekly
    maxsize 100M
    rotate 8
    compress
    missingok
    notifempty
    nodateext
    # etcd cannot reopen its standard error.
    copytruncate
}}
"""


def _script(member: Member) -> str:
    layout = layout_of(member)
    low_ports = "--inh-caps=+net_bind_service --ambient-caps=+net_bind_service" if min(member.ports) < 1024 else ""
    return f"""#!/bin/sh
{HEADER}
# chkconfig: 2345 80 20
# description: etcd member {member.name}
### BEGIN INIT INFO
# Provides:          {member.service}
# Required-Start:    $local_fs $remote_fs $network
# Required-Stop:     $local_fs $remote_fs $network
# Should-Start:      $named $time
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: etcd member {member.name}
### END INIT INFO

service={quote(member.service)}
user={quote(member.user)}
script={quote(paths(member)[0])}
launcher={quote(layout.launcher)}
defaults={quote(layout.defaults_file)}
pid_file={quote(layout.pid_file)}
log={quote(layout.log)}
host_lock={quote(layout.lock)}
metrics_port={member.metrics_port}
capabilities={quote(low_ports)}
{_BODY}"""


# agent/supervisors/sysv.py reads and removes the files under $state too.
_BODY = r"""
PATH=/usr/sbin:/usr/bin:/sbin:/bin
umask 022
state=${host_lock%.lock}
# Exists from a start until a deliberate stop. Nothing restarts etcd without it.
wanted=$state.wanted

fail() {
    printf '%s: %s\n' "$service" "$2" >&2
    exit "$1"
}

# Does not repeat itself, because monit tries again in every cycle.
note() {
    [ "$(tail -n 1 "$log")" = "$1" ] || printf '%s\n' "$1" >>"$log"
}

# Sets $born to the start time of a live process. A process ID is used again; the pair is not.
birth_of() {
    born=
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
    # shellcheck disable=SC2086 # split into fields
    set -- ${stat##*) }
    # Its ports and file locks are held until its last thread is gone.
    [ "$1" != Z ] || [ "${18}" -gt 1 ] || return 1
    born=${20}
}

# Sets $pid. No other process is ever taken for etcd, whatever the pid file says.
running() {
    { read -r pid started <"$state.process"; } 2>/dev/null && birth_of "$pid" && [ "$born" = "$started" ]
}

ended() { ! running; }

# etcd opens its metrics port when it has loaded its data, with or without a quorum.
loaded() {
    awk -v port="$(printf ':%04X$' "$metrics_port")" -v uid="$(id -u "$user")" '
        NR > 1 && $4 != "0A" { exit }
        $2 ~ port && $8 == uid { found = 1 }
        END { exit !found }' /proc/net/tcp
}

settled() { ended || loaded; }

within() {
    deadline=$(($(uptime_seconds) + $1))
    until "$2"; do
        [ "$(uptime_seconds)" -le "$deadline" ] || return 1
        sleep 0.1
    done
}

uptime_seconds() {
    read -r seconds _ </proc/uptime
    echo "${seconds%.*}"
}

need_root() {
    [ "$(id -u)" = 0 ] || fail 4 "only root may do that"
    mkdir -p "${state%/*}"
}

# One action at a time. The longest is a stop and a start, of 60 s and 20 s.
take_turn() {
    (umask 077 && touch "$state.turn" && { [ -e "$log" ] || touch "$log"; })
    exec 9<"$state.turn"
    flock -w 90 9 || fail 1 "another run of $script has not finished"
}

# etcdward and its watchdog hold this lock while they work on the member.
yield_to_etcdward() {
    (umask 077 && touch "$host_lock")
    exec 8<>"$host_lock"
    flock -n 8 || exit 0
    printf '%-4096s' '{"holder": "monit, which is restarting etcd", "yielding": true}' >&8
}

# Stays as etcd's parent, to learn how it ends. etcd does not depend on it.
keep() {
    cd / || exit
    # shellcheck disable=SC3045 # dash, bash and busybox all have these
    ulimit -n 65536 2>/dev/null || ulimit -n "$(ulimit -H -n)"
    { echo -900 >/proc/self/oom_score_adj; } 2>/dev/null
    if command -v setpriv >/dev/null; then
        # shellcheck disable=SC2086 # two options, or none
        set -- setpriv --reuid="$user" --regid="$user" --init-groups --no-new-privs $capabilities
    else
        set -- chroot --userspec="$user:$user" /
    fi
    "$@" /bin/sh "$launcher" >&2 8>&- 9>&- &
    child=$!
    birth_of "$child"
    echo "$child $born" >"$state.process"
    echo "$child" >"$pid_file"
    exec >&2 8>&- 9>&-
    wait "$child"
    code=$?
    echo "etcd (pid $child) ended with status $code"
    # Only a member that was removed from its cluster exits 0, and it must stay down.
    if [ "$code" = 0 ] && ended; then rm -f "$wanted" "$pid_file"; fi
}

spawn() {
    if running; then
        echo "$pid" >"$pid_file"
        return
    fi
    rm -f "$pid_file"
    # shellcheck source=/dev/null
    if ! { [ -r "$launcher" ] && [ -r "$defaults" ] && (. "$defaults" && [ -x "$DAEMON" ]); }; then
        note "etcdward: etcd or its settings are missing"
        fail 5 "etcd or its settings are missing. Run: etcdward apply"
    fi
    if ! refusal=$(/bin/sh "$launcher" check 2>&1); then
        note "$refusal"
        fail 6 "$refusal"
    fi
    # The pipe closes when the pid file has been written.
    { env -i PATH="$PATH" setsid /bin/sh "$script" keep </dev/null 2>>"$log" & } | cat
    # Red Hat's rc stops only the services that it finds here.
    [ ! -d /etc/rc.d/init.d ] || touch "/var/lock/subsys/$service"
}

end_process() {
    running || return 0
    kill -TERM "$pid"
    kill -CONT "$pid" 2>/dev/null
    # An open watch holds etcd's shutdown for about 8 s.
    within 30 ended && return
    note "etcd (pid $pid) ignored TERM for 30 s, and is killed"
    kill -KILL "$pid"
    within 30 ended || fail 1 "pid $pid does not end, even when killed. Look for a stalled disk."
}

start() {
    touch "$wanted"
    spawn
    if ! within 20 settled; then
        echo "$service is still loading its data (pid $pid)"
    elif running; then
        echo "$service is running (pid $pid)"
    else
        tail -n 5 "$log" >&2
        fail 1 "etcd ended as it started. See $log"
    fi
}

stop() {
    # Before the wait for our turn too, so that a restart under way goes no further.
    rm -f "$wanted"
    take_turn
    rm -f "$wanted"
    end_process
    rm -f "$pid_file" "$state.process" "$state.restarts"
    [ ! -d /etc/rc.d/init.d ] || rm -f "/var/lock/subsys/$service"
    echo "$service is stopped"
}

status() {
    if running; then
        echo "$service is running (pid $pid)"
    elif [ -e "$pid_file" ]; then
        echo "$service is dead, but $pid_file exists. See $log"
        return 1
    else
        echo "$service is not running"
        return 3
    fi
}

# The count is kept here because monit's own cap ends all monitoring, until someone turns it on again.
end_if_hung() {
    [ -e "$wanted" ] && running && loaded || return 0
    now=$(uptime_seconds)
    touch "$state.restarts"
    if [ "$(awk -v now="$now" '$1 > now - 3600' "$state.restarts" | wc -l)" -ge 3 ]; then
        note "etcd does not answer monit, but was restarted 3 times within an hour, and is left alone"
        return
    fi
    echo "$now" >>"$state.restarts"
    note "etcd (pid $pid) does not answer monit, and is restarted"
    end_process
}

resume() { [ ! -e "$wanted" ] || spawn; }

case ${1-} in
start) need_root; take_turn; start ;;
stop) need_root; stop ;;
restart | force-reload) need_root; stop; start ;;
try-restart) need_root; if running; then stop; start; fi ;;
status) status ;;
reload) fail 3 "etcd cannot reload its settings; use restart" ;;
# For etcdward and its watchdog, which hold the host's lock themselves. Neither waits for etcd to load.
launch) need_root; take_turn; touch "$wanted"; spawn ;;
resume) need_root; take_turn; resume ;;
# For monit.
revive) need_root; [ -e "$wanted" ] || exit 0; yield_to_etcdward; take_turn; resume ;;
unhang) need_root; [ -e "$wanted" ] || exit 0; yield_to_etcdward; take_turn; end_if_hung; resume ;;
keep) keep ;;
*) fail 2 "usage: $script start|stop|status|restart|try-restart|force-reload" ;;
esac
"""
