"""The etcd flags that a spec may not set, and what to use in their place."""

_ADDRESS = "Use the member's `address`, with `client_port` and `peer_port`."
_MEMBERSHIP = "List the members as [members.NAME] tables; `etcdward apply --create` founds the cluster."
_TLS = 'Use the [tls] table; mode = "external" takes your own certificates.'

# A name that ends in * stands for every flag that starts with it.
OWNED_FLAGS: dict[str, str] = {
    "name": "The member's name is the NAME in [members.NAME].",
    "data-dir": "Use the member's `data_dir`.",
    "wal-dir": "Use the member's `wal_dir`.",
    "listen-client-urls": "Use the member's `listen` and `client_port`.",
    "listen-client-http-urls": "Use the member's `client_port`, which serves both gRPC and HTTP.",
    "listen-peer-urls": "Use the member's `listen` and `peer_port`.",
    "listen-metrics-urls": "Use the member's `metrics_port`; the client port serves /metrics too.",
    "advertise-client-urls": _ADDRESS,
    "initial-advertise-peer-urls": _ADDRESS,
    "initial-cluster*": _MEMBERSHIP,
    "discovery*": _MEMBERSHIP,
    "cert-file": _TLS,
    "key-file": _TLS,
    "ca-file": _TLS,
    "trusted-ca-file": _TLS,
    "client-cert-file": _TLS,
    "client-key-file": _TLS,
    "client-cert-auth": _TLS,
    "auto-tls": _TLS,
    "peer-cert-file": _TLS,
    "peer-key-file": _TLS,
    "peer-ca-file": _TLS,
    "peer-trusted-ca-file": _TLS,
    "peer-client-cert-file": _TLS,
    "peer-client-key-file": _TLS,
    "peer-client-cert-auth": _TLS,
    "peer-auto-tls": _TLS,
    "config-file": "Put the file's settings in `etcd.flags`; with a config file, etcd ignores every flag.",
    "force-new-cluster": "Use `etcdward recover`; left in place, this flag drops the other members at every start.",
    "proxy*": "Remove it: every entry under [members] is a full member.",
    "enable-grpc-gateway": "Remove it: the JSON gateway is always on.",
    "version": "Use `etcd.version`.",
    "help": "Remove it: etcd would print its help and exit.",
    "h": "Remove it: etcd would print its help and exit.",
    "strict-reconfig-check": "Remove it: the check stays on. `etcdward apply --replace NAME` rebuilds a dead member.",
    "unsafe-no-fsync": "Remove it: without fsync, a power cut loses acknowledged writes.",
}

# These must match the peer certificates, so they belong to whoever issues those.
OWNED_WITH_AUTO_TLS: dict[str, str] = {"peer-cert-allowed-cn": _TLS, "peer-cert-allowed-hostname": _TLS}


def owned_flag_advice(name: str, *, auto_tls: bool) -> str | None:
    """What to use instead of the flag, or None when a spec may set it."""
    owned = OWNED_FLAGS | OWNED_WITH_AUTO_TLS if auto_tls else OWNED_FLAGS
    for pattern, advice in owned.items():
        if name == pattern or (pattern.endswith("*") and name.startswith(pattern[:-1])):
            return advice
    return None
