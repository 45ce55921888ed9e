"""A host's stand-in for msgspec reads and writes the protocol's values as msgspec does."""

import json
import sys

import msgspec
import pytest

from etcdward.protocol import adopt, backup, facts, stored, watchdog
from tests.agent.test_damaged_files import LEDGER, MANIFEST, NOTE, RELEASE, STATE
from tests.agent.test_protocol import AS_ON_A_HOST
from tests.support import damage
from tests.support.process import Process

ON_A_HOST = """
import importlib, json
from etcdward.protocol.values import ValidationError, convert, to_builtins
kind = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
def read(value):
    try:
        return to_builtins(convert(value, kind))
    except ValidationError:
        return "refused"
print(json.dumps([*map(read, json.load(sys.stdin))]))
"""


@pytest.mark.parametrize(
    ("kind", "sound"),
    [
        (stored.Ledger, LEDGER),
        (stored.ReleaseManifest, RELEASE),
        (backup.Manifest, MANIFEST),
        (backup.BackupState, STATE),
        (adopt.TakeoverNote, NOTE),
        (facts.LockHolder, {"holder": "a run", "yielding": True}),
        (watchdog.JournalFile, {"format": 1, "acts": [[1.5, "restart"]], "events": []}),
    ],
)
def test_both_sides_accept_and_refuse_the_same(kind, sound):
    def read(value):
        try:
            return json.loads(json.dumps(msgspec.to_builtins(msgspec.convert(value, kind))))
        except (msgspec.ValidationError, UnicodeError):
            return "refused"

    cases = dict([("sound", sound), *damage.edits(sound)])
    command = [sys.executable, "-c", AS_ON_A_HOST + ON_A_HOST, kind.__module__, kind.__name__]
    there = json.loads(Process(command, input=json.dumps([*cases.values()]).encode()).wait().stdout)
    assert read(sound) != "refused"
    assert [what for what, found in zip(cases, there, strict=True) if found != read(cases[what])] == []
