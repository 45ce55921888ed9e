"""Clusters that other tools set up are adopted while their old clients write."""

import re

import pytest

from tests.support.changes import kill_at_step, line_pairs, losing_no_write, membership, running_versions
from tests.support.layouts.by_hand import DEBIAN, HAND_WRITTEN, INIT_SCRIPT
from tests.support.layouts.by_tools import AUTOBASE, ETCDADM, KUBESPRAY, PIGSTY, PIGSTY_ROOT_PASSWORD
from tests.support.layouts.cluster import OldCluster
from tests.support.layouts.host import UNIT, lines
from tests.support.waiting import wait_until

# Only a real start finds this out: the folder is there, but closed to our user and absent from a container.
FAILS_AT_START = {"log-outputs": "/root/etcd.log"}


def describe(old, *options):
    """`adopt` and `plan` show every member's takeover, and change nothing."""
    before = old.footprints()
    adopted = old.adopt("a", *options)
    print(old.ours.spec_path.read_text())
    assert "must stop managing etcd" in adopted.output
    assert old.ours.members == sorted(host.member for host in old.hosts.values())
    options = ["--allow-downtime"] if len(old.hosts) < 3 else []
    assert ("--allow-downtime" in adopted.stdout) == bool(options)
    plan = old.ours.run("plan", "--check", *options, expect=4).stdout
    assert len(plan.splitlines()) < 60 < len(old.ours.run("plan", "--diff", *options).stdout.splitlines())
    assert plan.count("take over: ") == len(old.hosts)
    assert not re.search("turn auth on|the user root", plan)
    assert sorted(old.footprints() ^ before) == []
    # These have tests of their own.
    old.ours.spec |= {"watchdog": {"enabled": False}, "backup": {"enabled": False}}
    return adopted


def service_files(old):
    return {name: old.lab.sh(name, f"cat {host.layout.service_file}") for name, host in old.hosts.items()}


def command_lines(old):
    return {name: old.lab.sh(name, "pgrep --list-full --exact etcd | cut -d ' ' -f 2-") for name in old.hosts}


def starters(old):
    """What would start etcd at boot, or after a crash."""
    places = "/etc/systemd/system/*.wants/* /etc/rc[2-5].d/* /etc/monit/conf.d/*"
    return {name: old.lab.sh(name, f"ls -d {places} 2>/dev/null | grep -E 'etcd|kv-store' || :") for name in old.hosts}


def given_back(old, *options):
    """The first member to move fails under our service, and all is then as it was."""
    before = service_files(old), command_lines(old)
    flags = old.ours.spec["etcd"]["flags"]
    old.ours.spec["etcd"]["flags"] = flags | FAILS_AT_START
    failed = old.ours.run("apply", *options, expect=1)
    assert "runs it again" in failed.stderr
    assert "/root/etcd.log" in failed.stderr
    assert len(re.findall(r"^\S+: take over: ", failed.stderr, re.MULTILINE)) == 1
    assert (service_files(old), command_lines(old)) == before
    old.wait_until_serving()
    old.ours.spec["etcd"]["flags"] = flags


def take_over(old, *options):
    steps = re.findall(r"^\S+: (save a|take over)", old.ours.run("apply", *options, timeout=600).stderr, re.MULTILINE)
    assert "take over" in steps
    assert steps[0] == "save a"


def assert_taken_over(old, files, identity, *reboot):
    """The old service is kept, and a host that boots runs one etcd, which is ours."""
    assert old.identity() == identity
    for name, host in old.hosts.items():
        path, member = host.layout.service_file, host.member
        config_dir = old.ours.setting(member, "config_dir", f"/etc/{old.ours.setting(member, 'service', 'etcd')}")
        kept = path if path.startswith("/lib/") else f"{config_dir}/before-etcdward{path}"
        assert old.lab.sh(name, f"cat {kept}") == files[name]
        assert old.ours.setting(member, "data_dir", "/var/lib/etcd") == host.layout.data_dir
    ours = command_lines(old)
    for name in reboot:
        old.lab.crash(name)
        old.lab.up(name)
        old.wait_until_serving(name)
    assert command_lines(old) == ours
    assert not old.ours.json("apply")["changed"]


@pytest.mark.long
def test_a_hand_made_cluster_is_adopted_upgraded_moved_to_tls_and_backed_up(lab_cluster, lab, mirror):
    oldest, following = line_pairs(mirror)[0]
    old = OldCluster(lab_cluster("", oldest), a=HAND_WRITTEN, b=HAND_WRITTEN, c=HAND_WRITTEN)
    cluster, files, identity = old.ours, service_files(old), old.identity()
    lab.sh(
        "a", "systemd-run --unit app --property Requires=kv-store.service --property After=kv-store.service sleep 1d"
    )
    refused = lab_cluster("a", oldest).run("apply", "--create", expect=3)
    assert "etcdward adopt" in refused.stderr

    with losing_no_write(old) as writer:
        describe(old)
        assert cluster.spec["etcd"]["flags"]["snapshot-count"] == "5000"
        assert cluster.spec["members"]["kv1"].pop("wal_dir") == "/srv/fast/wal"
        assert 'Set wal_dir = "/srv/fast/wal"' in cluster.run("apply", expect=3).stderr
        cluster.spec["members"]["kv1"]["wal_dir"] = "/srv/fast/wal"
        findings = cluster.run("doctor", expect=4).stdout
        assert "plaintext" in findings
        given_back(old)

        killed = kill_at_step(cluster, "apply", step="take over: ")
        assert "save a" in killed.stderr
        kill_at_step(cluster, "apply", step="take over: ")
        cluster.run("apply")
        assert lab.sh("a", "systemctl is-active app") == "active"
        assert_taken_over(old, files, identity, "a")
        writer.wait_for_writes()

        cluster.spec["etcd"]["version"] = following
        cluster.spec["members"]["kv1"]["wal_dir"] = "/srv/faster"
        cluster.run("apply")
        assert running_versions(cluster) == [following] * 3
        writer.wait_for_writes()

        cluster.spec["tls"]["mode"] = "auto"
        cluster.spec["defaults"]["plaintext_port"] = 2379
        cluster.run("apply")
    assert [member["peerURLs"][0][:6] for member in membership(cluster).values()] == ["https:"] * 3
    assert sorted(member["ID"] for member in membership(cluster).values()) == [member["ID"] for member in identity[1]]
    cluster.run("backup", "now")
    cluster.run("backup", "verify")


def test_members_from_kubespray_etcdadm_and_autobase_keep_the_ca_that_clients_trust(lab_cluster, lab):
    old = OldCluster(lab_cluster(""), a=KUBESPRAY, b=ETCDADM, c=AUTOBASE)
    files, identity = service_files(old), old.identity()
    with losing_no_write(old):
        describe(old)
        assert old.ours.spec["tls"] == {"mode": "auto"}
        take_over(old)
        assert_taken_over(old, files, identity, "a")
    # The files that kubespray left for clients on the host, and a name that only its certificate had.
    ssl, name = "/etc/ssl/etcd/ssl", "etcd.kube-system.svc"
    options = f"--cacert {ssl}/ca.pem --cert {ssl}/node-a.pem --key {ssl}/node-a-key.pem"
    assert "etcdserver" in lab.sh(
        "a", f"curl -sS {options} --resolve {name}:2379:127.0.0.1 https://{name}:2379/version"
    )


@pytest.mark.parametrize("layout", [DEBIAN, INIT_SCRIPT, PIGSTY], ids=["Debian", "init script and monit", "Pigsty"])
@pytest.mark.long_except("Debian")
def test_a_member_goes_back_to_its_old_service_if_it_fails_and_is_then_taken_over(lab_cluster, layout):
    old = OldCluster(lab_cluster(""), a=layout)
    old.ours.environment["ETCD_ROOT_PASSWORD"] = PIGSTY_ROOT_PASSWORD
    files, identity = service_files(old), old.identity()
    with losing_no_write(old) as writer:
        if old.ca:
            (old.ours.folder / "ca.key").write_text(old.ca.key)
        describe(old, *(["--ca-key", "ca.key"] if old.ca else []))
        given_back(old, "--allow-downtime")
        writer.wait_for_writes()
        take_over(old, "--allow-downtime")
        assert_taken_over(old, files, identity, "a")
    if old.ca:
        assert old.ours.spec["tls"]["mode"] == "auto"
        assert old.lab.sh("a", "find /etc -name 'ca*.key'") == ""


@pytest.mark.long
def test_files_that_are_left_on_the_host_must_be_open_to_the_service_user(lab_cluster, lab):
    old = OldCluster(lab_cluster(""), a=ETCDADM)
    assert "must be able to read" in describe(old, "--files-on-hosts").stdout
    assert old.ours.spec["defaults"]["environment"] == {"GOMAXPROCS": "2"}
    refusal = old.ours.run("apply", "--allow-downtime", expect=3).stderr
    assert "user etcd may not read /etc/etcd/pki/server.key and /etc/etcd/pki/peer.key" in refusal
    lab.sh("a", "groupadd keys; usermod -aG keys etcd; cd /etc/etcd/pki; chgrp keys *.key; chmod 640 *.key")
    take_over(old, "--allow-downtime")
    old.wait_until_serving()
    assert "--key-file=/etc/etcd/pki/server.key" in command_lines(old)["a"]
    assert "GOMAXPROCS=2" in lab.sh("a", f"cat /proc/{old.ours.pid('a')}/environ")
    assert not [path for path in old.ours.folder.rglob("*") if path.suffix == ".key" and "old-" not in path.name]
    lab.sh("a", "chmod 600 /etc/etcd/pki/peer.key")
    assert "may not read /etc/etcd/pki/peer.key" in old.ours.run("status", expect=4).stdout


def test_after_a_killed_agent_an_init_script_comes_back_with_its_boot_links_check_and_log(lab_cluster, lab):
    old = OldCluster(lab_cluster(""), a=INIT_SCRIPT)
    lab.sh("a", "sed -i '/Default-Start/s/ 4 5//' /etc/init.d/etcd; update-rc.d -f etcd remove")
    lab.sh("a", "update-rc.d etcd defaults; echo last week >/var/log/etcd.log.1")
    before = starters(old)
    old.adopt()
    # By then the script is disabled, and its etcd still runs.
    lab.sh("a", "touch /root/once; sed -i '/^daemon=/i rm /root/once && kill -9 $PPID && exit' /etc/init.d/etcd")
    old.ours.run("apply", "--allow-downtime", expect=1)
    assert starters(old) != before
    given_back(old, "--allow-downtime")
    assert (starters(old), lab.sh("a", "cat /var/log/etcd.log.1 || :")) == (before, "last week")


@pytest.mark.long
def test_another_cluster_that_has_the_name_etcd_on_the_host_is_left_alone(lab_cluster, lab):
    template = "/etc/systemd/system/etcd@.service"
    old = OldCluster(lab_cluster(""), a=HAND_WRITTEN._replace(service_file=template, install=_beside_another))
    other, before = lab.sh("a", "systemctl show --property MainPID etcd"), starters(old)
    adopted = old.adopt("a", "--port", "2379")
    member = old.ours.spec["defaults"]
    chosen = member.get("service")

    member["service"] = "etcd"
    assert "something else on the host" in old.ours.run("apply", "--allow-downtime", expect=3).stderr
    member["service"] = chosen
    assert f"will be called {chosen}" in adopted.stdout
    given_back(old, "--allow-downtime")
    assert starters(old) == before
    take_over(old, "--allow-downtime")
    assert lab.sh("a", "systemctl show --property MainPID etcd") == other


def _beside_another(host):
    """An instance of a template that has no [Install] section, and so is enabled by a link of its own."""
    host.programs("/opt/etcd", "etcd")
    clients = "http://127.0.0.1:3379"
    other = {"data-dir": "/srv/other", "listen-peer-urls": "http://127.0.0.1:3380"}
    other |= {"listen-client-urls": clients, "advertise-client-urls": clients}
    for path, flags in (UNIT, other), (host.layout.service_file, host.flags()):
        arguments = " ".join(f"--{name}={value}" for name, value in flags.items())
        host.file(path, lines(["[Service]", "Type=notify", f"ExecStart=/opt/etcd/etcd {arguments}"]))
    host.later("systemctl add-wants multi-user.target etcd etcd@main; systemctl start etcd etcd@main")


ETCD_3_3 = """#!/usr/bin/python3
import http.server
class Version(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/version" else 404)
        self.end_headers()
        self.wfile.write(b'{"etcdserver":"3.3.27","etcdcluster":"3.3.0"}')
http.server.HTTPServer(("127.0.0.1", 2379), Version).serve_forever()
"""


def test_what_cannot_be_taken_over_is_turned_down_with_the_way_forward(lab_cluster, lab, mirror):
    cluster = lab_cluster("a", kind="sysv")
    adopt = ("adopt", "a", "--ssh-config", lab.ssh_config, "--source", mirror.path)

    def start(program, path):
        lab.exec("a", "install", "-D", "/dev/stdin", path, input=program)
        pid = lab.sh("a", f"cd /root; {path} </dev/null >/dev/null 2>&1 & echo $!")
        wait_until(lambda: lab.sh("a", "curl -s http://127.0.0.1:2379/version || :"), f"{path} to answer")
        return pid

    assert "no etcd is running" in cluster.run(*adopt, expect=3).stderr
    # A stand-in, since no etcd that old is at hand.
    pid = start(ETCD_3_3, "/opt/old/etcd")
    assert re.search(r"(?s)3\.3\.27 is older.*last patch of 3\.4", cluster.run(*adopt, expect=3).stderr)
    lab.sh("a", f"kill {pid}; while pgrep --exact --runstates=D,R,S etcd; do sleep 0.1; done")

    pid = start((mirror.programs() / "etcd").read_bytes(), "/opt/new/etcd")
    obstacles = cluster.run(*adopt, expect=4).stdout
    refusal = cluster.run("apply", "--allow-downtime", expect=3).stderr
    for words in ("no unit, init script or static pod", "chmod o+x /root"):
        assert words in obstacles
        assert words in refusal
    assert cluster.pid("a") == int(pid)
