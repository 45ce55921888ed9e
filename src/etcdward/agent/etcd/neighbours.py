"""Every other etcd on the host, whatever runs it and however it was configured."""

from __future__ import annotations

import contextlib
import os

from etcdward.agent.etcd import data
from etcdward.agent.os import processes
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import Neighbour

# A host that runs more than this is not helped by a longer list.
_MOST = 20
_DATABASE = "/member/snap/db"


def report(member: Process | None) -> tuple[Neighbour, ...]:
    others = [each for each in processes.etcd_processes(in_any_network=True) if not member or each.pid != member.pid]
    return tuple(map(_describe, others[:_MOST]))


def _describe(process: Process) -> Neighbour:
    """Its data is known from the files that it holds open. A proxy has none."""
    # Its arguments may hold secrets.
    pid, seen, held = process.pid, process.report(with_args=False), []
    with contextlib.suppress(OSError):
        for descriptor in sorted(os.listdir(f"/proc/{pid}/fd"), key=int):
            with contextlib.suppress(OSError):
                held.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    for log in (path for path in held if path.endswith(".wal")):
        with contextlib.suppress(OSError):
            ids = data.identity_in(f"/proc/{pid}/root{log}")
            folders = (path.removesuffix(_DATABASE) for path in held if path.endswith(_DATABASE))
            return Neighbour(seen, next(folders, os.path.dirname(log)), ids.cluster_id, ids.member_id)
    return Neighbour(seen)
