"""Snapshot files and the encrypted copy of the CA, as the operator's machine reads them."""

import hashlib
import json
import struct

import pytest

from etcdward.core.record import Authority
from etcdward.core.x509 import pki
from etcdward.errors import RefusedError
from etcdward.features.backup import sealing as ca_copy
from etcdward.features.backup.snapshot_file import Checker

DATABASE = struct.pack("=16xI4xI28xQ", 0xED0CDAED, 4096, 3).ljust(3 * 4096, b"\1")
SNAPSHOT = DATABASE + hashlib.sha256(DATABASE).digest()


@pytest.mark.parametrize(
    ("content", "problem", "has_checksum"),
    [
        (SNAPSHOT, None, True),
        (DATABASE, None, False),
        (SNAPSHOT[:5000] + b"\0" + SNAPSHOT[5001:], "it does not match its own checksum", True),
        (SNAPSHOT[:-1], "it is cut short, at 12319 bytes", False),
        (SNAPSHOT[:8192], "it is cut short, at 8192 bytes", False),
        (b"", "it is not an etcd snapshot", False),
    ],
    ids=["whole", "bare", "flipped", "cut", "cut at a page", "empty"],
)
def test_a_snapshot_is_judged_the_same_in_pieces_of_any_size(content, problem, has_checksum):
    for piece in (7, 4096, 1 << 20):
        checker = Checker()
        for start in range(0, len(content), piece):
            checker.feed(content[start : start + piece])
        assert (checker.problem(), checker.has_checksum) == (problem, has_checksum)
        assert checker.sha256 == hashlib.sha256(content).hexdigest()


def test_the_copy_of_the_ca_opens_only_whole_and_with_its_passphrase(tmp_path):
    key = pki.new_key()
    authority, key_text = Authority(pki.create_ca("main", key, 1e9)), pki.key_text(key)
    header, text = ca_copy.seal(authority, key_text, "digest", "caf\u00e9", 1e9)
    assert "PRIVATE" not in text and "CERTIFICATE" not in text
    assert ca_copy.unseal(text, "cafe\u0301", "it") == (authority, key_text)
    assert ca_copy.opens(header, "caf\u00e9", tmp_path) and not ca_copy.opens(header, "cafe", tmp_path)
    fields = json.loads(text)
    for change, said in (({"nonce": "A" * 16}, "is damaged"), ({"format": 2}, "newer etcdward")):
        with pytest.raises(RefusedError, match=said):
            ca_copy.unseal(json.dumps(fields | change), "caf\u00e9", "it")
