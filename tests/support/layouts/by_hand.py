"""Plaintext clusters that an administrator set up."""

from tests.support.layouts.host import Layout, environment_file, lines
from tests.support.mirror import ARCH, CACHE, CHECKOUT
from tests.support.prerequisites import missing
from tests.support.process import Process


def _hand_written(host):
    host.programs("/opt/etcd", "etcd")
    everywhere = {"listen-client-urls": "http://0.0.0.0:2379", "listen-peer-urls": "http://0.0.0.0:2380"}
    flags = host.flags() | everywhere | {"snapshot-count": "5000", "logger": "zap"}
    if host.first:
        host.folder("/srv/fast")
        flags["wal-dir"] = "/srv/fast/wal"
    words = ["/opt/etcd/etcd", *(f"--{name} {value}" for name, value in flags.items()), "--enable-v2=false"]
    host.start_unit("ExecStart=" + " \\\n    ".join(words), "Restart=always")


def debian_package():
    """Debian 12's own etcd-server, which `tools/etcd-releases` keeps beside what it makes of it."""
    folder = CACHE / "etcd-mirror"
    made = Process([CHECKOUT / "tools/etcd-releases", folder, "bookworm"]).wait(None, 900)
    if made.returncode:
        missing(made.stderr)
    return folder / "debian/bookworm/etcd-server.deb"


def _debian(host):
    """The package starts a lone member on localhost at once. For a cluster, that one's data has to go."""
    host.upload(debian_package(), "/root/etcd-server.deb")
    host.later("dpkg --force-unsafe-io --path-exclude='/usr/share/doc/*' --install /root/etcd-server.deb")
    host.later("systemctl start etcd; systemctl stop etcd")
    flags = {"listen-client-urls": "http://0.0.0.0:2379", "advertise-client-urls": host.client_url}
    if len(host.cluster.hosts) > 1:
        host.later(f"rm -r {host.layout.data_dir}")
        # The unit gives these two.
        flags = {name: value for name, value in host.flags().items() if name not in ("name", "data-dir")}
    host.file("/root/settings", environment_file(flags, '"') + 'DAEMON_ARGS="--snapshot-count=5000"\n')
    host.later("cat /root/settings >>/etc/default/etcd; systemctl start --no-block etcd")


_INIT_SCRIPT = """\
#!/bin/sh
### BEGIN INIT INFO
# Provides:          etcd
# Required-Start:    $network $remote_fs
# Required-Stop:     $network $remote_fs
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: The etcd that was here first
### END INIT INFO
. /etc/default/etcd
daemon="start-stop-daemon --quiet --pidfile /var/run/etcd.pid --exec /usr/local/bin/etcd"
case $1 in
start) $daemon --start --oknodo --background --no-close --make-pidfile --chuid etcd -- $DAEMON_ARGS \\
    </dev/null >>/var/log/etcd.log 2>&1 ;;
stop) $daemon --stop --oknodo --retry TERM/30/KILL/5 --remove-pidfile ;;
restart) "$0" stop && "$0" start ;;
status) $daemon --status ;;
*) exit 2 ;;
esac
"""


def _init_script(host):
    release = f"/usr/local/src/etcd-v{host.cluster.version}-linux-{ARCH}"
    host.programs(release, "etcd", "etcdctl")
    host.later(f"ln -s {release}/etcd {release}/etcdctl /usr/local/bin/")
    host.user()
    host.folder(host.layout.data_dir, "etcd:etcd", "700")
    arguments = " ".join(f"-{name} {value}" for name, value in host.flags().items())
    host.file("/etc/default/etcd", f'DAEMON_ARGS="{arguments}"\n')
    host.file("/etc/init.d/etcd", _INIT_SCRIPT, mode="755")
    check = [f'  {verb} program = "/etc/init.d/etcd {verb}"' for verb in ("start", "stop")]
    host.file("/etc/monit/conf.d/etcd", lines(["check process etcd with pidfile /var/run/etcd.pid", *check]))
    # A short cycle, so that a check left in force would restart the old etcd within a test.
    host.later("sed -i 's/^ *set daemon .*/set daemon 2/' /etc/monit/monitrc")
    host.later("update-rc.d etcd defaults; /etc/init.d/etcd start; /etc/init.d/monit restart")


HAND_WRITTEN = Layout(_hand_written, "/etc/systemd/system/kv-store.service", "/srv/etcd-data", member_name="kv{number}")
DEBIAN = Layout(_debian, "/lib/systemd/system/etcd.service", "/var/lib/etcd/default")
INIT_SCRIPT = Layout(_init_script, "/etc/init.d/etcd", kind="sysv", client_port=4001, peer_port=7001)
