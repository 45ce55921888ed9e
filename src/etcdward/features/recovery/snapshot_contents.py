"""A snapshot's revision, and the version of etcd that wrote it."""

from typing import NamedTuple

from etcdward.errors import RefusedError
from etcdward.protocol import bolt
from etcdward.protocol.version import Version


class Contents(NamedTuple):
    revision: int
    # Only the line is known, so its patch is 0.
    version: Version | None


def read_snapshot(path: str) -> Contents:
    try:
        with open(path, "rb") as file:
            database = bolt.Database(file.fileno())
            return Contents(bolt.revision_of(database), _version(database))
    except bolt.DAMAGE as error:
        reason = str(error) if isinstance(error, ValueError) else "it is damaged, or is not an etcd database"
        raise RefusedError(f"{path} cannot be used: {reason}", "Use another backup. Nothing was changed.") from None


def _version(database: bolt.Database) -> Version | None:
    """A trial does not show it: 3.4 and 3.5 start on a later line's data, and ignore what they do not know.

    A downgrade, or `etcdutl migrate`, lowers one of the two marks before the other.
    """
    marks = database.find(b"cluster", b"clusterVersion"), database.find(b"meta", b"storageVersion")
    return min(filter(None, (Version.parse(m.value.decode(errors="replace")) for m in marks if m)), default=None)
