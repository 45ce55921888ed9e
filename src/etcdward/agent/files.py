"""Reading and writing files so that a crash leaves the old content or the new, never a mix."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import re
import stat
from functools import lru_cache
from typing import Any

from .site import Site

# Ours are a few kilobytes. Anything far larger is someone else's, and only needs to show as different.
_READ_LIMIT = 1 << 20
# Loading the policy's patterns takes well under a second, and our folders hold few files.
_RELABEL_SECONDS = 30
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n?"


def read_text(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            return file.read(_READ_LIMIT)
    except (FileNotFoundError, NotADirectoryError):
        return None


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_secret(site: Site, path: str) -> str | None:
    return read_text(path)


@lru_cache(maxsize=64)
def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def describe(path: str, with_text: bool) -> dict[str, Any] | None:
    """A link to a folder counts as that folder: data folders are often links to another volume."""
    try:
        status = os.stat(path) if os.path.isdir(path) else os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        return {"kind": "link", "text": os.readlink(path)}
    return {
        "kind": "folder" if stat.S_ISDIR(status.st_mode) else "file",
        "mode": stat.S_IMODE(status.st_mode),
        "owner": user_name(status.st_uid),
        "group": _group_name(status.st_gid),
        "text": read_text(path) if with_text and stat.S_ISREG(status.st_mode) else None,
    }


def certificates_in(path: str) -> str:
    return "".join(re.findall(_CERTIFICATE, read_text(path) or "", re.DOTALL))


def write(site: Site, entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        path, text = entry["path"], entry["text"]
        make_folder(os.path.dirname(path))
        if entry["kind"] == "link":
            _link(path, text)
            continue
        owner = ids_of(entry["owner"], entry["group"])
        # Leaving equal content alone lets a member go back to its old settings even on a full disk.
        if text is not None and (os.path.islink(path) or read_text(path) != text):
            replace(path, text, entry["mode"], owner)
            continue
        if entry["kind"] == "folder":
            make_folder(path, 0o700)
            _refuse_planted_link(path)
        os.chown(path, *owner)
        os.chmod(path, entry["mode"])
        relabel(path, recursive=False)


def make_folder(path: str, mode: int = 0o777) -> None:
    """With its parents, unless it is there."""
    first_new, above = None, os.path.abspath(path)
    while not os.path.lexists(above):
        first_new, above = above, os.path.dirname(above)
    os.makedirs(path, mode, exist_ok=True)
    if first_new:
        relabel(first_new)


def relabel(path: str, recursive: bool = True) -> None:
    """Restore the default SELinux label: a file is born with its folder's, and keeps that when it is renamed.

    restorecon does nothing where SELinux is off. It fails on a volume that has no labels, which must not stop a write.
    """
    if any(os.access(f"{folder}/restorecon", os.X_OK) for folder in os.get_exec_path()):
        from .commands import attempt

        attempt(["restorecon", *(["-R"] if recursive else []), "--", path], _RELABEL_SECONDS)


def _refuse_planted_link(path: str) -> None:
    """Whoever owns a link chooses its target, and must not have root hand that target over."""
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode) and status.st_uid not in (0, os.geteuid()):
        raise PermissionError(f"{path} is a link made by {user_name(status.st_uid)}; only root's links are followed")


def ids_of(user: str | None, group: str | None) -> tuple[int, int]:
    return (pwd.getpwnam(user).pw_uid if user else -1, grp.getgrnam(group).gr_gid if group else -1)


def _temporary(path: str) -> str:
    # The dot keeps it from the kubelet and from monit, which load every other file in their folders.
    folder, name = os.path.split(path)
    temporary = f"{folder}/.{name}.new"
    unlink(temporary)
    return temporary


def replace(path: str, text: str, mode: int = 0o600, owner: tuple[int, int] = (-1, -1)) -> None:
    temporary = _temporary(path)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
        rename(temporary, path)
    except OSError as error:
        unlink(temporary)
        raise OSError(error.errno, error.strerror, path) from error


def _link(path: str, target: str) -> None:
    temporary = _temporary(path)
    os.symlink(target, temporary)
    if os.path.isfile(path) and not os.path.islink(path):
        # A program that someone installed by hand.
        os.rename(path, f"{path}.before-etcdward")
    rename(temporary, path)


def rename(old: str, new: str) -> None:
    os.replace(old, new)
    sync(os.path.dirname(new))
    relabel(new)


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def unlink(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def discard(folder: str, *prefixes: str) -> None:
    """Delete all in the folder whose name starts with one of the prefixes."""
    import shutil

    for path in (f"{folder}/{name}" for name in names_in(folder) if name.startswith(prefixes)):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def remove(site: Site, paths: list[str]) -> None:
    for path in paths:
        unlink(path)
