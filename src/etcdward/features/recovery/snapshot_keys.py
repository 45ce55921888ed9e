"""Reading keys straight from a snapshot."""

from typing import NamedTuple

from etcdward.errors import RefusedError
from etcdward.protocol import bolt
from etcdward.protocol.bolt import protobuf_fields
from etcdward.protocol.version import Version

# A key of the history is a revision of 17 bytes, with one more if it marks a deletion.
_REVISION_BYTES = 17
MOST_BYTES = 256 << 20


class Stored(NamedTuple):
    value: bytes
    leased: bool


class Contents(NamedTuple):
    revision: int
    keys: dict[bytes, Stored]
    # Only the line is known, so its patch is 0.
    version: Version | None


def read_snapshot(path: str, prefix: bytes | None = None) -> Contents:
    """With a `prefix`, also the keys under it as they stood at the snapshot's revision."""
    try:
        with open(path, "rb") as file:
            database = bolt.Database(file.fileno())
            return Contents(_revision(database), {} if prefix is None else _keys(database, prefix), _version(database))
    except bolt.DAMAGE as error:
        reason = str(error) if isinstance(error, ValueError) else "it is damaged, or is not an etcd database"
        raise RefusedError(f"{path} cannot be used: {reason}", "Use another backup. Nothing was changed.") from None


def _keys(database: bolt.Database, prefix: bytes) -> dict[bytes, Stored]:
    newest: dict[bytes, Stored | None] = {}
    size = 0
    for revision, stored, _ in database.bucket(b"key", backward=True):
        fields = protobuf_fields(stored)
        key = fields.get(1, b"")
        if not isinstance(key, bytes) or not isinstance(fields.get(5, b""), bytes):
            raise ValueError("one of its keys is damaged")
        if key and key.startswith(prefix) and key not in newest:
            deleted = len(revision) > _REVISION_BYTES
            newest[key] = None if deleted else Stored(fields.get(5, b""), bool(fields.get(6)))
            size += len(stored)
        if size > MOST_BYTES:
            remedy = "Use several longer prefixes, or restore the whole backup."
            raise RefusedError(f"the keys under that prefix are more than the limit of {MOST_BYTES >> 20} MiB", remedy)
    return {key: stored for key, stored in sorted(newest.items()) if stored}


def _revision(database: bolt.Database) -> int:
    newest = next((item.key for item in database.bucket(b"key", backward=True)), b"")
    compacted = next((item.value for item in database.bucket(b"meta") if item.key == b"finishedCompactRev"), b"")
    return max(int.from_bytes(newest[:8]), int.from_bytes(compacted[:8]), 1)


def _version(database: bolt.Database) -> Version | None:
    """A trial does not show it: 3.4 and 3.5 start on a later line's data, and ignore what they do not know.

    A downgrade, or `etcdutl migrate`, lowers one of the two marks before the other.
    """
    marks = database.find(b"cluster", b"clusterVersion"), database.find(b"meta", b"storageVersion")
    return min(filter(None, (Version.parse(m.value.decode(errors="replace")) for m in marks if m)), default=None)
