"""The hosts renew their own certificates, judged by what a new client is shown."""

import os
import signal
import time
from pathlib import Path

from etcdward.core.x509 import pki
from tests.support.certificates import accepted, issued, served_fingerprint
from tests.support.changes import crash, created, losing_no_write
from tests.support.disturbances import age_leaves, ca_keys
from tests.support.waiting import wait_until
from tests.support.watchdog import Watchdog

# Longer, to watch them as a person would: ETCDWARD_TEST_LIFETIME=90
SECONDS = int(os.environ.get("ETCDWARD_TEST_LIFETIME", "36"))


def leaves(cluster, name):
    files = sorted((cluster.member_folder(name) / "etc/pki").glob("*.pem"))
    return [pki.read_certificates(path.read_text())[0] for path in files]


def test_certificates_renew_themselves_under_writes_and_after_an_outage_longer_than_their_life(loopback_cluster):
    cluster = loopback_cluster("abc")
    cluster.spec["watchdog"] = {}
    clients, first = issued(created(cluster), "app"), leaves(cluster, "a")
    cluster.spec["tls"] = {"lifetime": f"{SECONDS}s", "operator_lifetime": "1h"}
    pids, shown = cluster.pids(), [set(), set(), set()]
    assert "shorter lifetime" in cluster.run("apply").stderr
    assert (
        pki.read_certificates(Path(cluster.client_settings()["ETCDCTL_CERT"]).read_text())[0].not_after
        < time.time() + 3601
    )

    def renewed_twice():
        for seen, client in zip(shown, clients, strict=True):
            seen.add(served_fingerprint(client))
        return min(len(seen - {None}) for seen in shown) > 2

    with losing_no_write(cluster, clients):
        wait_until(renewed_twice, "two renewals on each member", 5 * SECONDS, interval=1)
    assert cluster.pids() == pids and cluster.await_status()
    assert [(each.common_name, each.sans) for each in leaves(cluster, "a")] == [
        (each.common_name, each.sans) for each in first
    ]

    # The hosts are off while the certificates expire.
    watchdogs = [Watchdog(cluster, name).pid() for name in "abc"]
    for pid in watchdogs:
        os.kill(pid, signal.SIGKILL)
    crash(cluster, *"abc")
    age_leaves(cluster, 1100)
    for name in "abc":
        cluster.started(["sh", Watchdog(cluster, name).folder / "launch"])
    wait_until(lambda: accepted(clients) == [True] * 3, "every member to take a new client", interval=1)
    cluster.etcdctl("put", "after", "the outage")


def test_a_renewal_that_fails_its_handshake_is_undone_and_told_and_without_the_key_it_needs_an_operator(
    loopback_cluster,
):
    cluster = loopback_cluster("a")
    cluster.spec["watchdog"] = {}
    (client,), watchdog = issued(created(cluster), "app"), Watchdog(cluster, "a")
    # The record gets a CA of the same name and another key, which only a handshake can tell from the real one.
    record, (key_file,) = cluster.member_folder("a") / "etc/record.json", ca_keys(cluster)
    real, sound = pki.read_certificates(Path(client.ca).read_text())[0], (record.read_text(), key_file.read_text())
    subject, key = pki.load(real.pem)[0].parsed.subject, pki.new_key()
    twin = pki._sign(pki._build(subject, key, time.time(), 86400, ca=True), subject, key)
    os.kill(watchdog.pid(), signal.SIGSTOP)
    age_leaves(cluster, 1000)
    old = leaves(cluster, "a")
    record.write_text(sound[0].replace(real.pem.replace("\n", "\\n"), twin.pem.replace("\n", "\\n")))
    key_file.write_text(pki.key_text(key))
    os.kill(watchdog.pid(), signal.SIGCONT)
    wait_until(lambda: "renewal-failed" in [event for event, _ in watchdog.events()], "the event")
    assert leaves(cluster, "a") == old and accepted([client]) == [True]

    for path, text in zip((record, key_file), sound, strict=True):
        path.write_text(text)
    (found,) = cluster.json("status", expect=4)["findings"]
    assert found["command"][:2] == ["cert", "renew"] and "could not be renewed" in found["evidence"][0]
    cluster.spec["tls"] = {"ca_key": {"file": "ca.key"}}
    cluster.run("apply")
    assert "needs an operator" in " ".join(cluster.await_status()["warnings"])
