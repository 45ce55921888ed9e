"""The parsers, on what real etcd 3.4.23 and 3.5.30 wrote."""

import pytest

from etcdward.agent.etcd import data, log_lines, probes
from etcdward.agent.os import logfile
from etcdward.protocol.version import Version

# The first 64 bytes of a log file, with the IDs that etcdctl reported for the same member.
WAL_HEADS = [
    (
        "040000000000008408041000000000001e00000000000082080110fcfb88b503"
        "1a14088fe3c0f6baa2bbb01c10efe28a89e4e5e5b20b00000e00000000000082",
        data.Ids(member_id="1c60ed13aed0318f", cluster_id="b65972e4122b16f"),
    ),
    (
        "040000000000008408041000000000001e000000000000820801109786fea602"
        "1a1408a78596d6c9dac5e329109494cd8c9fb7c8be2000000e00000000000082",
        data.Ids(member_id="29c716d49ac582a7", cluster_id="207d21b9f1934a14"),
    ),
]
METRICS = """
etcd_cluster_version{cluster_version="3.5"} 1
etcd_disk_defrag_inflight 0
etcd_mvcc_db_total_size_in_bytes 20480
etcd_mvcc_db_total_size_in_use_in_bytes 16384
etcd_server_has_leader 1
etcd_server_id{server_id="29c716d49ac582a7"} 1
etcd_server_is_leader 1
etcd_server_is_learner 0
etcd_server_proposals_applied_total 4
etcd_server_proposals_committed_total 4
etcd_server_quota_backend_bytes 2.147483648e+09
etcd_server_version{server_version="3.5.30"} 1
"""
# Timestamps, callers and stack traces are left out.
ROUTINE = '{"level":"warn","msg":"simple token is not cryptographically signed"}'
CLOSED = '{"level":"info","msg":"closed etcd server","name":"a"}'
WARNING = '{"level":"warn","msg":"stopped insecure grpc server due to error"}'
FATAL = '{"level":"fatal","msg":"discovery failed","error":"listen tcp 127.0.0.1:11380: bind: address already in use"}'


def identity_of(folder, head):
    (folder / "member/wal").mkdir(parents=True, exist_ok=True)
    (folder / "member/wal/0000000000000000-0000000000000000.wal").write_bytes(head)
    return data.identity(str(folder))


@pytest.mark.parametrize(("head", "ids"), WAL_HEADS)
def test_data_names_its_member_and_cluster(tmp_path, head, ids):
    assert identity_of(tmp_path, bytes.fromhex(head)) == ids


@pytest.mark.parametrize(("head", "ids"), WAL_HEADS)
def test_a_truncated_or_blank_log_names_nobody_rather_than_somebody_else(tmp_path, head, ids):
    for length in range(64):
        assert identity_of(tmp_path, bytes.fromhex(head)[:length]) in (data.Ids(), ids)
    assert identity_of(tmp_path, bytes(4096)) == data.Ids()
    assert identity_of(tmp_path, b"\xff" * 4096) == data.Ids()


def test_metrics_give_the_members_state():
    assert probes.parse_metrics(METRICS) == {
        "cluster_line": (3, 5),
        "defragmenting": False,
        "size": 20480,
        "size_in_use": 16384,
        "has_leader": True,
        "member_id": "29c716d49ac582a7",
        "leader": True,
        "learner": False,
        "applied": 4,
        "committed": 4,
        "quota": 2 << 30,
        "version": Version(3, 5, 30),
    }


@pytest.mark.parametrize(
    ("lines", "quoted"),
    [
        (
            [ROUTINE, FATAL, WARNING, CLOSED, FATAL],
            ["fatal: discovery failed: listen tcp 127.0.0.1:11380: bind: address already in use"],
        ),
        ([ROUTINE, WARNING, CLOSED], ["warn: stopped insecure grpc server due to error"]),
        ([ROUTINE, "", "[1, 2]", CLOSED], ["[1, 2]", "info: closed etcd server"]),
    ],
)
def test_the_most_telling_lines_of_a_log_are_quoted(lines, quoted):
    assert log_lines.telling_lines(lines) == quoted


def test_a_log_file_is_followed_across_rotation(tmp_path):
    path = tmp_path / "etcd.log"
    assert logfile.tail(str(path), None, 5) == ([], "0")
    path.write_text("".join(f"line {number}\n" for number in range(5000)))
    lines, position = logfile.tail(str(path), None, 2)
    assert lines == ["line 4998", "line 4999"]
    assert logfile.tail(str(path), position, 2)[0] == []
    path.write_text("rotated\n")
    assert logfile.tail(str(path), position, 2)[0] == ["rotated"]


@pytest.mark.parametrize(
    ("rest", "is_data"),
    [(bytes(4096), False), (b"", True), (b"\x02" + bytes(7) + b"\x08\x03" + bytes(4096), True), (b"\xff" * 4096, True)],
    ids=["blank", "truncated", "a vote", "garbage"],
)
def test_only_a_log_that_is_certainly_blank_counts_as_no_data(tmp_path, rest, is_data):
    snapshot_at_zero = bytes.fromhex("08051080808080011a0408001000")
    (tmp_path / "member/wal").mkdir(parents=True)
    head = bytes.fromhex(WAL_HEADS[0][0]) + snapshot_at_zero + bytes(2)
    (tmp_path / "member/wal/0000000000000000-0000000000000000.wal").write_bytes(head + rest)
    assert bool(data.wal_files(str(tmp_path))) == is_data
