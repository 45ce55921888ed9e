"""What can happen to a member on loopback behind etcdward's back."""

import json
import shutil
import signal
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from etcdward.core.record import Authority
from etcdward.core.x509 import pki
from tests.support.changes import crash
from tests.support.writer_process import connect


class Disturbance(NamedTuple):
    """`strike(cluster, name)` returns what a person must do about it, if anything."""

    code: str
    strike: Callable
    costs_data: bool = False


def _emptied(pattern):
    def strike(cluster, name):
        for path in cluster.member_folder(name).glob(f"etc/{pattern}"):
            path.write_text("")

    return Disturbance("damaged-files", strike)


def _stopped(cluster, name):
    if cluster.pid(name):
        crash(cluster, name)


def _wiped(cluster, name):
    _stopped(cluster, name)
    shutil.rmtree(cluster.data_dir(name) / "member")


def _port_taken(cluster, name):
    _stopped(cluster, name)
    holder = socket.create_server(("127.0.0.1", cluster.setting(name, "client_port")))
    return lambda _: holder.close()


def _frozen(cluster, name):
    if cluster.pid(name):
        cluster.kill(name, signal.SIGSTOP)


def _other_settings(cluster, name):
    flags = cluster.spec["members"][name].setdefault("flags", {})
    flags["max-txn-ops"] = flags.get("max-txn-ops", 200) + 1


def ca_keys(cluster):
    return sorted(cluster.folder.glob("members/*/etc/pki/ca-*.key"))


def age_leaves(cluster, days):
    """Give every member the certificates that it would have had, had they been issued that long ago."""
    folder = ca_keys(cluster)[0].parent
    (ca,) = pki.read_certificates(next(folder.glob("trust-*")).read_text())
    key = pki.key_of(ca, ca_keys(cluster)[0].read_text())
    for path in cluster.folder.glob("members/*/etc/pki/*.pem"):
        old = pki.read_certificates(path.read_text())[0]
        draft = shutil.copy(path, cluster.folder / "draft")
        draft.write_text("".join(pki.issue(old.common_name, old.sans, Authority(ca), key, time.time() - days * 86400)))
        draft.replace(path)


def damage_log(cluster, name):
    """Near its start, where etcd cannot take it for a write that was torn."""
    with min((cluster.data_dir(name) / "member/wal").glob("*.wal")).open("r+b") as log:
        log.seek(300)
        log.write(b"\xff" * 16)


def raise_false_alarm(cluster, name):
    connection = connect(*cluster.endpoint(name))
    connection.timeout = 30
    connection.request("POST", "/v3/maintenance/alarm", json.dumps({"action": "ACTIVATE", "alarm": "CORRUPT"}))
    assert connection.getresponse().status == 200
    connection.close()


DISTURBANCES = {
    "stopped": Disturbance("member-down", _stopped),
    "frozen": Disturbance("member-down", _frozen),
    "wiped": Disturbance("data-missing", _wiped, costs_data=True),
    "port-taken": Disturbance("port-taken", _port_taken),
    "empty-record": _emptied("record.json"),
    "empty-ledger": _emptied("ledger.json"),
    "empty-ca-key": _emptied("pki/ca-*.key"),
    "empty-peer-key": _emptied("pki/peer.pem"),
    "empty-server-key": _emptied("pki/server.pem"),
    "empty-trust": _emptied("pki/*.crt"),
    "other-settings": Disturbance("drift", _other_settings),
}


def corrupt_value(cluster, name, old, new):
    """In the database of a member that is stopped."""
    path = cluster.data_dir(name) / "member/snap/db"
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
