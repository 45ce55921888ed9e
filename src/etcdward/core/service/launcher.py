"""The settings file, and the plain shell script that guards and starts etcd. Neither needs Python."""

import re
from shlex import quote

from etcdward.core.record import RunConfig
from etcdward.protocol.site import MANAGED, Entry
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member

HEADER = f"{MANAGED} Change the spec and run `etcdward apply`; edits here are undone."
_WAL_MOUNTED = """mountpoint -q "$wal_mount" ||
    refuse "$wal_mount is not mounted. Mount it, then run: etcdward start $member\""""
_WAL_PRESENT = """is_first_start || [ ! -L "$data/member/wal" ] || [ -d "$data/member/wal" ] ||
    refuse "its write-ahead log, $(readlink "$data/member/wal"), is missing. Is that volume mounted?\""""


def launcher_files(config: RunConfig) -> tuple[Entry, ...]:
    layout = layout_of(config.member)
    return (
        Entry(layout.launcher, "file", 0o755, layout.root, layout.root, _launcher(config)),
        Entry(layout.defaults_file, "file", 0o644, layout.root, layout.root, _defaults(config)),
    )


def _defaults(config: RunConfig) -> str:
    # Quoted twice: once for the launcher's eval, and once for the double quotes around them all.
    args = "".join("  " + re.sub(r'([\\$`"])', r"\\\1", quote(arg)) + " \\\n" for arg in config.args)
    lines = [
        HEADER,
        *(f"export {name}={quote(value)}" for name, value in config.environment.items()),
        f"REQUIRE_MOUNT={quote(config.member.require_mount or '')}",
        f"DAEMON={quote(config.program)}",
        f'DAEMON_ARGS="\\\n{args}"',
    ]
    return "\n".join(lines) + "\n"


def _wal_guard(member: Member) -> str:
    if member.wal_dir is None:
        return ""
    lines = [f"wal_mount={quote(member.require_wal_mount)}", _WAL_MOUNTED] if member.require_wal_mount else []
    return "".join(f"{line}\n" for line in (*lines, _WAL_PRESENT))


def _launcher(config: RunConfig) -> str:
    layout = layout_of(config.member)
    return rf"""#!/bin/sh
{HEADER}
# Starts etcd, unless it would start without its data. `launch check` only checks.
set -ef
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
member={quote(config.member.name)}
first_start={quote(layout.first_start)}
action=${{1-start}}

refuse() {{
    printf 'etcdward: refusing to start etcd: %s\n' "$*" >&2
    exit 78
}}

# The run that wrote the file keeps it locked, so one that a killed run left behind counts for nothing.
is_first_start() {{
    [ -e "$first_start" ] && ! flock -ns 0 <"$first_start"
}}

# etcd exits when a variable repeats a flag, and would send peer traffic through a proxy.
for name in $(env | sed -n 's/^\(ETCD_[A-Za-z0-9_]*\)=.*/\1/p'); do unset "$name"; done
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY
# shellcheck source=/dev/null
. {quote(layout.defaults_file)}
eval "set -- $DAEMON_ARGS"
for arg; do
    case $arg in --data-dir=*) data=${{arg#*=}} ;; esac
done

[ ! -e {quote(layout.replaced)} ] ||
    refuse "a restore or recovery has replaced this member's cluster. See: etcdward status"
if [ -n "$REQUIRE_MOUNT" ] && ! mountpoint -q "$REQUIRE_MOUNT"; then
    refuse "$REQUIRE_MOUNT is not mounted. Mount it, then run: etcdward start $member"
fi
{_wal_guard(config.member)}set +f
has_data=
for file in "$data"/member/wal/*.wal; do
    [ ! -e "$file" ] || has_data=yes
done
if [ -z "$has_data" ]; then
    is_first_start ||
        refuse "$data holds no data. Put it back, or rebuild the member: etcdward apply --replace $member"
    while IFS= read -r arg; do set -- "$@" "$arg"; done <"$first_start"
fi

[ "$action" != check ] || exit 0
umask 077
exec "$DAEMON" "$@"
"""
