"""Where a member's write-ahead log is. With `wal_dir`, member/wal is a link to a folder in there.

etcd's own --wal-dir would let it start on a log without its database, or the reverse, and would delete all else in that
folder at a first start. A link keeps the two together: setting `member` aside, or putting it back, is still one rename.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from etcdward.agent.os import files

# Each is followed by a time: a log in wal_dir, a copy in `member` that is to take over, and the log that it replaced.
LOG_PREFIX, NEXT_PREFIX, ASIDE_PREFIX = "wal-", "wal.next-", "wal.set-aside-"
# An adopted member's log lies in wal_dir itself.
IN_PLACE = "."


class Target(NamedTuple):
    wal_dir: str
    name: str

    @property
    def path(self) -> str:
        return f"{self.wal_dir}/{self.name}"


def log_folder(data_dir: str) -> str:
    """A moved log counts from the moment the old one is set aside: until then that may have gone on changing."""
    usual = f"{data_dir}/member/wal"
    for name in () if os.path.lexists(usual) else files.names_in(f"{data_dir}/member"):
        if name.startswith(NEXT_PREFIX) and os.path.lexists(f"{data_dir}/{ASIDE_PREFIX}{name[len(NEXT_PREFIX) :]}"):
            return f"{data_dir}/member/{name}"
    return usual


def target_of(link: str) -> Target | None:
    """None for a folder, and for a link that someone made by hand."""
    found = os.path.islink(link) and re.fullmatch(rf"(/.+)/({LOG_PREFIX}\d{{8}}T[\dZ-]+|\.)", os.readlink(link))
    return Target(found[1], found[2]) if found else None


def wal_dir_of(data_dir: str) -> str | None:
    target = target_of(log_folder(data_dir))
    return target.wal_dir if target else None


def made_by_us(link: str) -> Target | None:
    """The service user could make a link to any other member's log."""
    target = target_of(link)
    return target if target and os.lstat(link).st_uid == os.geteuid() else None
