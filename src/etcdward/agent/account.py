"""The system user and group that etcd runs as."""

from __future__ import annotations

import grp
import os
import pwd

from .site import Site


def exists(user: str) -> bool:
    try:
        pwd.getpwnam(user)
        grp.getgrnam(user)
    except KeyError:
        return False
    return True


def create(site: Site, user: str) -> None:
    from .commands import run

    remedy = f"Create the system user and group {user} by hand, then run the command again."
    run(["groupadd", "--system", "--force", user], remedy)
    if not exists(user):
        shell = next(filter(os.path.exists, ("/usr/sbin/nologin", "/sbin/nologin")), "/bin/false")
        home = site.home or site.data_dir
        # /etc/passwd cannot hold a colon, and etcd never looks at its user's home.
        home = "/nonexistent" if ":" in home else home
        run(["useradd", "--system", "-g", user, "--no-create-home", "-d", home, "--shell", shell, user], remedy)
