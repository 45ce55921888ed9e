"""Every other etcd on the host, whatever runs it and however it was configured."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from . import data, processes
from .processes import Process

# A host that runs more than this is not helped by a longer list.
_MOST = 20


def report(member: Process | None) -> list[dict[str, Any]]:
    others = [each for each in processes.etcd_processes(in_any_network=True) if not member or each.pid != member.pid]
    # Their arguments may hold secrets.
    return [{"process": each.report(with_args=False), **_data_of(each.pid)} for each in others[:_MOST]]


def _data_of(pid: int) -> dict[str, str]:
    """From the log file that it holds open. A proxy has none."""
    with contextlib.suppress(OSError):
        for descriptor in sorted(os.listdir(f"/proc/{pid}/fd"), key=int):
            with contextlib.suppress(OSError):
                path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                if path.endswith(".wal"):
                    folder = os.path.dirname(path).removesuffix("/member/wal")
                    return {"data_dir": folder, **data.identity_in(f"/proc/{pid}/root{path}")}
    return {}
