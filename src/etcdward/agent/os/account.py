"""The system user and group that etcd runs as."""

from __future__ import annotations

import grp
import os
import pwd
from functools import lru_cache

from etcdward.agent.os.commands import run
from etcdward.protocol.site import Site


def exists(user: str) -> bool:
    try:
        pwd.getpwnam(user)
        grp.getgrnam(user)
    except KeyError:
        return False
    return True


def create(site: Site, user: str) -> None:
    remedy = f"Create the system user and group {user} by hand, then run the command again."
    run(["groupadd", "--system", "--force", user], remedy)
    if not exists(user):
        shell = next(filter(os.path.exists, ("/usr/sbin/nologin", "/sbin/nologin")), "/bin/false")
        home = site.home or site.data_dir
        # /etc/passwd cannot hold a colon, and etcd never looks at its user's home.
        home = "/nonexistent" if ":" in home else home
        run(["useradd", "--system", "-g", user, "--no-create-home", "-d", home, "--shell", shell, user], remedy)


@lru_cache(maxsize=64)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def ids_of(user: str | None, group: str | None) -> tuple[int, int]:
    return (pwd.getpwnam(user).pw_uid if user else -1, grp.getgrnam(group).gr_gid if group else -1)
