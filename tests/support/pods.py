"""Static pods on lab hosts."""

import threading
from contextlib import contextmanager

from tests.support.waiting import wait_until

IMAGE = "localhost/etcd:v{version}"
MANIFESTS = "/etc/kubernetes/manifests"
MANIFEST = f"{MANIFESTS}/etcd.yaml"
UNIT = "/etc/systemd/system/etcd.service"


def import_etcd(lab, mirror, version, *hosts):
    lab.import_image(IMAGE.format(version=version), mirror.programs(version), *hosts)


def manifests(lab, host):
    return lab.sh(host, f"ls -A {MANIFESTS}").split()


@contextmanager
def agent_killed_when(lab, host, condition):
    """SIGKILL the agent that holds the host's lock, as soon as a shell condition is true there."""
    script = f"""
        touch /run/armed
        timeout 100 sh -c 'until {condition}; do sleep 0.01; done'
        inode=$(stat -c %i /run/etcdward/etcd.lock)
        kill -KILL $(sed -n "s/.* WRITE \\([0-9]*\\) .*:$inode .*/\\1/p" /proc/locks)
        rm /run/armed
    """
    killer = threading.Thread(target=lab.sh, args=(host, script), daemon=True)
    killer.start()
    wait_until(lambda: lab.sh(host, "ls /run/armed || :"), "the killer to start")
    yield
    killer.join()
    assert not lab.sh(host, "ls /run/armed || :"), "the agent was not killed"


@contextmanager
def never_two_supervisors(lab, host):
    """The manifest is tested on both sides of the unit, since the tests are not one instant."""
    both = f"[ -e {MANIFEST} ] && [ -e {UNIT} ] && [ -e {MANIFEST} ]"
    script = f"touch /run/watching; while [ -e /run/watching ]; do ! {{ {both}; }} || touch /run/both; sleep 0.02; done"
    watcher = threading.Thread(target=lab.sh, args=(host, script), daemon=True)
    watcher.start()
    wait_until(lambda: lab.sh(host, "ls /run/watching || :"), "the watcher to start")
    try:
        yield
    finally:
        lab.sh(host, "rm /run/watching")
        watcher.join()
    assert not lab.sh(host, "ls /run/both || :")
