"""sudo as auditors set it up: a password, a terminal, a log of all input and output, and a lockout."""

from etcdward.core.hosts import login
from tests.support.waiting import wait_until

PASSWORD = "c0rrect h'orse \\ $tapl\u00e9"
AUDITED = """
echo 'Defaults requiretty, use_pty, log_input, log_output, !compress_io, timestamp_timeout=0' >/etc/sudoers.d/audit
sed -i '1i auth requisite pam_faillock.so preauth deny=100' /etc/pam.d/common-auth
sed -i '/pam_deny/i auth [default=die] pam_faillock.so authfail deny=100' /etc/pam.d/common-auth
sed -i 's/success=1/success=2/' /etc/pam.d/common-auth
"""
ASKING = "sed -i s/NOPASSWD:// /etc/sudoers.d/admin"


def failed_logins(cluster):
    return sum(
        line.endswith(" V") for name in "abc" for line in cluster.lab.sh(name, "faillock --user admin").splitlines()
    )


def assert_no_secret_is_logged(cluster):
    for name in "abc":
        logged = cluster.lab.sh(
            name, "find /var/log/sudo-io -type f -exec cat {} + | tr -cd '[:print:]\\n'; journalctl -o cat"
        )
        assert "etcdward: attached" in logged
        own_password = cluster.lab.sh(name, "cat /etc/etcd/admin-password").strip()
        for secret in ("PRIVATE KEY", "c0rrect", own_password, '"op"'):
            assert secret not in logged


def test_a_cluster_is_run_through_audited_sudo(lab_cluster):
    cluster = lab_cluster()
    for name in "abc":
        cluster.lab.sh(name, AUDITED)
        cluster.lab.exec(name, "chpasswd", input=f"admin:{PASSWORD}\n")
    # a needs only a terminal, b a password too, and c has neither a terminal nor a password to ask for.
    cluster.lab.sh("b", ASKING)
    cluster.lab.sh("c", "sed -i 's/requiretty, //' /etc/sudoers.d/audit")
    cluster.spec["auth"] = {"enabled": True}
    error = cluster.json("apply", "--create", expect=3)["error"]
    assert (error["host"], error["message"]) == ("b", "sudo asks for a password")

    cluster.environment["SUDO_SECRET"] = PASSWORD
    cluster.spec["ssh"]["sudo_password"] = {"env": "SUDO_SECRET"}
    cluster.run("apply", "--create")
    assert failed_logins(cluster) == 0

    del cluster.spec["ssh"]["sudo_password"]
    cluster.lab.sh("b", "sed -i 's/ALL$/NOPASSWD: ALL/' /etc/sudoers.d/admin")
    cluster.run("cert", "renew")
    assert_no_secret_is_logged(cluster)
    changes = cluster.lab.sh("b", "journalctl -o cat -t etcdward")
    assert ", cluster test: b: issue certificates: server, peer, admin (on request) (logged in as admin)" in changes

    for name in "abc":
        cluster.lab.sh(name, ASKING)
    # Without a terminal, the question is answered on standard input.
    cluster.launcher = [*cluster.launcher, "setsid", "--wait"]
    typed = cluster.run("status", "-K", input=f"{PASSWORD}\n", expect=(0, 4))
    assert typed.stdout.count(" serving ") == 3
    wrong = cluster.run("restart", "-K", input="wrong\n", expect=3)
    assert "did not accept the password" in wrong.stderr
    wait_until(lambda: not any(cluster.lab.sh(name, "pgrep -x sudo || :") for name in "abc"), "every sudo to end")
    assert failed_logins(cluster) == 1
    assert_no_secret_is_logged(cluster)


OVER_SOCKETS = """
import socket, subprocess, sys
ours, theirs = socket.socketpair()
child = subprocess.Popen(sys.argv[1:], stdin=theirs, stdout=theirs, stderr=theirs, user="admin", group="admin")
ours.sendall(sys.stdin.buffer.read())
ours.shutdown(socket.SHUT_WR)
child.wait(60)
print(ours.recv(4096).decode())
"""


def test_root_is_reached_through_an_ssh_server_that_uses_sockets(lab):
    lab.up("a")
    sent = login.prelude("python3", True, False) + b"import os; print('uid', os.getuid(), os.geteuid())\n"
    command = login.shell_command("python3", True, False)
    assert lab.exec("a", "python3", "-c", OVER_SOCKETS, *command, input=sent).stdout.strip() == "uid 0 0"
