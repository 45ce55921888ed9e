"""The member's log, wherever its supervisor keeps it."""

from __future__ import annotations

import contextlib
import os
import re
import time

from etcdward.agent import supervisors
from etcdward.agent.etcd import log_lines
from etcdward.agent.failure import Failure
from etcdward.agent.os import account, custody, files, logfile
from etcdward.protocol.site import Site

# Where the log stood when this agent last started the member.
marks: dict[str, str] = {}


def read(site: Site, supervisor: str | None, after: str | None, lines: int) -> tuple[list[str], str]:
    """With no `supervisor`, read the log of the one that has the member.

    Where etcd logs to a file, a panic still goes to the supervisor. A position then has a line for each.
    """
    supervisor = supervisor or next(iter(supervisors.installed(site)), None)
    if supervisor is None:
        raise Failure("no etcd is installed for this member", "Run `etcdward apply`.")
    own_after, _, file_after = (after or "").partition("\n")
    found, position = supervisors.named(supervisor).log(site, own_after or None, lines)
    if site.log_file:
        logged, offset = _read_log_file(site.log_file, file_after or None, lines)
        echoed = set(logged)
        own = [line for line in found if line not in echoed]
        # The supervisor's routine lines must not push etcd's own out.
        found = [*logged, *own[-max(lines - len(logged), lines // 2, 1) :]][-lines:] if lines else []
        position = f"{position}\n{offset}"
    return list(map(log_lines.inert, found)), position


def _read_log_file(path: str, after: str | None, lines: int) -> tuple[list[str], str]:
    parent, name = os.path.split(path)
    try:
        with custody.pinned(parent) as folder, files.open_plain(f"{folder}/{name}") as file:
            return logfile.tail(f"/proc/self/fd/{file.fileno()}", after, lines)
    except OSError:
        return [], "0"


def prepare_log_file(site: Site) -> None:
    """etcd makes neither the folder, nor the file in a folder of root's. If we cannot either, etcd will say why."""
    if not site.log_file:
        return
    parent, name = os.path.split(site.log_file)
    owner, new_folder = account.ids_of(site.user, site.user), not os.path.isdir(parent)
    with contextlib.suppress(OSError), custody.pinned(parent, create=True) as folder:
        if new_folder:
            os.chown(folder, *owner)
        with open(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            os.fchown(file.fileno(), *owner)


def since_start(site: Site, lines: int) -> list[str]:
    """Since this agent started the member, if it did."""
    supervisor = next(iter(supervisors.installed(site)), None)
    return read(site, supervisor, marks.get(supervisor), lines)[0] if supervisor else []


def mark(site: Site, supervisor: str) -> None:
    marks[supervisor] = read(site, supervisor, None, 0)[1]


def explain(site: Site, supervisor: str) -> list[str]:
    lines = read(site, supervisor, marks.get(supervisor), 400)[0]
    if not any(re.search(log_lines.FATAL, line) for line in lines):
        # The journal may lag behind the process.
        time.sleep(0.3)
        lines = read(site, supervisor, marks.get(supervisor), 400)[0]
    return log_lines.telling_lines(lines)
