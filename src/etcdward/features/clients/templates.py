"""Each client's settings, as YAML to paste. No password is ever in them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import assert_never

from etcdward.core.reports import ClientFiles
from etcdward.features.clients.reports import Client

Table = dict[str, object]
_Rendered = tuple[list[str], Table]


def settings(
    client: Client,
    cluster: str,
    files: ClientFiles,
    user: str | None,
    server_name: str | None = "localhost",
    first_notes: Sequence[str] = (),
) -> str:
    """`files` are as the client sees them. `user` is its login, if auth is on. Every member has `server_name`."""
    match client:
        case "patroni":
            notes, table = _patroni(files, user)
        case "kubeadm":
            notes, table = _kubeadm(files)
        case "apisix":
            notes, table = _apisix(files, user, server_name)
        case "prometheus":
            notes, table = _prometheus(cluster, files)
        case _:
            assert_never(client)
    if files.ca:
        notes.append("Put the three files at these paths, where the client's user, and no other, can read them.")
    return "\n".join([*(f"# {note}" for note in (*first_notes, *notes)), *_yaml(table)])


def _addresses(files: ClientFiles) -> list[str]:
    return [url.partition("://")[2] for url in files.endpoints]


def _patroni(files: ClientFiles, user: str | None) -> _Rendered:
    notes = ["For patroni.yml, in place of any `etcd` or `etcd3` section."]
    # Not PATRONI_ETCD3_PASSWORD, which Patroni ignores unless another such variable is set too.
    login = {"username": user, "password": "PASSWORD"} if user else {}
    if user:
        notes.append("Replace PASSWORD with the user's.")
    tls = {"protocol": "https" if files.ca else "http", "cacert": files.ca, "cert": files.cert, "key": files.key}
    return notes, {"etcd3": {"hosts": _addresses(files), **tls, **login}}


def _kubeadm(files: ClientFiles) -> _Rendered:
    external = {"endpoints": list(files.endpoints), "caFile": files.ca, "certFile": files.cert, "keyFile": files.key}
    flags = {"servers": ",".join(files.endpoints), "cafile": files.ca, "certfile": files.cert, "keyfile": files.key}
    notes = [
        "For the ClusterConfiguration of `kubeadm init --config`. Without kubeadm, give kube-apiserver:",
        *(f"  --etcd-{flag}={value}" for flag, value in flags.items() if value),
    ]
    return notes, {"etcd": {"external": external}}


def _apisix(files: ClientFiles, user: str | None, server_name: str | None) -> _Rendered:
    notes = ["Merge into APISIX's conf/config.yaml."]
    etcd: Table = {"host": list(files.endpoints), "prefix": "/apisix"}
    if user:
        notes.append("Give APISIX the user's password in the variable ETCD_PASSWORD.")
        etcd |= {"user": user, "password": "${{ETCD_PASSWORD}}"}
    if not files.ca:
        return notes, {"deployment": {"etcd": etcd}}
    notes += [
        "APISIX matches no IP address in a certificate, so `sni` is a name that every member's has."
        if server_name
        else "APISIX matches no IP address in a certificate, so list the members here by names that theirs have.",
        "It has one file of trusted CAs for all purposes: append any others that it needs to ca.crt.",
    ]
    etcd["tls"] = {"cert": files.cert, "key": files.key, "verify": True, "sni": server_name}
    return notes, {"apisix": {"ssl": {"ssl_trusted_certificate": files.ca}}, "deployment": {"etcd": etcd}}


def _prometheus(cluster: str, files: ClientFiles) -> _Rendered:
    notes = ["Merge into prometheus.yml. etcdward's alert rules need the label etcd_cluster."]
    if files.ca:
        notes.append("While auth is off, this certificate can also read and write every key.")
    job = {
        "job_name": f"etcd-{cluster}",
        "scheme": "https" if files.ca else "http",
        "tls_config": files.ca and {"ca_file": files.ca, "cert_file": files.cert, "key_file": files.key},
        "static_configs": [{"targets": _addresses(files), "labels": {"etcd_cluster": cluster}}],
    }
    return notes, {"scrape_configs": [job]}


def _yaml(table: Mapping[str, object]) -> Iterator[str]:
    """None is left out. Every text is quoted: YAML would read `[::1]:2379` as a list, and `no` as false."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (f"{key}:", *(f"  {line}" for line in _yaml(value)))
        elif isinstance(value, list):
            yield f"{key}:"
            for item in value:
                first, *rest = _yaml(item) if isinstance(item, dict) else [_scalar(item)]
                yield from (f"  - {first}", *(f"    {line}" for line in rest))
        elif value is not None:
            yield f"{key}: {_scalar(value)}"


def _scalar(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
