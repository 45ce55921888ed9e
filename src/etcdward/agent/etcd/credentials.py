"""The certificate that opens a client port: ours, or one that another tool left beside its etcd."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from etcdward.agent.etcd import endpoints
from etcdward.agent.os import files, grpc, http
from etcdward.agent.os.http import Identity
from etcdward.agent.os.processes import Process
from etcdward.protocol.certificates import CertificateFile
from etcdward.protocol.protobuf import field
from etcdward.protocol.site import Site
from etcdward.protocol.stored import RecordWithMember

# Field 7 of a RangeRequest, set to true.
_SERIALIZABLE = b"\x38\x01"
_pairs: dict[int, tuple[str, str] | None] = {}


def neighbours(*paths: str | None) -> list[str]:
    """The plain files in the folders of these."""
    folders = dict.fromkeys(os.path.dirname(path) for path in paths if path)
    found = (f"{folder}/{name}" for folder in folders for name in files.names_in(folder))
    return [path for path in found if os.path.isfile(path)]


def _candidates(process: Process) -> Iterator[tuple[str, str]]:
    for prefix in ("client-", "", "peer-client-", "peer-"):
        certificate, key = process.flag(f"{prefix}cert-file"), process.flag(f"{prefix}key-file")
        if certificate and key:
            yield certificate, key
    beside = neighbours(process.flag("cert-file"))
    for certificate in beside:
        stem = re.sub(r"\.(crt|pem)$", "", certificate)
        # A CA's own certificate would open the port too, but its key is not to be passed around.
        if stem != certificate and not re.search(r"(^|[-_.])ca($|[-_.])", os.path.basename(stem)):
            yield from ((certificate, key) for key in (f"{stem}.key", f"{stem}-key.pem") if key in beside)


def client_pair(process: Process) -> tuple[str, str] | None:
    """The first certificate on the host that the client port accepts. None if it wants none, or takes none."""
    url = endpoints.local_url(process, "client")
    if not url.startswith("https"):
        return None
    if not _pairs.get(process.pid):
        _pairs[process.pid] = next((pair for pair in _candidates(process) if _opens(url, pair)), None)
    return _pairs[process.pid]


def _opens(url: str, pair: tuple[str, str]) -> bool:
    try:
        return http.request(url, "/version", pair)[0] == 200
    except OSError:
        return False


def key_of(certificate: str) -> str | None:
    """The file beside a certificate that holds its key. The key itself is not read out."""
    for path in neighbours(certificate):
        try:
            http.tls_context((certificate, path))
        except OSError:
            continue
        return path
    return None


def auth_is_on(process: Process) -> bool:
    """A read without a login is turned away. It is serializable, or an election would look like a refusal."""
    url, identity = endpoints.local_url(process, "client"), client_pair(process)
    try:
        return grpc.call(url, identity, "KV/Range", field(1, b"is auth on?") + _SERIALIZABLE) is None
    except OSError:
        return False


def client_identity(site: Site, process: Process) -> Identity:
    """What opens the member's client port from its own host. While its files change, that goes by which it serves."""
    serves_with = process.flag("cert-file")
    if serves_with and serves_with != site.leaf("server"):
        for others in (site.certificate_files, recorded_files(site)):
            found = site.leaf_files(others)
            if found["server"].cert == serves_with:
                return found["admin"].cert, found["admin"].key
    return site.admin_leaf if process.settings is None or os.path.exists(site.admin_leaf) else client_pair(process)


def recorded_files(site: Site) -> tuple[CertificateFile, ...]:
    record = files.load(site.record, RecordWithMember)
    return record.good.member.certificate_files if record else ()
