"""Reading and writing files so that a crash leaves the old content or the new, never a mix."""

from __future__ import annotations

import binascii
import contextlib
import errno
import json
import os
import re
import stat
from collections.abc import Sequence
from typing import BinaryIO, TypeVar

from etcdward.agent.os import account
from etcdward.agent.os.commands import attempt
from etcdward.agent.os.custody import pinned
from etcdward.protocol.facts import FileFact
from etcdward.protocol.limits import Pid
from etcdward.protocol.site import DER, Entry, Site
from etcdward.protocol.stored import Versioned
from etcdward.protocol.values import convert, to_builtins

# Ours are a few kilobytes. Anything far larger is someone else's, and only needs to show as different.
_READ_LIMIT = 1 << 20
# Loading the policy's patterns takes well under a second, and our folders hold few files.
_RELABEL_SECONDS = 30
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n?"
T = TypeVar("T")


def read_text(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            return file.read(_READ_LIMIT)
    except (FileNotFoundError, NotADirectoryError):
        return None


def base64_of(path: str) -> str | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return binascii.b2a_base64(file.read(_READ_LIMIT), newline=False).decode()
    return None


def understood(text: str | bytes | None, kind: type[T]) -> T | None:
    """The value of a JSON text; None unless it is of that kind. Keys that the kind does not have are passed over."""
    try:
        return convert(json.loads(text or ""), kind)
    except (ValueError, RecursionError):
        return None


def load(path: str, kind: type[T]) -> T | None:
    return understood(read_text(path), kind)


def json_text(value: object, indent: int | None = None) -> str:
    return json.dumps(to_builtins(value), indent=indent) + "\n"


def is_newer(text: str | None, known: int = 1) -> bool:
    found = understood(text, Versioned)
    return found is not None and found.format > known


def read_pid(path: str) -> int | None:
    return load(path, Pid)


def open_plain(path: str) -> BinaryIO:
    """For a name that the service user controls: a link could lead anywhere, and a pipe would never answer."""
    if not os.path.islink(path):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
        os.close(descriptor)
    raise OSError(errno.EPERM, "it is a link or a special file; put a plain file in its place", path)


def privately(path: str, flags: int) -> int:
    """An opener, for a file that only its owner may read."""
    return os.open(path, flags, 0o600)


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
    return read_text(path)


def describe(path: str, with_text: bool) -> FileFact | None:
    """A link to a folder counts as that folder: data folders are often links to another volume."""
    try:
        status = os.stat(path) if os.path.isdir(path) else os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        return FileFact("link", text=os.readlink(path))
    return FileFact(
        "folder" if stat.S_ISDIR(status.st_mode) else "file",
        stat.S_IMODE(status.st_mode),
        account.user_name(status.st_uid),
        account.group_name(status.st_gid),
        read_text(path) if with_text and stat.S_ISREG(status.st_mode) else None,
    )


def certificates_in(path: str) -> str:
    return "".join(re.findall(_CERTIFICATE, read_text(path) or "", re.DOTALL))


def write(site: Site, entries: Sequence[Entry]) -> None:
    for entry in entries:
        path, text = entry.path, entry.text
        if entry.kind == "folder":
            _write_folder(path, entry.mode, account.ids_of(entry.owner, entry.group))
            continue
        make_folder(os.path.dirname(path))
        if entry.kind == "link":
            _link(path, text or "")
            continue
        owner = account.ids_of(entry.owner, entry.group)
        # Leaving equal content alone lets a member go back to its old settings even on a full disk.
        is_binary = path.endswith(DER)
        if text is not None and (os.path.islink(path) or (base64_of if is_binary else read_text)(path) != text):
            replace(path, binascii.a2b_base64(text) if is_binary else text, entry.mode, owner)
            continue
        os.chown(path, *owner)
        os.chmod(path, entry.mode)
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
        attempt(["restorecon", *(["-R"] if recursive else []), "--", path], _RELABEL_SECONDS)


def _write_folder(path: str, mode: int, owner: tuple[int, int]) -> None:
    first_new = _first_missing(path)
    with pinned(path, create=True) as folder:
        os.chown(folder, *owner)
        os.chmod(folder, mode)
    relabel(first_new or path, recursive=bool(first_new))


def _temporary(path: str) -> str:
    # The dot keeps it from the kubelet and from monit, which load every other file in their folders.
    folder, name = os.path.split(path)
    temporary = f"{folder}/.{name}.new"
    unlink(temporary)
    return temporary


def replace(path: str, text: str | bytes, mode: int = 0o600, owner: tuple[int, int] = (-1, -1)) -> None:
    temporary = _temporary(path)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(text.encode() if isinstance(text, str) else text)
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

    if not os.path.isdir(folder):
        return
    with pinned(folder) as held:
        for path in (f"{held}/{name}" for name in names_in(held) if name.startswith(prefixes)):
            if os.path.isdir(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.unlink(path)


def remove(site: Site, paths: Sequence[str]) -> None:
    for path in paths:
        unlink(path)


def copy_file(source: str, target: str) -> None:
    """Whole or not at all, with its owner and mode. The kubelet and monit skip names that start with a dot."""
    import shutil

    folder, name = os.path.split(target)
    os.makedirs(folder, exist_ok=True)
    temporary, status = f"{folder}/.{name}.new", os.lstat(source)
    unlink(temporary)
    shutil.copy2(source, temporary, follow_symlinks=False)
    os.chown(temporary, status.st_uid, status.st_gid, follow_symlinks=False)
    if not os.path.islink(temporary):
        sync(temporary)
    rename(temporary, target)
