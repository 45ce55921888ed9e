"""Sound input for each parser, and large input of the shapes on which a parser can take too long."""

import io

import msgspec

from etcdward.core.reports import PlannedStep
from etcdward.features.plans.options import Options
from etcdward.features.plans.saved import SavedPlan
from etcdward.protocol import changes
from etcdward.protocol.bolt_writing import write_snapshot
from etcdward.protocol.protobuf import field
from tests.support.mirror import CHECKOUT

MIB = 1 << 20
NOW = 1.8e9
SPEC = """name = "main"
[etcd]
version = "3.5.30"
flags = { snapshot-count = 500, quota-backend-bytes = "2GiB" }
[members]
a = { address = "10.0.0.1", wal_dir = "/fast/{name}" }
b.address = "fd00::2"
[backup]
continuous = true
keep = { hourly = 2 }
[auth.users.app]
password = { env = "PASSWORD" }
"""
CONFIG = """# etcd
name: 'a'
snapshot-count: 0x10
log-outputs: [stderr, "/var/log/a b"]
client-transport-security:
  client-cert-auth: yes
  cert-file: /a
cipher-suites:
- one
- {two: [3]}
"""


def _pair(revision, version, lease=0):
    return field(1, b"key") + field(2, 2) + field(3, revision) + field(4, version) + field(5, b"v") + field(6, lease)


def database(stored=None):
    """At revision 2."""
    file, place = io.BytesIO(), (2).to_bytes(8) + b"_" + bytes(8)
    buckets = {
        b"key": [(place, stored or _pair(2, 1, lease=9))],
        b"lease": [],
        b"meta": [(b"storageVersion", b"3.6.0")],
    }
    write_snapshot(file, buckets)
    # Without the checksum at its end, as a copy of a member's own file is.
    return file.getvalue()[:-32]


def records():
    """Revisions 3 and 4."""
    put = field(changes.EVENT, field(2, _pair(3, 2, lease=7)))
    deletion = field(changes.EVENT, field(1, 1) + field(2, field(1, b"key") + field(3, 4)))
    replies = [(changes.CHANGES, put), (changes.LEASE, field(2, 7) + field(4, 30)), (changes.LATE_CHANGES, deletion)]
    return b"".join(changes.framed(NOW, *reply) for reply in replies)


def segment(content, compress=False):
    file = io.BytesIO()
    changes.write_block(io.BytesIO(content), file, "c1", compress, [])
    return file.getvalue()


def log():
    """The records with which a first start opens its write-ahead log."""
    opening = [field(1, 4), field(1, 1) + field(3, field(1, 0xA) + field(2, 0xC1)), field(1, 5) + field(3, field(1, 0))]
    return b"".join(len(record).to_bytes(8, "little") + record for record in opening) + bytes(64)


def plan():
    steps = (PlannedStep("restart", "a", "a", "restart: a flag", True),)
    parts = ("id", "me", NOW, "etcdward.toml", tuple(SPEC.splitlines()), None, Options(replace=("b",)))
    return msgspec.json.encode(SavedPlan(1, *parts, "token", {"the members": "a"}, ("earlier",), steps))


def specs():
    return [SPEC.encode(), *(path.read_bytes() for path in sorted(CHECKOUT.glob("examples/*/*.toml")))]


def runs(size, *shapes):
    """Each shape is a beginning, something that repeats, and an end."""
    return [start + middle * (size // len(middle)) + end for start, middle, end in shapes]


def large_records():
    endless_number = b"\x08" + b"\xff" * MIB
    return [changes.framed(NOW, changes.CHANGES, endless_number), changes.RECORD.pack(NOW, 0, 0xFFFFFFFF), bytes(MIB)]


def large_configs():
    shapes = [
        (b"a", b" ", b"b"),
        (b"a: b", b" ", b"c"),
        (b"a: [", b" ", b"b"),
        (b"a: [b", b" ", b"c]"),
        (b"", b"- ", b""),
    ]
    shapes += [
        (b"a: ", b"[", b""),
        (b"a: '", b"''", b""),
        (b"", b"a:", b"b"),
        (b"a: [", b"b,", b""),
        (b"", b"a: b\n", b""),
    ]
    return runs(MIB, *shapes)


def large_specs():
    values = [(b'"', b" ", b'x"'), (b'"', b"9", b'"'), (b'"', b"a-", b'"'), (b"", b"[", b""), (b"", b" ", b"'")]
    keys = (b"name", b"etcd.version", b"etcd.source", b"backup.every", b"backup.to", b"members.a.address")
    shapes = [(key + b" = " + start, middle, end) for key in keys for start, middle, end in values]
    return runs(250_000, *shapes, (b"", b" ", b"?"), (b"", b"a", b" = 1"), (b"", b"a", b""), (b"", b"= ", b""))
