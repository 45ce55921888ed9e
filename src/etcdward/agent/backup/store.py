"""Places that hold backups: a folder, or an rclone destination. Each backup is ID.db and, written last, ID.json."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Union

from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, custody, files
from etcdward.agent.os.children import die_with_parent
from etcdward.protocol import segments
from etcdward.protocol.backup import BACKUP_ID, SNAPSHOT_ENDING, BackupSettings, Manifest, Unreadable
from etcdward.protocol.limits import Flags
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

CHUNK = 1 << 20
SCRATCH_PREFIX = ".scratch-"
CA_COPY = r"ca-[\w.-]+\.sealed"

# One try, as the job is retried as a whole; a destination that is down should say so in seconds.
_RCLONE_FLAGS = ("--contimeout=10s", "--timeout=60s", "--retries=1", "--low-level-retries=2", "--ask-password=false")
# rclone's own limits cover only its connections, and have run out by then.
_SILENCE_SECONDS = 300
# It says nothing while it uploads. This is a link of 2 Mbit/s.
_SLOWEST_BYTES_A_SECOND = 250_000
_NO_SUCH_FOLDER = 3
_NAMES_AT_ONCE = 500


class Folder:
    def __init__(self, path: str) -> None:
        self.path = path

    def sizes(self) -> dict[str, int]:
        found = {}
        for name in files.names_in(self.path):
            with contextlib.suppress(FileNotFoundError):
                found[name] = os.path.getsize(f"{self.path}/{name}")
        return found

    def manifest_lines(self) -> list[str]:
        names = [name for name in files.names_in(self.path) if re.fullmatch(rf"{BACKUP_ID}\.json", name)]
        return [files.read_text(path) or "" for name in names if os.path.isfile(path := f"{self.path}/{name}")]

    def read(self, name: str) -> Iterator[bytes]:
        with files.open_plain(f"{self.path}/{name}") as file:
            while chunk := file.read(CHUNK):
                yield chunk

    def put(self, source: str, name: str) -> None:
        files.make_folder(self.path, 0o700)
        # Several hosts may share the folder, so the name is not one that another could be using.
        descriptor, partial = tempfile.mkstemp(
            ".partial" if re.search(f"{SNAPSHOT_ENDING}$", name) else ".new", f"{name}.", self.path
        )
        try:
            with open(descriptor, "wb") as target, open(source, "rb") as file:
                shutil.copyfileobj(file, target, CHUNK)
                target.flush()
                os.fsync(descriptor)
                # So that reading it back reads the disk or the server.
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            files.rename(partial, f"{self.path}/{name}")
        finally:
            files.unlink(partial)

    def changes(self) -> Folder:
        return Folder(f"{self.path}/{segments.FOLDER}")

    def put_all(self, folder: str, names: Sequence[str]) -> None:
        for name in names:
            self.put(f"{folder}/{name}", name)

    @contextlib.contextmanager
    def at_hand(self, names: Sequence[str], scratch: str) -> Iterator[str]:
        """A folder on this host that has those of the files that exist."""
        yield self.path

    def delete(self, *names: str) -> None:
        for name in names:
            files.unlink(f"{self.path}/{name}")

    def sweep(self, older_than: float | None = None) -> None:
        """Delete the unfinished snapshots that a killed job left."""
        for name in files.names_in(self.path):
            with contextlib.suppress(FileNotFoundError):
                if re.fullmatch(rf"{BACKUP_ID}\.partial(\.part)?", name) and (
                    older_than is None or time.time() - os.path.getmtime(f"{self.path}/{name}") > older_than
                ):
                    self.delete(name)

    def rename(self, name: str, new_name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            files.rename(f"{self.path}/{name}", f"{self.path}/{new_name}")


class Remote:
    def __init__(self, path: str, config: str | None, environment: Flags = ()) -> None:
        self.path, self._config, self._environment = path, config, dict(environment)

    def _run(self, arguments: Sequence[str], may_be_empty: bool = False, sending: int = 0) -> Iterator[bytes]:
        program = shutil.which("rclone")
        if not program:
            remedy = "Install it on each host (apt install rclone), or name a folder in backup.to."
            raise Failure("rclone is not installed", remedy, kind="refused")
        argv = [program, *arguments, *_RCLONE_FLAGS, *([f"--config={self._config}"] if self._config else [])]
        env = {**os.environ, "HOME": pwd.getpwuid(os.geteuid()).pw_dir, **self._environment}
        # In memory, so that a full disk cannot hide the reason.
        with files.in_memory() as log:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                preexec_fn=die_with_parent(),
            )
            patience = _SILENCE_SECONDS + sending // _SLOWEST_BYTES_A_SECOND
            outcome = "failed"
            try:
                yield from _output(child, patience)
            except subprocess.TimeoutExpired:
                outcome = f"hung for {patience} s"
            finally:
                commands.end(child)
            if child.returncode != 0 and not (may_be_empty and child.returncode == _NO_SUCH_FOLDER):
                log.seek(0)
                remedy = f"Check the destination and rclone's configuration on this host: rclone lsf {self.path}"
                raise Failure(f"`rclone {arguments[0]}` {outcome} at {self.path}", remedy, _last_words(log.read()))

    def _text(self, *arguments: str, may_be_empty: bool = False, sending: int = 0) -> str:
        return b"".join(self._run(arguments, may_be_empty, sending)).decode(errors="replace")

    def sizes(self) -> dict[str, int]:
        lines = self._text("lsf", "--files-only", "--format=sp", self.path, may_be_empty=True).splitlines()
        # Someone else's file may have a line break in its name.
        return {found[2]: int(found[1]) for line in lines if (found := re.fullmatch("([0-9]{1,19});(.+)", line))}

    def manifest_lines(self) -> list[str]:
        arguments = ("cat", "--max-depth=1", "--include=*Z-*.json", self.path)
        try:
            return self._text(*arguments, may_be_empty=True).splitlines()
        except Failure as failure:
            # Another host pruned one between the listing and the reading.
            if "not found" not in " ".join(failure.evidence):
                raise
        return self._text(*arguments, may_be_empty=True).splitlines()

    def read(self, name: str) -> Iterator[bytes]:
        return self._run(["cat", f"{self.path}/{name}"])

    def put(self, source: str, name: str) -> None:
        self._send(("copyto", "--ignore-times", source, f"{self.path}/{name}"), os.path.getsize(source))

    def changes(self) -> Remote:
        return Remote(f"{self.path}/{segments.FOLDER}", self._config, tuple(self._environment.items()))

    def put_all(self, folder: str, names: Sequence[str]) -> None:
        for chosen in _filters(names):
            size = sum(os.path.getsize(f"{folder}/{name}") for name in names)
            self._send(("copy", "--no-check-dest", "--max-depth=1", *chosen, folder, self.path), size)

    @contextlib.contextmanager
    def at_hand(self, names: Sequence[str], scratch: str) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=scratch) as folder:
            for chosen in _filters(names):
                self._text("copy", "--max-depth=1", "--stats=30s", "--progress", *chosen, self.path, folder)
            yield folder

    def _send(self, arguments: Sequence[str], size: int) -> None:
        try:
            # Or rclone would first try to create the bucket, which a key that is meant for backups may not.
            self._text(*arguments, "--s3-no-check-bucket", sending=size)
        except Failure as failure:
            if "NoSuchBucket" not in " ".join(failure.evidence):
                raise
            self._text(*arguments, sending=size)

    def delete(self, *names: str) -> None:
        """By filter, which does not mind if another host was first."""
        for chosen in _filters(names):
            self._text("delete", "--max-depth=1", *chosen, self.path)

    def rename(self, name: str, new_name: str) -> None:
        self._send(("moveto", f"{self.path}/{name}", f"{self.path}/{new_name}"), 0)


Store = Union[Folder, Remote]


def _filters(names: Sequence[str]) -> Iterator[list[str]]:
    """Our names hold no wildcard."""
    for start in range(0, len(names), _NAMES_AT_ONCE):
        yield [f"--include=/{name}" for name in names[start : start + _NAMES_AT_ONCE]]


def _output(child: subprocess.Popen[bytes], patience: float) -> Iterator[bytes]:
    """Until it exits. Raises TimeoutExpired if it is silent for longer than `patience`."""
    assert child.stdout
    while select.select([child.stdout], [], [], patience)[0]:
        if not (chunk := os.read(child.stdout.fileno(), CHUNK)):
            child.wait(patience)
            return
        yield chunk
    raise subprocess.TimeoutExpired(child.args, patience)


def _last_words(log: bytes) -> list[str]:
    lines = log.decode(errors="replace").strip().splitlines()[-3:]
    # Without the time, and without what a URL may carry to log in with.
    return [re.sub(r"^[\d/]+ [\d:]+ |(?<=://)[^/\s]*@|\?[^\s\"]*=[^\s\"]*", "", line.strip()) for line in lines]


def destination(site: Site, settings: BackupSettings) -> Store:
    """Each cluster's name has a folder of its own."""
    to = (settings.to or "").rstrip("/")
    path = f"{to}{'' if to.endswith(':') else '/'}{settings.cluster}"
    if path.startswith("/"):
        return Folder(path)
    if config := settings.rclone_config:
        custody.require_out_of_reach(config, site.user, "rclone's configuration can name commands, which root runs")
    return Remote(path, config, settings.environment)


def manifest_text(manifest: Manifest) -> str:
    """One line between line ends: rclone hands over all manifests as one stream, and any may be cut off."""
    return f"\n{files.json_text(manifest)}"


def manifests(store: Store) -> list[Manifest]:
    """Oldest first. One that cannot be understood is left out, and so is never pruned."""
    found = [manifest for line in store.manifest_lines() if (manifest := files.understood(line, Manifest))]
    sizes = store.sizes() if found else {}

    def measured(manifest: Manifest) -> Manifest:
        size = sizes.get(manifest.file)
        flaw = "its snapshot is missing" if size is None else f"it has {size} bytes"
        return manifest if size == manifest.file_sums[0] else replace(manifest, damaged=flaw)

    return sorted(map(measured, found), key=lambda manifest: (manifest.time, manifest.id))


def unreadable(store: Store, readable: Sequence[Manifest]) -> list[Unreadable]:
    """The backups that `manifests` leaves out, and why."""
    names = store.sizes()
    ids = {found[1] for name in names if (found := re.fullmatch(rf"({BACKUP_ID}?)(\.json|{SNAPSHOT_ENDING})", name))}

    def problem(backup: str) -> str:
        if f"{backup}.json" not in names:
            return "it has no manifest, and may still be being written"
        with contextlib.suppress(OSError, Failure):
            if names[f"{backup}.json"] < CHUNK:
                text = b"".join(store.read(f"{backup}.json")).decode(errors="replace")
                if files.is_newer(text, 2):
                    return "it is too new: a later etcdward wrote its manifest"
        return "its manifest is damaged"

    return [Unreadable(backup, problem(backup)) for backup in sorted(ids - {each.id for each in readable})]


def drop(store: Store, manifests: Sequence[Manifest]) -> None:
    """The manifests go last, so that the next pruning finishes one that was killed."""
    store.delete(*(manifest.file for manifest in manifests))
    store.delete(*(f"{manifest.id}.json" for manifest in manifests))


def segments_in(store: Store) -> list[segments.Segment]:
    return segments.named(
        files.names_in(store.changes().path) if isinstance(store, Folder) else store.changes().sizes()
    )


def ca_copies(store: Store) -> list[str]:
    """Oldest first."""
    return sorted(name for name in store.sizes() if re.fullmatch(CA_COPY, name))
