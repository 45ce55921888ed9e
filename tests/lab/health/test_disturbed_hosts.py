"""What only real hosts can show: volumes, routes, addresses, and disks that go back in time or are copied."""

import pytest
from cryptography import x509

from tests.support.certificates import EXTERNAL_TLS, Signed, write_own_certificates
from tests.support.changes import created
from tests.support.judge import Judge
from tests.support.waiting import wait_until


@pytest.mark.long
def test_full_volumes_closed_ports_and_dead_hosts_are_named_as_the_cause(lab_cluster, lab):
    cluster = lab_cluster("abc")
    lab.sh("b", "mkdir /var/lib/etcd; mount -t tmpfs -o size=600m volume /var/lib/etcd")
    lab.sh("c", "ip rule add ipproto tcp dport 2379 to 10.77.0.2 prohibit")
    assert "10.77.0.2 port 2379" in cluster.run("apply", "--create", expect=3).stderr
    lab.sh("c", "ip rule delete ipproto tcp dport 2379 to 10.77.0.2 prohibit")
    judge = Judge(created(cluster))

    def write_is_accepted():
        """If b leads when it dies, the write under way is lost."""
        return cluster.etcdctl("put", "filler", member="a", input="x" * 1_300_000, expect=None).returncode == 0

    for dies in (False, True):
        lab.sh("b", "! cat /dev/zero >/var/lib/etcd/filler")
        if dies:
            # etcd keeps room for its next log file, and needs more only when it has filled this one.
            for _ in range(110):
                wait_until(write_is_accepted, "a write", interval=0)
            wait_until(lambda: "b" not in judge.truth()[0], "b to stay down")
        status = judge.follow("disk-full", lambda _: lab.sh("b", "rm /var/lib/etcd/filler"))
        assert [found["command"] for found in status["findings"]] == [None] * len(status["findings"])

    for port, code in ((2379, "client-unreachable"), (2380, "peer-unreachable")):
        rule = f"ipproto tcp dport {port} to {lab.address('b')} prohibit"
        lab.sh("c", f"ip rule add {rule}")
        status = judge.follow(code, lambda _, rule=rule: lab.sh("c", f"ip rule delete {rule}"))
        assert str(port) in status["findings"][0]["remedy"]

    lab.sh("c", "ip address add 10.77.0.99/24 dev eth0; ip route replace 10.77.0.0/24 dev eth0 src 10.77.0.99")
    assert "10.77.0.99" in judge.follow("certificate-mismatch")["findings"][0]["message"]

    lab.crash("c")
    error = cluster.json("cert", "renew", expect=3)["error"]
    assert (error["host"], sorted(line[0] for line in error["done"])) == ("c", ["a", "b"])
    judge.follow("unreachable", lambda _: lab.up("c"))


@pytest.mark.long
def test_a_host_that_is_rolled_back_or_cloned_is_brought_into_line(lab_cluster, lab):
    cluster = created(lab_cluster("abc"))
    lab.save_disks("b")
    cluster.await_status()
    retired = lab.sh("a", "sed -n 2p /etc/etcd/pki/trust-*.crt")
    cluster.run("cert", "rotate-ca")
    cluster.run("cert", "rotate-ca", "--finish")
    judge = Judge(cluster)
    lab.roll_back("b")
    judge.follow("damaged-files")
    in_use = "cat $(grep -ahoz '/etc/etcd/pki/trust-.*' /proc/{}/cmdline | xargs -0)"
    assert not any(retired in lab.sh(name, in_use.format(pid)) for name, pid in cluster.pids().items())
    # `repair` deletes nothing, so it may have left the old file.
    cluster.run("apply")
    assert not any(retired in lab.sh(name, "cat /etc/etcd/pki/*.crt") for name in "abc")

    lab.save_disks("b")
    lab.clone("b", "twin")
    cluster.await_status()
    cluster.spec["members"]["b"]["address"] = lab.address("twin")
    assert "--replace b" in cluster.run("apply", expect=3).stderr
    assert lab.sh("twin", "ss -Hltn sport 2380") == ""
    judge.follow("cloned-member")
    assert lab.sh("b", "pgrep -x etcd; find /etc/etcd -name '*.key' || :", expect=(0, 1)) == ""


def test_addresses_that_peers_or_the_host_itself_cannot_use_are_dealt_with(lab_cluster, lab):
    cluster, root = lab_cluster("ab"), Signed("root", ca=True)
    (cluster.folder / "ca.pem").write_text(root.pem)
    write_own_certificates(cluster, root)
    wildcard = Signed("members", root, sans=[x509.DNSName("*.etcd.example")])
    for name in "ab":
        (cluster.folder / f"{name}.pem").write_text(wildcard.pem)
        (cluster.folder / f"{name}.key").write_text(wildcard.key_pem())
        cluster.spec["members"][name] = {"address": f"{name}.etcd.example", "ssh": name}
        lines = "".join(f"{lab.address(each)} {each} {each}.etcd.example\n" for each in "ab")
        lab.exec(name, "tee", "/etc/hosts", input=f"127.0.0.1 localhost\n{lines}")
    cluster.spec["tls"] = EXTERNAL_TLS
    # Every name in /etc/hosts has reverse DNS, and this address has none.
    lab.sh("b", "ip address add 10.77.0.98/24 dev eth0; ip route replace 10.77.0.0/24 dev eth0 src 10.77.0.98")
    assert "b connects from 10.77.0.98" in cluster.run("apply", "--create", expect=3).stderr
    assert not any(cluster.pids().values())

    # Behind NAT, a host cannot reach itself at the address by which the others know it.
    lab.sh("a", "sed -i 's/ a.etcd.example//' /etc/hosts; echo 10.77.0.200 a.etcd.example >>/etc/hosts")
    cluster.spec["members"]["a"]["listen"] = lab.address("a")
    cluster.spec |= {
        "tls": {"mode": "auto"},
        "auth": {"users": {"app": {"roles": ["root"], "password": {"env": "PASSWORD"}}}},
    }
    cluster.environment["PASSWORD"] = "a-long-password"
    created(cluster)
    cluster.run("backup", "now", "--member", "a")
    assert "OK" in cluster.run("ctl", "--member", "a", "--", "put", "key", "value").stdout
