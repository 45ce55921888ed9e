"""What the etcd user and any other can read and write on a real host, whose paths and flags are awkward."""

import json
import stat

import pytest

from tests.support.pods import IMAGE, import_etcd

AWKWARD = """it's "a": $HOME $$ $(PATH) `id` %n \\ été"""
PLACE = f"/srv/{AWKWARD}"
# The kernel is asked, as each user, about all that is new or changed since the mark.
WALK = """
import json, os, pwd, stat
since = os.stat("/root/mark").st_ctime_ns
THEIRS = ("/run/containerd", "/run/systemd", "/run/user", "/var/lib/containerd", "/var/lib/kubelet", "/var/lib/sudo")
found = {}
for top in ("/etc", "/home", "/opt", "/root", "/run", "/srv", "/tmp", "/usr/local", "/var", "/dev/shm"):
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if f"{folder}/{name}" not in THEIRS]
        for path in (f"{folder}/{name}" for name in folders + names):
            try:
                status = os.lstat(path)
                if status.st_ctime_ns > since and not stat.S_ISLNK(status.st_mode):
                    text = open(path, "rb").read(1 << 20) if stat.S_ISREG(status.st_mode) else b""
                    marks = (b"-----BEGIN PRIVATE KEY", b"hunter2", b"a stored value")
                    found[path] = {"secret": any(mark in text for mark in marks), "mode": status.st_mode}
            except FileNotFoundError:
                pass
for user in ("etcd", "nobody"):
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)
    os.setresgid(account.pw_gid, account.pw_gid, 0)
    os.setresuid(account.pw_uid, account.pw_uid, 0)
    for path, facts in found.items():
        owns = os.path.lexists(path) and os.lstat(path).st_uid == account.pw_uid
        writes = owns or (os.access(path, os.W_OK) and not facts["mode"] & stat.S_ISVTX)
        facts[user] = "r" * os.access(path, os.R_OK) + "w" * writes
    os.setresuid(0, 0, 0)
print(json.dumps(found))
"""


@pytest.mark.parametrize(("kind", "supervisor"), [("sysv", "sysv"), ("kubelet", "static-pod")])
def test_text_reaches_etcd_intact_and_its_user_has_only_its_own(lab_cluster, lab, mirror, kind, supervisor):
    cluster = lab_cluster("a", kind=kind)
    data_dir, log = f"{PLACE}/data", f"{PLACE}/log/etcd.log"
    if supervisor == "static-pod":
        import_etcd(lab, mirror, mirror.newest, "a")
        cluster.spec["defaults"]["image"] = IMAGE
    lab.exec("a", "sh", "-ec", 'mkdir -p "$0/log"; mount --bind "$0" "$0"; touch /root/mark', PLACE)
    cluster.spec["defaults"] |= {"supervisor": supervisor, "data_dir": data_dir, "require_mount": PLACE}
    cluster.spec["defaults"] |= {"install_dir": f"{PLACE}/releases", "home": f"{PLACE}/log"}
    cluster.spec["etcd"]["flags"] = {"host-whitelist": AWKWARD, "log-outputs": ["stderr", log]}
    cluster.spec["watchdog"] = {"on_event": "true hunter2", "metrics_dir": f"{PLACE}/metrics"}
    cluster.spec["backup"] |= {"to": f"{PLACE}/backups", "passphrase": {"env": "SECRET"}}
    cluster.spec["auth"] = {"users": {"app": {"roles": ["root"], "password": {"env": "SECRET"}}}}
    cluster.environment["SECRET"] = "hunter2 hunter2 hunter2"
    cluster.run("apply", "--create")
    arguments = lab.sh("a", f"cat /proc/{cluster.pid('a')}/cmdline").split("\0")
    assert {f"--data-dir={data_dir}", f"--host-whitelist={AWKWARD}", f"--log-outputs=stderr,{log}"} <= set(arguments)
    cluster.run("ctl", "--", "put", "key", "a stored value")
    backup = cluster.json("backup", "now")["manifest"]["id"]

    found = json.loads(lab.exec("a", "python3", "-c", WALK).stdout)
    its_own = {path for path in found if f"{path}/".startswith((f"{data_dir}/", f"{PLACE}/log/"))}
    writable = {path for path, facts in found.items() if "w" in facts["etcd"]}
    assert {log, f"{data_dir}/member/snap/db"} <= writable <= its_own
    assert [path for path, facts in found.items() if "w" in facts["nobody"]] == []

    private = {path for path, facts in found.items() if facts["secret"] or is_private(path, facts["mode"])}
    backups = {f"/var/backups/etcd/{backup}.db", f"{PLACE}/backups/test/{backup}.db"}
    roots = {f"/etc/etcd/{name}" for name in ("pki/admin.pem", "admin-password", "record.json", "watchdog/on-event")}
    assert backups | roots <= private
    assert {path for path in private - its_own if found[path]["etcd"]} == {
        "/etc/etcd/pki/server.pem",
        "/etc/etcd/pki/peer.pem",
    }
    assert [path for path in private if found[path]["nobody"]] == []
    assert "hunter2" not in lab.sh("a", "ps -wwe -o args")


def is_private(path, mode):
    """Whoever can read a lock can hold it."""
    endings = (".db", ".sealed", ".lock", ".turn", "/admin-password", "/record.json")
    return ("etcd" in path and (path.endswith(endings) or stat.S_ISSOCK(mode))) or path.startswith(f"{PLACE}/backups/")
