"""Whatever a host reports or has stored, the operator gets an answer or a named error, and never a traceback."""

import hashlib
import json
import ssl
import struct
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest

from etcdward import Cluster
from etcdward.agent.etcd import throwaway
from etcdward.cli import text
from etcdward.core.hosts import connection, reach
from etcdward.core.hosts.facts import read_facts, read_record
from etcdward.core.times import timestamp
from etcdward.core.x509 import pki
from etcdward.errors import EtcdwardError, HostLostError, RefusedError
from etcdward.features.backup import fetching, newest_keys
from etcdward.features.backup import sealing as ca_copy
from etcdward.features.backup.archive import Archive
from etcdward.features.recovery.snapshot_contents import read_snapshot
from etcdward.protocol.backup import Manifest
from etcdward.protocol.facts import Data, Report
from etcdward.spec.model import Member, Ssh
from tests.simulation.agent import Agent
from tests.simulation.host import PKI, RECORD
from tests.simulation.scenarios import founded, spec_of
from tests.simulation.world import Operator
from tests.support import damage

SPEC = spec_of("abc", tls="auto")
MEMBER = Member("a", "127.0.0.1", "local", "process", folder="/unused")


def look(sim):
    """What `status`, `cert list` and `plan` print."""
    cluster = Cluster(SPEC, world=Operator(sim, "operator", SPEC, {}, set()))
    status, certificates = cluster.status(), cluster.certificates()
    return text.status(status), msgspec.json.encode([status, certificates]), text.plan(cluster.plan(), diffs=True)


def some_of_each(found):
    """The damage reached both past the reader and into its refusals."""
    return {isinstance(outcome, Exception) for outcome in found.values()} == {True, False}


def sound_record():
    record = json.loads(founded(SPEC).host("a").files[RECORD])
    record["charter"]["applied"]["spec"] = {}
    names = dict.fromkeys(("token", "asked", "source", "sha256", "author"), "x")
    last = {"kind": "restore", "floor": 1, "founders": [], "fenced": [], "time": 1.8e9, **names}
    # Newer than the other hosts' copies, so that this is the one that counts.
    record["charter"] |= {"last_procedure": last, "serial": 99}
    return record


def look_with_record(stored):
    sim = founded(SPEC).copy(0)
    sim.host("a").files[RECORD] = stored
    return look(sim)


def test_any_record_is_used_or_refused():
    assert some_of_each(damage.outcomes(damage.texts(sound_record(), 300), look_with_record, EtcdwardError))


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record["charter"]["authority"]["signer"].update(pem="?"),
        lambda record: record["charter"]["authority"]["signer"].update(not_after=1e18),
        lambda record: record["charter"]["last_procedure"].update(time=1e18),
        lambda record: record["good"]["member"].update(folder="/srv"),
        lambda record: record["good"]["member"].update(supervisor="auto"),
    ],
)
def test_a_record_of_the_right_shape_that_cannot_be_true_is_called_damaged(edit):
    edit(record := sound_record())
    report = Report(Data("absent"), record_text=json.dumps(record))
    assert read_facts(SPEC.members[0], report).damaged[RECORD].startswith("it cannot be read: ")


@pytest.fixture
def reporting(monkeypatch):
    """A sound report, and a way to look at the cluster while host a gives another."""
    observe, sim = Agent.report, founded(SPEC).copy(0)

    def look_with(report):
        monkeypatch.setattr(Agent, "report", lambda own, dial: report if own.host.name == "a" else observe(own))
        return look(founded(SPEC).copy(0))

    return msgspec.json.decode(msgspec.json.encode(observe(Agent(sim.etcd, sim.host("a"), SPEC.members[0])))), look_with


def test_any_report_is_used_or_refused(reporting):
    sound, look_with = reporting
    # No lone surrogate gets through the connection.
    cases = (case for case in damage.edits(sound, 300) if "ud800" not in case[0])
    assert some_of_each(damage.outcomes(cases, look_with, EtcdwardError))


@pytest.mark.parametrize(
    "edit",
    [
        lambda report: None,
        lambda report: {},
        lambda report: report | {"record_text": []},
        lambda report: report | {"machine": report["machine"] | {"owned": ["?"]}},
        lambda report: report | {"process": report["process"] | {"argv": []}},
        lambda report: report | {"process": report["process"] | {"supervisor": "?"}},
    ],
)
def test_a_report_that_cannot_be_true_is_blamed_on_its_host(reporting, edit):
    sound, look_with = reporting
    with pytest.raises(EtcdwardError, match="a: the agent's report makes no sense"):
        look_with(edit(sound))


@pytest.mark.filterwarnings("ignore")
def test_a_certificate_with_any_byte_changed_is_read_or_counts_as_none():
    leaf = founded(SPEC).host("a").shown[f"{PKI}/server.pem"]["text"]
    der = ssl.PEM_cert_to_DER_cert(pki.read_certificates(leaf)[0].pem)
    cas = frozenset({read_record(SPEC.members[0], founded(SPEC).host("a").files[RECORD]).cluster.authority.signer})
    flips = ((at, bit) for at in range(len(der)) for bit in (1, 2, 16, 128))
    changed = {f"byte {at} ^ {bit}": der[:at] + bytes([der[at] ^ bit]) + der[at + 1 :] for at, bit in flips}
    pems = ((what, ssl.DER_cert_to_PEM_cert(each)) for what, each in changed.items())
    found = damage.outcomes(pems, lambda pem: (len(pki.read_certificates(pem)), bool(pki.read_leaf(pem, cas))))
    assert set(found.values()) == {(0, False), (1, True)}


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """Makes a request of a stand-in for the agent, which prints these bytes."""
    output = tmp_path / "output"
    script = """grep -aq '"download":true}$'; cat "$0" """
    monkeypatch.setattr(reach, "agent_command", lambda *_: ["sh", "-c", script, str(output)])

    def call(printed):
        damage.store(output, printed)
        link = connection.Connection(MEMBER, Ssh())
        try:
            return link.call("observe", {"download": lambda chunk: None}, lambda: 300)
        finally:
            link.close()

    return call


def test_any_reply_gives_a_result_or_a_named_error(ask):
    reply = {"result": {"a": 1}, "error": {"message": "m", "remedy": "r", "evidence": ["e"], "kind": "retry"}}
    whole = [(what, f"@etcdward {line}\n".encode()) for what, line in damage.texts(reply, 60)]
    framed = damage.scrambled('Welcome\n@etcdward-bytes 3\nabc\n@etcdward {"result": "é"}\n'.encode(), 80)
    assert some_of_each(damage.outcomes([*whole, *framed], ask, EtcdwardError))


@pytest.mark.parametrize("reply", [b'{"result": "hunter2"', b'{"result": "hunter2\xff"}'])
def test_a_garbled_reply_ends_the_connection_and_is_not_quoted(ask, reply):
    with pytest.raises(HostLostError, match="garbled") as lost:
        ask(b"@etcdward %b\n" % reply)
    assert "hunter2" not in str(lost.value)


def test_a_frame_without_a_length_is_noise(ask):
    assert ask(b'@etcdward-bytes many\n@etcdward {"result": 1}\n') == 1


def test_any_manifest_beside_a_snapshot_is_used_or_passed_over(tmp_path):
    content = database()
    snapshot = tmp_path / "copy.db"
    snapshot.write_bytes(content)
    sound = Manifest(
        "20270115T080000Z-a", 1.8e9, "a", "main", "c1", "3.5.30", 1, 1, 1, 1, 1, hashlib.sha256(content).hexdigest()
    )

    def taken(stored):
        damage.store(snapshot.with_suffix(".json"), stored)
        manifest = fetching.fetch(None, None, str(snapshot), tmp_path, lambda event: None).manifest
        return manifest and timestamp(manifest.time)

    assert {None, timestamp(sound.time)} <= {*damage.outcomes(damage.texts(msgspec.to_builtins(sound)), taken).values()}


def test_any_copy_of_the_ca_is_opened_or_refused(monkeypatch):
    # scrypt takes a third of a second by design.
    monkeypatch.setattr(ca_copy, "_derive", lambda words, salt: (hashlib.sha256(salt.encode()).digest(), "check"))
    authority = read_record(SPEC.members[0], founded(SPEC).host("a").files[RECORD]).cluster.authority
    sealed = json.loads(ca_copy.seal(authority, "key", "digest", "words", 1e9)[1])
    found = damage.outcomes(damage.texts(sealed), lambda stored: ca_copy.unseal(stored, "words", "it"), RefusedError)
    assert {each for each in found.values() if not isinstance(each, RefusedError)} == {(authority, "key")}


PAGE = 256


def leaf(number, entries):
    heads, bodies = b"", b""
    for at, (key, value) in enumerate(entries.items()):
        heads += struct.pack("<4I", 0, 16 * (len(entries) - at) + len(bodies), len(key), len(value))
        bodies += key + value
    return struct.pack("<QHHI", number, 2, len(entries), 0) + heads + bodies


def branch(number, *children):
    return struct.pack("<QHHI", number, 1, len(children), 0) + b"".join(struct.pack("<8xQ", n) for n in children)


def database(keys=(4,), auth=5, stored=b"\x0a\x01k\x2a\x01v"):
    """A bbolt file of six small pages. `keys` are the pages under the branch of the bucket of keys."""
    meta = struct.pack("<16xIIIIQQQQQ", 0xED0CDAED, 2, PAGE, 0, 2, 0, 0, 6, 1)
    buckets = {name: struct.pack("<Q8x", root) for name, root in ((b"auth", auth), (b"key", 3), (b"meta", 5))}
    history = leaf(4, {(7).to_bytes(8) + b"_" + bytes(8): stored})
    pages = [meta, meta, leaf(2, buckets), branch(3, *keys), history, leaf(5, {b"authEnabled": b"\1"})]
    return b"".join(page.ljust(PAGE, b"\0") for page in pages)


@pytest.fixture
def file_of(tmp_path):
    return lambda content: damage.store(tmp_path / "db", content)


@pytest.fixture
def switch_auth_off(tmp_path):
    (tmp_path / "member/snap").mkdir(parents=True)

    def switch(content):
        damage.store(tmp_path / "member/snap/db", content)
        throwaway.switch_auth_off(str(tmp_path))

    return switch


def test_any_snapshot_is_read_or_refused(file_of, switch_auth_off):
    assert read_snapshot(file_of(database())) == (7, None)
    cases = list(damage.scrambled(database(), 1500))
    assert some_of_each(damage.outcomes(cases, lambda content: read_snapshot(file_of(content)), RefusedError))

    assert some_of_each(damage.outcomes(cases, switch_auth_off, throwaway.BadData))


@pytest.mark.parametrize("shape", [{"keys": (3,)}, {"keys": (4, 4)}, {"keys": (2**60,)}, {"stored": b"\x08\x01"}])
def test_a_snapshot_whose_pages_are_no_tree_or_whose_key_is_a_number_is_refused(file_of, shape, tmp_path):
    with pytest.raises(RefusedError, match="is damaged"):
        path = file_of(database(**shape))
        Path(path).write_bytes(Path(path).read_bytes().ljust(4096, b"\0"))
        with Archive(None, None, tmp_path, lambda event: None).history(str(path)) as (_, history), ExitStack() as stack:
            stack.enter_context(newest_keys.table_of(history, tmp_path, b"k"))


def test_pages_in_a_circle_do_not_crash_a_trial_restore(switch_auth_off):
    with pytest.raises(throwaway.BadData, match="is damaged"):
        switch_auth_off(database(keys=(3,), auth=3))
