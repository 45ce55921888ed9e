"""Checked archives, stored under their own hash, with one note per source that says which is its.

Every file arrives by rename, so concurrent runs need no lock. Every use hashes the archive again, so none needs fsync.
"""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from etcdward.core.folders import cache_folder

# Far longer than any download may take, so only what a killed run left behind is this old.
_ABANDONED_SECONDS = 24 * 3600


class CacheNote(msgspec.Struct, frozen=True):
    format: Literal[1]
    sha256: str
    origin: str
    # Worked out once here, and not on every host: the archive's other hashes, and each program's SHA-256.
    digests: dict[str, str] = {}


def default_cache() -> Path:
    return cache_folder() / "releases"


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(
            file, lambda: hashlib.new(algorithm, usedforsecurity=algorithm != "sha1")
        ).hexdigest()


class Slot:
    """The place in a cache for one release from one source."""

    def __init__(self, cache: Path, *identity: str) -> None:
        self._cache = cache
        self._note = cache / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.json"

    def archive(self, entry: CacheNote) -> Path:
        return self._cache / f"{entry.sha256}.tar.gz"

    def load(self) -> CacheNote | None:
        """None if the slot is empty or damaged."""
        try:
            entry = msgspec.json.decode(self._note.read_bytes(), type=CacheNote)
            return entry if file_digest(self.archive(entry)) == entry.sha256 else None
        except (OSError, ValueError):
            return None

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """A path in a private folder on the cache's file system. The folder goes when the block ends."""
        self._cache.mkdir(parents=True, exist_ok=True)
        for folder in self._cache.glob("partial-*"):
            with suppress(OSError):
                if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(folder)
        with tempfile.TemporaryDirectory(prefix="partial-", dir=self._cache) as name:
            yield Path(name).absolute() / "release.tar.gz"

    def store(self, scratch_file: Path, entry: CacheNote) -> CacheNote:
        note = scratch_file.with_name("note.json")
        note.write_bytes(msgspec.json.encode(entry))
        scratch_file.replace(self.archive(entry))
        note.replace(self._note)
        return entry
