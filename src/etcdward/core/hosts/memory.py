"""Results that are slow to work out and seldom change, kept between runs in the cache folder.

They spare a command that changes nothing the packing of the agent and the import of `cryptography`, which together
were a third of its processor time on this side.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import TypeVar

import msgspec

from etcdward.core.folders import cache_folder
from etcdward.errors import RefusedError
from etcdward.spec.named_files import open_regular
from etcdward.spec.secrets import write_private

T = TypeVar("T")


def remembered(name: str, inputs: object, kind: type[T], work: Callable[[], T]) -> T:
    """Only the latest result is kept under each name. Hosts run some as root, so only our own whole file will do."""
    path, key = cache_folder() / "results" / sha256(name.encode()).hexdigest()[:16], msgspec.msgpack.encode(inputs)
    with suppress(OSError, msgspec.DecodeError), open_regular(path) as file:
        status, check, stored = os.fstat(file.fileno()), file.read(32), file.read()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022 and check == sha256(key + stored).digest():
            return msgspec.msgpack.decode(stored, type=kind)
    stored = msgspec.msgpack.encode(result := work())
    with suppress(RefusedError):
        write_private(path, sha256(key + stored).digest() + stored)
    return result
