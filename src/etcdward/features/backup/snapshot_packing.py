"""Taking a snapshot out of the compression and archives that other tools put around it. Content decides, not names."""

import importlib
import io
import itertools
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from etcdward.features.backup.snapshot_file import NOT_A_SNAPSHOT, Checker, is_database

_CHUNK = 1 << 20
# A tar file's mark is in its first block.
_HEAD = 512
# A compressed snapshot in a compressed tar file in a zip file.
_MOST_LAYERS = 4
# A backup's folder has a few dozen, and tarfile remembers each.
_MOST_FILES = 10_000
# By first bytes, the program that unpacks it and the module that does. Not every Python has every module.
_COMPRESSIONS = {
    b"\x1f\x8b": ("gzip", "gzip"),
    b"BZh": ("bzip2", "bz2"),
    b"\xfd7zXZ\0": ("xz", "lzma"),
    b"\x28\xb5\x2f\xfd": ("zstd", "compression.zstd"),
}
_ZLIB = re.compile(rb"\x78[\x01\x5e\x9c\xda]")
_ENCRYPTIONS = {
    b"age-encryption.org/": "age",
    b"-----BEGIN AGE": "age",
    b"-----BEGIN PGP": "gpg",
    b"Salted__": "openssl",
}
_OTHER_COPY = "Use another copy, or see `etcdward backup list`."


class UnusableError(Exception):
    def __init__(self, cause: str, remedy: str = _OTHER_COPY) -> None:
        super().__init__(cause)
        self.remedy = remedy


class Found(NamedTuple):
    # Its name in the archive, if there is one.
    name: str
    path: Path
    checker: Checker


def find_snapshot(file: IO[bytes], path: Path, folder: Path, progress: Callable[[], None]) -> Found:
    """A plain snapshot is checked where it is. Any other is unpacked into `folder`, within the free space there."""
    plain = is_database(file.read(_HEAD))
    file.seek(0)
    if plain:
        found = Found("", path, Checker())
        for chunk in _chunks(file):
            found.checker.feed(chunk)
            progress()
    else:
        found = _Unpacking(path.name, folder, progress).only_snapshot(file)
    if problem := found.checker.problem():
        raise UnusableError(problem)
    return found


class _Unpacking:
    def __init__(self, name: str, folder: Path, progress: Callable[[], None]) -> None:
        self._name, self._folder, self._progress = name, folder, progress
        # The rest is left for whatever else writes to that disk.
        self._room = shutil.disk_usage(folder).free * 9 // 10
        self._written = self._files = 0
        self._found: list[Found] = []
        # These matter only if no snapshot is found beside them.
        self._unreadable: list[UnusableError] = []

    def only_snapshot(self, file: IO[bytes]) -> Found:
        try:
            if file.read(4) == b"PK\3\4":
                self._search_zip(file)
            else:
                file.seek(0)
                self._search(_chunks(file), "", 0)
        except UnusableError:
            raise
        # Each format has errors of its own, and some of them are in modules that may be missing.
        except Exception as error:
            remedy = f"{_OTHER_COPY} Check the space in {self._folder.parent}, too."
            raise UnusableError(f"unpacking it failed: {str(error) or type(error).__name__}", remedy) from None
        # Kubespray saves a copy of member/snap/db beside the snapshot, which alone has a checksum.
        best = [each for each in self._found if each.checker.has_checksum] or self._found
        if len(best) > 1:
            names = ", ".join(ascii(each.name) for each in best[:5])
            raise UnusableError(f"it holds {len(best)} snapshots ({names})", "Unpack it, and name one of them.")
        if not best:
            raise next(iter(self._unreadable), UnusableError(f"{NOT_A_SNAPSHOT}, nor an archive that holds one"))
        return best[0]

    def _search(self, chunks: Iterator[bytes], name: str, layer: int) -> None:
        head = b""
        while len(head) < _HEAD and (chunk := next(chunks, b"")):
            head += chunk
        whole = self._bounded(itertools.chain([head], chunks))
        if is_database(head):
            self._keep(whole, name)
        elif layer == _MOST_LAYERS:
            self._unreadable.append(UnusableError(f"it has more than the limit of {_MOST_LAYERS} layers of packing"))
        elif head.startswith(b"ustar", 257):
            self._search_tar(whole, layer)
        elif inflated := self._inflated(head, whole, name):
            self._search(inflated, name, layer + 1)

    def _inflated(self, head: bytes, whole: Iterator[bytes], name: str) -> Iterator[bytes] | None:
        for program, module in (how for mark, how in _COMPRESSIONS.items() if head.startswith(mark)):
            try:
                return _chunks(importlib.import_module(module).open(io.BufferedReader(_Stream(whole))))
            except ImportError:
                cause = f"it is compressed with {program}, which this Python cannot read"
                self._unreadable.append(UnusableError(cause, f"Unpack it with `{program} -d`, and name the result."))
        for program in (program for mark, program in _ENCRYPTIONS.items() if head.startswith(mark)):
            self._unreadable.append(
                UnusableError(f"it is encrypted with {program}", "Decrypt it, and name the result.")
            )
        # Gardener offers this one, which has no mark.
        if (name or self._name).endswith(".lzw"):
            cause = "it is compressed with LZW, which Python cannot read"
            self._unreadable.append(UnusableError(cause, "Unpack it with the tool that saved it, and name the result."))
        return _zlib_inflated(whole) if _ZLIB.match(head) else None

    def _search_zip(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                self._count_file()
                with archive.open(entry.filename) as content:
                    self._search(_chunks(content), entry.filename, 1)

    def _search_tar(self, chunks: Iterator[bytes], layer: int) -> None:
        with tarfile.open(fileobj=io.BufferedReader(_Stream(chunks)), mode="r|", bufsize=1 << 16) as archive:
            for entry in archive:
                self._count_file()
                if entry.isfile() and (content := archive.extractfile(entry)):
                    self._search(_chunks(content), entry.name, layer + 1)
        # The compression's own checksum comes after the archive's end.
        for _ in chunks:
            pass

    def _count_file(self) -> None:
        self._files += 1
        if self._files > _MOST_FILES:
            raise UnusableError(f"it holds more than the limit of {_MOST_FILES} files", "Name the snapshot alone.")

    def _keep(self, chunks: Iterator[bytes], name: str) -> None:
        found = Found(name, self._folder / f"unpacked-{len(self._found) + 1}.db", Checker())
        self._found.append(found)
        with found.path.open("wb") as file:
            for chunk in chunks:
                self._written += len(chunk)
                self._require_room(self._written)
                file.write(chunk)
                found.checker.feed(chunk)

    def _bounded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """What is passed over takes no room, but must end too."""
        size = 0
        for chunk in chunks:
            size += len(chunk)
            self._require_room(size)
            self._progress()
            yield chunk

    def _require_room(self, size: int) -> None:
        if size > self._room:
            cause = f"it unpacks to more than the {self._room >> 20} MiB that {self._folder.parent} has room for"
            raise UnusableError(cause, "Make room there, or set XDG_CACHE_HOME to a folder on a larger disk.")


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK), b"")


def _zlib_inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for chunk in chunks:
        while inflated := inflater.decompress(chunk, _CHUNK):
            yield inflated
            chunk = inflater.unconsumed_tail
        if inflater.eof:
            return
    raise EOFError("it is cut short")


class _Stream(io.RawIOBase):
    """Chunks, as the file that the standard library's readers want."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
