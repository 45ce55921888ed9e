"""Members under real sysvinit and monit."""

import shlex
import signal

import pytest

from tests.support.changes import begin_defragmenting, line_of, remove_by_hand
from tests.support.waiting import wait_until

SCRIPT = "/etc/init.d/etcd"
CHECK = "/etc/monit/conf.d/etcd"
ODD_MOUNT = "/srv/it's $HOME `id` é"
ODD_FLAG = "a b,$(touch /tmp/ran);'\"\\"
# Runs, never opens a port and ignores TERM: to the script, a member that is loading and will not stop.
STUBBORN = """printf '#!/bin/sh\\ntrap "" TERM\\nexec sleep 600\\n' >/opt/stubborn; chmod +x /opt/stubborn
echo DAEMON=/opt/stubborn >>/etc/default/etcd"""


class Host:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def sh(self, script, **options):
        return self.cluster.lab.sh(self.name, script, **options)

    def script(self, action, expect=0):
        return self.cluster.lab.exec(self.name, "/bin/sh", SCRIPT, action, expect=expect).output

    def pid(self):
        return self.cluster.pid(self.name)

    def count(self, text, log="/var/log/etcd.log"):
        return self.sh(f"cat {log}").count(text)

    def hurry_monit(self):
        self.sh("""sed -i 's/^set daemon.*/set daemon 1\\nset limits { networkTimeout: 2 s }/' /etc/monit/monitrc
            monit reload""")

    def let_monit_say(self, text, times=2):
        """Wait until monit has logged this so many more times."""
        situation = self.count(text, "/var/log/monit.log") + times
        wait_until(lambda: self.count(text, "/var/log/monit.log") >= situation, f"monit: {text}", interval=0.5)

    def await_new_process(self, old=None):
        wait_until(lambda: self.pid() not in (None, old), "a new etcd", interval=0.3)
        self.script("start")
        return self.pid()

    def kill(self):
        self.cluster.kill(self.name)
        wait_until(lambda: not self.pid(), "etcd to end")


def test_a_cluster_lives_from_creation_to_destruction(lab_cluster, mirror):
    cluster = lab_cluster("abc", mirror.newest_of_each_line[-2], kind="sysv")
    a, b, c = (Host(cluster, name) for name in "abc")
    a.hurry_monit()
    b.hurry_monit()
    c.sh("/etc/init.d/monit stop; rm /usr/bin/monit")
    mount = f"mkdir -p /disk {shlex.quote(ODD_MOUNT)}; mount --bind /disk {shlex.quote(ODD_MOUNT)}"
    b.sh(mount)
    cluster.spec["members"]["b"] |= {"require_mount": ODD_MOUNT, "wal_dir": f"{ODD_MOUNT}/wal"}
    cluster.spec["members"]["c"]["data_dir"] = f"{ODD_MOUNT}/data"
    listing = "find /etc /run /var/log /usr/local ! -type d | grep -Ei 'etcd|monit/conf' | sort; cat /etc/monit/monitrc"
    before = a.sh(listing)

    warnings = [line for line in cluster.run("apply", "--create").output.splitlines() if "package monit" in line]
    assert warnings
    assert all("c: " in line for line in warnings)
    with cluster.writer() as writer:
        cluster.spec["etcd"] |= {"version": cluster.mirror.newest, "flags": {"host-whitelist": ODD_FLAG}}
        cluster.run("apply")
    argv = b.sh(f"test ! -e /tmp/ran; cat /proc/{b.pid()}/cmdline").split("\0")
    assert f"--host-whitelist={ODD_FLAG}" in argv
    assert f"etcd-v{cluster.mirror.newest}" in argv[0]

    cluster.lab.crash("b", "c")
    cluster.lab.up("b", "c")
    wait_until(c.pid, "init to start etcd")
    b.let_monit_say("revive")
    assert (b.pid(), b.count("is not mounted")) == (None, 1)
    b.sh(mount)
    b.await_new_process()
    writer.assert_on_every_member(cluster)

    a_removed_member_stays_down(cluster, b)
    lost_quorum_is_no_reason_to_restart(a, c)
    cluster.run("destroy", "--confirm", "test")
    assert a.sh(listing).replace("/run/etcdward/etcd.lock\n", "") == before
    assert a.sh("monit -v -t | grep -c '^Process Name' || :; pgrep -f '[/]etcd' || :") == "0"


def a_removed_member_stays_down(cluster, host):
    remove_by_hand(cluster, host.name, through="ac")
    wait_until(lambda: host.count("ended with status 0"), "the removed member to end")
    host.let_monit_say("revive", 3)
    assert host.count("ended with status 0") == 1
    host.script("status", 3)


def lost_quorum_is_no_reason_to_restart(survivor, other):
    other.script("stop")
    survivor.script("restart")
    pid = survivor.pid()
    assert_monit_sees_no_fault(survivor)
    assert survivor.pid() == pid


def assert_monit_sees_no_fault(host):
    """Until the process is old enough to be tested, and then for longer than one test may take."""
    faults = host.count("failed", "/var/log/monit.log")
    host.sh(f"until [ $(ps -o etimes= -p {host.pid()}) -gt 5 ]; do sleep 0.2; done; sleep 4")
    assert host.count("failed", "/var/log/monit.log") == faults


def test_the_init_script_tells_the_truth(lab_cluster, mirror):
    with_v2_api = max((version for version in mirror.versions if line_of(version) <= (3, 5)), key=mirror.versions.index)
    cluster = lab_cluster("a", with_v2_api, kind="sysv")
    host = Host(cluster, "a")
    cluster.spec["members"]["a"] |= {"monit_path": "/v2/keys/", "flags": {"enable-v2": True}}
    cluster.run("apply", "--create")
    host.sh("/etc/init.d/monit stop")
    pid = host.pid()
    host.script("start")
    assert host.sh(f"cat /var/run/etcd.pid; ps -o user= -p {pid}").split() == [str(pid), "etcd"]
    # A connection may close between the listing and the reading.
    held = host.sh(f"readlink /proc/{pid}/fd/* /proc/$(ps -o ppid= -p {pid} | xargs)/fd/* || :")
    assert "snap/db" in held and "/run/etcdward" not in held
    assert not host.sh("runuser -u etcd -- find /etc /run /var/log ! -type l -writable 2>/dev/null || :")
    host.sh(f"runuser -u admin {SCRIPT} status")
    host.sh(f"runuser -u admin {SCRIPT} stop", expect=4)
    host.script("reload", 3)
    host.script("nonsense", 2)

    host.sh("logrotate --force /etc/logrotate.conf; zgrep -q 'ready to serve' /var/log/etcd.log.1.gz")
    host.script("force-reload")
    assert host.pid() not in (None, pid)
    assert host.count(f"(pid {pid}) ended with status 143") == 1
    assert host.count("\0") == 0

    another_process_is_never_taken_for_etcd(host)
    failed_starts_say_why(host)
    host.sh(f"sed -i 's/command -v setpriv/false/' {SCRIPT}; update-rc.d etcd disable")
    host.sh("sed -i 's/^  --name=a/& --snapshot-count=7/' /etc/default/etcd")
    host.script("start")
    assert host.sh(f"ps -o user= -p {host.pid()}") == "etcd"
    assert "snapshot-count" in cluster.run("plan", "--check", "--allow-downtime", expect=4).output
    cluster.run("apply", "--allow-downtime")
    host.sh(f"ls /etc/rc2.d/S??etcd; ! grep snapshot-count=7 /etc/default/etcd /proc/{host.pid()}/cmdline")
    a_rejected_check_is_taken_out(cluster, host)
    a_client_path_is_tested_through_tls(host)


def a_client_path_is_tested_through_tls(host):
    once = f"install -m 600 {CHECK} /root/monitrc; monit -v -c /root/monitrc 2>&1"
    passed = "succeeded testing protocol [HTTP] at [127.0.0.1]:2379/v2/keys/"
    wait_until(lambda: passed in host.sh(once), "monit's test to pass", interval=0.5)


def another_process_is_never_taken_for_etcd(host):
    host.kill()
    host.script("status", 1)
    other = host.sh("setsid sleep 600 >/dev/null 2>&1 & echo $!")
    plant = f"echo {other} >/var/run/etcd.pid; echo {other} 1 >/run/etcdward/etcd.process"
    host.sh(plant)
    host.script("status", 1)
    host.script("stop")
    host.script("stop")
    host.script("try-restart")
    host.script("status", 3)
    host.sh(plant)
    host.script("start")
    assert host.sh(f"kill -0 {other}; cat /var/run/etcd.pid") == str(host.pid())
    host.script("stop")


def failed_starts_say_why(host):
    host.sh("cp /etc/default/etcd /root/; mv /var/lib/etcd/member /root/")
    assert "holds no data" in host.script("start", 6)
    host.sh("test ! -e /var/lib/etcd/member; mv /root/member /var/lib/etcd/; echo DAEMON=/gone >>/etc/default/etcd")
    host.script("start", 5)
    host.sh("sed 's|--listen-peer-urls=|&nonsense|' /root/etcd >/etc/default/etcd")
    assert "ended as it started" in host.script("start", 1)
    host.script("status", 1)
    host.sh("cp /root/etcd /etc/default/")


def a_rejected_check_is_taken_out(cluster, host):
    host.sh("echo 'check process etcd matching x' >/etc/monit/conf-enabled/theirs")
    cluster.run("restart", "--allow-downtime", expect=None)
    host.sh(f"test ! -e {CHECK}; {SCRIPT} status")
    assert "conflict" in cluster.run("apply", expect=1).output
    host.sh(f"test ! -e {CHECK}; monit -t; rm /etc/monit/conf-enabled/theirs")
    cluster.run("apply")
    host.sh(f"test -e {CHECK}")


@pytest.mark.long
def test_monit_restarts_only_where_that_helps(lab_cluster):
    cluster, loading = lab_cluster("a", kind="sysv"), lab_cluster("b", kind="sysv")
    host, slow = Host(cluster, "a"), Host(loading, "b")
    for each in (host, slow):
        each.hurry_monit()
        each.cluster.run("apply", "--create")
    slow.sh(f"{SCRIPT} stop; {STUBBORN}; {SCRIPT} launch")

    cluster.run("stop", "a", "--allow-downtime")
    host.let_monit_say("revive")
    host.script("status", 3)
    host.sh(f"{SCRIPT} start; {SCRIPT} stop")
    host.let_monit_say("revive")
    host.script("status", 3)

    slow.let_monit_say("unhang", 1)
    stubborn = slow.sh("flock /run/etcdward/etcd.lock pgrep -xf 'sleep 600'")
    assert slow.count("does not answer") == 0
    # This takes 30 s, so the other host's story goes on meanwhile.
    slow.sh(f"({SCRIPT} stop; echo $? >/root/stopped) >/dev/null 2>&1 &")

    host.script("start")
    holder = host.sh("setsid flock -F /run/etcdward/etcd.lock sleep 600 >/dev/null 2>&1 & echo $!")
    host.kill()
    host.let_monit_say("revive")
    assert host.pid() is None
    host.sh(f"kill {holder}")
    host.await_new_process()
    an_alarm_and_a_defragmentation_are_left_alone(cluster, host)
    hangs_are_restarted_up_to_a_cap(cluster, host)

    assert wait_until(lambda: slow.sh("cat /root/stopped || :"), "the stop") == "0"
    assert slow.count(f"(pid {stubborn}) ended with status 137") == 1
    slow.script("status", 3)


def an_alarm_and_a_defragmentation_are_left_alone(cluster, host):
    pid = host.pid()
    host.sh(f"""curl -sf --cert /etc/etcd/pki/admin.pem -k https://127.0.0.1:2379/v3/maintenance/alarm \\
            -d '{{"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": 1}}'
        strace -f -p {pid} -e trace=/^rename -e inject=/^rename:delay_enter=300s >/root/trace 2>&1 &
        echo $! >/root/tracer
        until grep -qs attached /root/trace; do sleep 0.1; done""")
    assert "NOSPACE" in cluster.etcdctl("alarm", "list").stdout
    begin_defragmenting(cluster, "a")
    assert_monit_sees_no_fault(host)
    host.sh("curl -s http://127.0.0.1:2381/metrics | grep -x 'etcd_disk_defrag_inflight 1'")
    host.sh("kill -9 $(cat /root/tracer)")
    assert host.pid() == pid


def hangs_are_restarted_up_to_a_cap(cluster, host):
    pid = host.pid()
    cluster.kill("a", signal.SIGSTOP)
    host.await_new_process(pid)
    for _ in range(2):
        # What monit would do, without the wait.
        pid = host.pid()
        wait_until(lambda old=pid: (host.script("unhang"), host.pid() != old)[1], "a restart")
        host.script("start")
    pid = host.pid()
    wait_until(lambda: (host.script("unhang"), host.count("left alone"))[1], "the cap")
    assert (host.pid(), host.count("and is restarted")) == (pid, 3)
    cluster.kill("a")
    host.await_new_process(pid)
