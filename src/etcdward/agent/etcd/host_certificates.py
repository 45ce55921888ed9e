"""Certificates that another program keeps on the host. Their keys are tried here, and never read out."""

from __future__ import annotations

import os
import pwd
import signal
from collections.abc import Sequence

from etcdward.agent.os import account, files, http
from etcdward.protocol.certificates import CertificateFile, HostFile
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

# Only a dead network mount takes this long.
_ACCESS_SECONDS = 5


def report(site: Site, wanted: Sequence[CertificateFile]) -> dict[str, HostFile]:
    """By path: those of `wanted`, and the CAs that the spec names."""
    found = {path: _read(path) for path in site.ca_files}
    keys = {each.cert: each.key for each in wanted}
    # Root alone uses the administrator's.
    closed = _closed(
        site.user, sorted({path for each in wanted if each.role != "admin" for path in (each.cert, each.key)})
    )
    for cert, key in keys.items():
        seen = _read(cert)
        key_problem = _unreadable(key) or (_unfit(cert, key) if seen.text else None)
        found[cert] = replace(seen, key_problem=key_problem, closed=next((p for p in (cert, key) if p in closed), None))
    return found


def _unreadable(path: str) -> str | None:
    try:
        os.stat(path)
    except OSError as error:
        return f"cannot read {path}: {error.strerror}"
    if not os.path.isfile(path):
        return f"cannot read {path}: it is not a regular file"
    if not os.access(path, os.R_OK):
        return f"cannot read {path}: Permission denied"
    if (files.read_text(path) or "").startswith("\ufeff-----"):
        return f"{path} begins with a byte order mark, which hides its first block from etcd"
    return None


def _read(path: str) -> HostFile:
    problem = _unreadable(path)
    return HostFile(problem=problem) if problem else HostFile(files.certificates_in(path))


def _unfit(cert: str, key: str) -> str | None:
    try:
        http.tls_context((cert, key))
    except OSError as error:
        if "ENCRYPTED" in (files.read_text(key) or ""):
            return f"{key} is encrypted, and etcd cannot ask for a passphrase"
        # OpenSSL turns down some weak keys that etcd accepts.
        return None if "TOO_" in str(error) else f"{key} does not hold the key of the first certificate in {cert}"
    return None


def _closed(user: str | None, paths: list[str]) -> set[str]:
    """The kernel is asked as that user, since groups and access lists count. Each bit of the exit status is a path."""
    if not (user and paths and account.exists(user)):
        return set()
    uid, gid = account.ids_of(user, user)
    groups = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
    if (child := os.fork()) == 0:
        bits = 0
        try:
            signal.alarm(_ACCESS_SECONDS)
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
            bits = sum(1 << at for at, path in enumerate(paths[:8]) if not os.access(path, os.R_OK))
        finally:
            os._exit(bits)
    bits = os.WEXITSTATUS(os.waitpid(child, 0)[1])
    return {path for at, path in enumerate(paths) if bits >> at & 1 and os.path.exists(path)}
