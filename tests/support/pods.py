"""Static pods on lab hosts."""

import threading
from contextlib import contextmanager

from tests.support.waiting import PATIENCE, wait_until

IMAGE = "localhost/etcd:v{version}"
MANIFESTS = "/etc/kubernetes/manifests"
MANIFEST = f"{MANIFESTS}/etcd.yaml"
UNIT = "/etc/systemd/system/etcd.service"
# For bash: a pause that starts no process, and so can be short.
_NAP = "exec 3<> <(:); nap() { read -t 0.005 -u 3 || :; }"


def import_etcd(lab, mirror, version, *hosts):
    lab.import_image(IMAGE.format(version=version), mirror.programs(version), *hosts)


def manifests(lab, host):
    return lab.sh(host, f"ls -A {MANIFESTS}").split()


@contextmanager
def agent_killed_when(lab, host, condition):
    """SIGKILL the agent that holds the host's lock, as soon as a shell condition is true there."""
    script = f"""
        {_NAP}
        touch /run/armed
        until {condition}; do [ $SECONDS -lt {PATIENCE} ]; nap; done
        inode=$(stat -c %i /run/etcdward/etcd.lock)
        kill -KILL $(sed -n "s/.* WRITE \\([0-9]*\\) .*:$inode .*/\\1/p" /proc/locks)
        rm /run/armed
    """
    killer = threading.Thread(target=lab.exec, args=(host, "bash", "-ec", script), daemon=True)
    killer.start()
    wait_until(lambda: lab.sh(host, "ls /run/armed || :"), "the killer to start")
    yield
    killer.join()
    assert not lab.sh(host, "ls /run/armed || :"), "the agent was not killed"


@contextmanager
def never_two_supervisors(lab, host):
    """The manifest is tested on both sides of the unit, since the tests are not one instant."""
    both = f"[ -e {MANIFEST} ] && [ -e {UNIT} ] && [ -e {MANIFEST} ]"
    watch = f"while [ -e /run/watching ]; do ! {{ {both}; }} || touch /run/both; nap; done"
    command = (host, "bash", "-ec", f"{_NAP}; touch /run/watching; {watch}")
    watcher = threading.Thread(target=lab.exec, args=command, kwargs={"timeout": None}, daemon=True)
    watcher.start()
    wait_until(lambda: lab.sh(host, "ls /run/watching || :"), "the watcher to start")
    try:
        yield
    finally:
        lab.sh(host, "rm /run/watching")
        watcher.join()
    assert not lab.sh(host, "ls /run/both || :")
