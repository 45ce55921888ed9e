"""Reading and writing files so that a crash leaves the old content or the new, never a mix."""

from __future__ import annotations

import contextlib
import errno
import grp
import json
import os
import pwd
import re
import stat
from functools import lru_cache
from typing import Any, BinaryIO

from .site import Site

# Ours are a few kilobytes. Anything far larger is someone else's, and only needs to show as different.
_READ_LIMIT = 1 << 20
# Loading the policy's patterns takes well under a second, and our folders hold few files.
_RELABEL_SECONDS = 30
# In the year 5138. A later time could not be shown as a date.
_LATEST = 1e11
PATH = re.compile("/.*")
PIDS = range(1, (1 << 22) + 1)
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n?"


def read_text(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            return file.read(_READ_LIMIT)
    except (FileNotFoundError, NotADirectoryError):
        return None


def understood(text: str | bytes | None, shape: object) -> Any:
    """The value of a JSON text; None unless it has the shape.

    A shape is a type, a value, a range, a pattern of printable text, a tuple of choices, a list of one shape for all
    items or of one for each, or a table. In a table, "name?" may be missing, "*" stands for every key, and other keys
    are let through. `float` is a time or a length of time.
    """
    try:
        value = json.loads(text or "", parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        return None
    return value if _fits(value, shape) else None


def is_newer(text: str | None, known_format: int) -> bool:
    return understood(text, {"format": range(known_format + 1, 1 << 31)}) is not None


def _finite(text: str) -> float:
    if not abs(number := float(text)) < 1e300:
        raise ValueError(text)
    return number


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, tuple):
        return any(_fits(value, choice) for choice in shape)
    if isinstance(shape, list):
        shapes = shape * len(value) if isinstance(value, list) and len(shape) == 1 else shape
        return isinstance(value, list) and len(value) == len(shapes) and all(map(_fits, value, shapes))
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(_has(value, *field) for field in shape.items())
    if isinstance(shape, re.Pattern):
        return isinstance(value, str) and value.isprintable() and bool(shape.fullmatch(value))
    if isinstance(shape, range):
        return type(value) is int and value in shape
    if shape is float:
        return type(value) in (int, float) and 0 <= value < _LATEST
    return type(value) is shape or (type(value) is type(shape) and value == shape)


def _has(table: dict[str, Any], key: str, shape: Any) -> bool:
    if key == "*":
        return all(_fits(item, shape) for item in table.values())
    name = key.removesuffix("?")
    return _fits(table[name], shape) if name in table else name != key


def read_pid(path: str) -> int | None:
    pid: int | None = understood(read_text(path), PIDS)
    return pid


def open_plain(path: str) -> BinaryIO:
    """For a name that the service user controls: a link could lead anywhere, and a pipe would never answer."""
    if not os.path.islink(path):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
        os.close(descriptor)
    raise OSError(errno.EPERM, "it is a link or a special file; put a plain file in its place", path)


def in_memory() -> BinaryIO:
    """A private file without a name. Not memfd_create, which conda's builds of Python lack."""
    import tempfile

    return tempfile.TemporaryFile(dir="/dev/shm")


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_secret(site: Site, path: str) -> str | None:
    # `open` would take a number for one of our own descriptors, and close it.
    return read_text(os.fspath(path))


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
        if entry["kind"] == "folder":
            _write_folder(path, entry["mode"], ids_of(entry["owner"], entry["group"]))
            continue
        make_folder(os.path.dirname(path))
        if entry["kind"] == "link":
            _link(path, text)
            continue
        owner = ids_of(entry["owner"], entry["group"])
        # Leaving equal content alone lets a member go back to its old settings even on a full disk.
        if text is not None and (os.path.islink(path) or read_text(path) != text):
            replace(path, text, entry["mode"], owner)
            continue
        os.chown(path, *owner)
        os.chmod(path, entry["mode"])
        relabel(path, recursive=False)


def make_folder(path: str, mode: int = 0o777) -> None:
    """With its parents, unless it is there."""
    first_new = _first_missing(path)
    os.makedirs(path, mode, exist_ok=True)
    if first_new:
        relabel(first_new)


def _first_missing(path: str) -> str | None:
    first, above = None, os.path.abspath(path)
    while not os.path.lexists(above):
        first, above = above, os.path.dirname(above)
    return first


def relabel(path: str, recursive: bool = True) -> None:
    """Restore the default SELinux label: a file is born with its folder's, and keeps that when it is renamed.

    restorecon does nothing where SELinux is off. It fails on a volume that has no labels, which must not stop a write.
    """
    if any(os.access(f"{folder}/restorecon", os.X_OK) for folder in os.get_exec_path()):
        from .commands import attempt

        attempt(["restorecon", *(["-R"] if recursive else []), "--", path], _RELABEL_SECONDS)


def _write_folder(path: str, mode: int, owner: tuple[int, int]) -> None:
    from .custody import pinned

    first_new = _first_missing(path)
    with pinned(path, create=True) as folder:
        os.chown(folder, *owner)
        os.chmod(folder, mode)
    relabel(first_new or path, recursive=bool(first_new))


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


def move(old: str, new: str) -> None:
    """`rename`, where the service user could put a link in place of a folder on the way."""
    from .custody import pinned

    with pinned(os.path.dirname(old)) as source, pinned(os.path.dirname(new)) as target:
        os.replace(f"{source}/{os.path.basename(old)}", f"{target}/{os.path.basename(new)}")
        sync(target)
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

    from .custody import pinned

    if not os.path.isdir(folder):
        return
    with pinned(folder) as held:
        for path in (f"{held}/{name}" for name in names_in(held) if name.startswith(prefixes)):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)


def remove(site: Site, paths: list[str]) -> None:
    for path in paths:
        unlink(path)
