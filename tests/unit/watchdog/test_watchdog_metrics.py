"""The watchdog's metrics, where a running cluster cannot readily be brought."""

import os
import threading
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from etcdward.agent.watchdog import metrics
from etcdward.agent.watchdog.expiry import expiries
from etcdward.core.record import Authority
from etcdward.core.x509 import pki
from etcdward.protocol.backup import BackupSettings, BackupState, JobFailure, Mark
from tests.support.mirror import CHECKOUT
from tests.support.site import site_with

NOW = 1_800_000_000


@pytest.mark.parametrize("year", [2028, 2049, 2050, 2130])
def test_expiry_is_read_in_both_forms_of_time_and_an_unused_ca_does_not_count(tmp_path, year):
    end, key = int(datetime(year, 12, 31, 23, 58, 7, tzinfo=UTC).timestamp()), pki.new_key()
    ca, unused = pki.create_ca("used", key, NOW, end - NOW + 5), pki.create_ca("unused", pki.new_key(), NOW, 60)
    certificate, private = pki.issue("a", ("10.0.0.1",), Authority(ca), key, NOW, end - NOW)
    (tmp_path / "trust-1.crt").write_text(unused.pem + ca.pem)
    (tmp_path / "server.pem").write_text((private + certificate).replace("\n", "\r\n"))
    (tmp_path / "peer.pem").write_text(certificate[:200] + certificate[400:])
    assert expiries(site_with(pki_dir=str(tmp_path))) == {"server": end, "peer": 0, "ca": end + 5}


def test_a_stage_that_never_ran_is_due_from_when_it_was_asked_for():
    settings = BackupSettings("main", every=3600, keep=1, verify_every=86400)
    known = BackupState(settings, 100, done={"take": Mark("id", 5000, "c1")}, failed={"verify": JobFailure(1, "", "")})
    assert metrics.of_jobs(known) == {
        "backup_timestamp_seconds": {"take": 5000, "verify": 0},
        "backup_due_timestamp_seconds": {"take": 5000 + 7200, "verify": 100 + 86400 + 7200},
        "backup_off_host": {},
        "job_failing": {"take": False, "verify": True},
    }
    assert not any(metrics.of_jobs(replace(known, settings=replace(settings, scheduled=False))).values())


def test_a_stalled_disk_neither_holds_up_the_watchdog_nor_piles_up_threads(tmp_path):
    # Reading a pipe that has no writer blocks as a stalled disk does.
    os.mkfifo(stalled := tmp_path / "trust-0.crt")
    site = site_with(
        name="a", config_dir=str(tmp_path), pki_dir=str(tmp_path), data_dir="/", ledger=f"{tmp_path}/ledger"
    )
    publisher, before = metrics.Publisher(site, "main", f"{tmp_path}/a.prom"), set(threading.enumerate())
    for restarts in range(5):
        publisher.publish(metrics.Watch("well", None, {"restart": restarts}, {}))
    (writer,) = set(threading.enumerate()) - before
    with stalled.open("w"):
        stalled.unlink()
    writer.join(60)
    assert (
        'etcdward_member_condition{etcd_cluster="main",member="a",condition="well"} 1\n'
        in (tmp_path / "a.prom").read_text()
    )


def test_the_manual_lists_every_metric():
    page = (CHECKOUT / "docs/monitoring.md").read_text()
    assert [name for name in metrics.FAMILIES if f"| `etcdward_{name}` |" not in page] == []
