"""The paths, owners, modes, flags and certificate names that four installers use by default.

Left out: disk and processor priorities, which a lab host may not raise.
"""

from tests.support.certificates import CLIENT
from tests.support.layouts.authority import PKCS8, Pair
from tests.support.layouts.host import UNIT, Layout, environment_file, lines

LOOPBACK = ["localhost", "127.0.0.1"]
IN_CLUSTER_NAMES = ["etcd.kube-system.svc.cluster.local", "etcd.kube-system.svc", "etcd.kube-system", "etcd"]
PIGSTY_ROOT_PASSWORD = "pigsty-root-password"


def _tls_flags(ca, server, peer, key=".key", cert=".crt"):
    return {
        "trusted-ca-file": ca,
        "cert-file": server + cert,
        "key-file": server + key,
        "client-cert-auth": "true",
        "peer-trusted-ca-file": ca,
        "peer-cert-file": peer + cert,
        "peer-key-file": peer + key,
        "peer-client-cert-auth": "true",
    }


def _every_host(host):
    return [name for other in host.cluster.hosts.values() for name in (other.name, other.address)]


def _kubespray(host):
    ca, folder = host.cluster.ca, "/etc/ssl/etcd/ssl"
    host.programs("/usr/local/bin", "etcd", "etcdctl")
    host.user()
    host.folder(folder, "etcd:root", "700")
    sans = [*_every_host(host), *LOOPBACK, "::1", *IN_CLUSTER_NAMES]
    stems = [f"{role}-{host.name}" for role in ("member", "admin", "node")]
    pairs = {"ca": ca} | {stem: Pair(f"etcd-{stem}", ca, sans=sans, key_format=PKCS8) for stem in stems}
    for stem, pair in pairs.items():
        host.file(f"{folder}/{stem}.pem", pair.cert, "etcd:root", "640")
        host.file(f"{folder}/{stem}-key.pem", pair.key, "etcd:root", "640")
    member, admin = (f"{folder}/{stem}" for stem in stems[:2])
    flags = host.flags() | _tls_flags(f"{folder}/ca.pem", member, member, "-key.pem", ".pem")
    flags |= {"peer-client-cert-auth": "True", "experimental-initial-corrupt-check": "True", "proxy": "off"}
    flags |= {"metrics": "basic", "log-level": "info", "heartbeat-interval": 250, "election-timeout": 5000}
    flags |= {"auto-compaction-retention": 8, "snapshot-count": 100000, "max-snapshots": 5, "max-wals": 5}
    flags |= {"quota-backend-bytes": 2**31, "max-request-bytes": 1572864}
    flags |= {"experimental-watch-progress-notify-interval": "5s"}
    etcdctl = [
        "ENDPOINTS=https://127.0.0.1:2379",
        f"CACERT={folder}/ca.pem",
        f"CERT={admin}.pem",
        f"KEY={admin}-key.pem",
    ]
    host.file("/etc/etcd.env", environment_file(flags) + lines(f"ETCDCTL_{line}" for line in etcdctl), mode="640")
    settings = ["Type=notify", "NotifyAccess=all", "User=root", "Restart=always", "RestartSec=10s"]
    host.start_unit("EnvironmentFile=/etc/etcd.env", "ExecStart=/usr/local/bin/etcd", *settings)
    host.cluster.client = pairs[stems[2]]


def _etcdadm(host):
    ca, folder = host.cluster.ca, "/etc/etcd/pki"
    host.programs("/opt/bin", "etcd", "etcdctl")
    host.cluster.client = Pair(f"{host.member}-kube-apiserver-etcd-client", ca, uses=[CLIENT])
    host.pair(f"{folder}/ca", ca)
    host.pair(f"{folder}/server", Pair(host.member, ca, sans=[host.member, host.address, "127.0.0.1"]))
    host.pair(f"{folder}/peer", Pair(host.member, ca, sans=[host.member, host.address]))
    host.pair(f"{folder}/etcdctl-etcd-client", Pair(f"{host.member}-etcdctl", ca, uses=[CLIENT]))
    host.pair(f"{folder}/apiserver-etcd-client", host.cluster.client)
    flags = host.flags() | _tls_flags(f"{folder}/ca.crt", f"{folder}/server", f"{folder}/peer")
    # Not etcdadm's own: with the default, a leader with autobase's slow heartbeat would be voted out again and again.
    flags |= {"strict-reconfig-check": "true", "election-timeout": 5000}
    host.file("/etc/etcd/etcd.env", environment_file(flags) + "GOMAXPROCS=2\n")
    settings = ["Type=notify", "TimeoutStartSec=0", "Restart=on-failure", "RestartSec=5s"]
    host.start_unit("EnvironmentFile=/etc/etcd/etcd.env", "ExecStart=/opt/bin/etcd", *settings)


def _autobase(host):
    """One leaf serves every member, on both ports, and Patroni. Only the first host has the CA's key."""
    cluster, folder = host.cluster, "/etc/etcd/tls"
    host.programs("/usr/local/bin", "etcd", "etcdctl")
    host.user()
    host.folder("/etc/etcd", "etcd:root", "750")
    host.folder(host.layout.data_dir, "etcd:root", "700")
    cluster.shared_leaf = cluster.shared_leaf or Pair("etcd", cluster.ca, sans=_every_host(host) + LOOPBACK)
    host.pair(f"{folder}/server", cluster.shared_leaf, "etcd:etcd", "400")
    host.file(f"{folder}/ca.crt", cluster.ca.cert, "etcd:etcd")
    if host.first:
        host.file(f"{folder}/ca.key", cluster.ca.key, mode="600")
    flags = host.flags() | _tls_flags(f"{folder}/ca.crt", f"{folder}/server", f"{folder}/server")
    flags |= {"peer-client-cert-auth": "false", "tls-min-version": "TLS1.2", "auto-compaction-retention": 1}
    flags |= {"heartbeat-interval": 1000, "election-timeout": 5000, "initial-election-tick-advance": "false"}
    host.file("/etc/etcd/etcd.conf", environment_file(flags, '"'))
    settings = ["Type=notify", "User=etcd", f"WorkingDirectory={host.layout.data_dir}", "Restart=on-failure"]
    start = 'ExecStart=/bin/bash -c "GOMAXPROCS=$(nproc) /usr/local/bin/etcd"'
    host.start_unit("EnvironmentFile=-/etc/etcd/etcd.conf", start, *settings)
    cluster.client = cluster.shared_leaf


def _pigsty(host):
    """The CA's key stays on the machine that ran Ansible. Leaves name no use, and certificates are not logins."""
    ca, data = host.cluster.ca, host.layout.data_dir
    host.programs("/usr/bin", "etcd", "etcdctl")
    host.user()
    for path, mode in ("/etc/etcd", "750"), ("/var/lib/etcd", "770"), (data, "700"):
        host.folder(path, "etcd:etcd", mode)
    host.file("/etc/etcd/ca.crt", ca.cert, "etcd:etcd")
    leaf = Pair(host.member, ca, sans=[*LOOPBACK, host.address, host.member], uses=())
    host.pair("/etc/etcd/server", leaf, "etcd:etcd")
    host.file("/etc/etcd/etcd.pass", f"{PIGSTY_ROOT_PASSWORD}\n", "root:etcd", "640")
    texts = host.flags() | {"auto-compaction-mode": "periodic", "auto-compaction-retention": "24h"}
    numbers = {"election-timeout": 1000, "heartbeat-interval": 100, "quota-backend-bytes": 2**33}
    rows = [*(f'{key}: "{text}"' for key, text in texts.items()), *(f"{key}: {n}" for key, n in numbers.items())]
    files = {"cert-file": "server.crt", "key-file": "server.key", "trusted-ca-file": "ca.crt"}
    for port in "client", "peer":
        rows += ["", f"{port}-transport-security:  # the same files on both ports"]
        rows += [f'  {key}: "/etc/etcd/{name}"' for key, name in files.items()]
    host.file("/etc/etcd/etcd.conf", lines(rows), "etcd:etcd")
    settings = ["Type=notify", "User=etcd", f"WorkingDirectory={data}", "Restart=on-failure", "RestartSec=5"]
    host.start_unit("ExecStart=/usr/bin/etcd --config-file /etc/etcd/etcd.conf", *settings)
    host.cluster.client = Pair("pg-meta-1", ca, uses=())


def _enable_pigsty_auth(cluster):
    """Patroni's user may touch only its own keys."""
    cluster.etcdctl("user", "add", f"root:{PIGSTY_ROOT_PASSWORD}")
    cluster.etcdctl("user", "add", "pg-meta:patroni-password")
    cluster.etcdctl("role", "add", "pg-meta")
    cluster.etcdctl("role", "grant-permission", "pg-meta", "--prefix", "readwrite", "/writer/")
    cluster.etcdctl("user", "grant-role", "pg-meta", "pg-meta")
    cluster.etcdctl("auth", "enable")
    cluster.login = "pg-meta:patroni-password"


KUBESPRAY = Layout(_kubespray, UNIT, member_name="etcd{number}", ca="etcd-ca")
ETCDADM = Layout(_etcdadm, UNIT, ca="etcd")
AUTOBASE = Layout(_autobase, UNIT, ca="Autobase CA")
PIGSTY = Layout(_pigsty, UNIT, "/data/etcd", member_name="etcd-{number}", ca="pigsty-ca", finish=_enable_pigsty_auth)
