"""A key for encrypted backups."""

from tests.support.prerequisites import installed
from tests.support.process import Process


def age_key(cluster):
    """The keys of the spec's [backup] that use it."""
    Process([installed("age-keygen"), "-o", cluster.folder / "backup.key"]).wait()
    recipient = Process(["age-keygen", "-y", cluster.folder / "backup.key"]).wait().stdout.strip()
    return {"encrypt_to": [recipient], "identity": {"file": "backup.key"}, "compress": True}
