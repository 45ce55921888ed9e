"""The certificates that a member's process names, and whether it asks clients to log in."""

from __future__ import annotations

import os
import ssl

from etcdward.agent.etcd import credentials, endpoints
from etcdward.agent.os import files, http
from etcdward.agent.os.processes import Process
from etcdward.protocol.doctor import TlsFiles
from etcdward.protocol.site import Site

_LOCAL_READ = '{"key": "AA==", "serializable": true, "count_only": true}'


def tls_files(process: Process) -> dict[str, TlsFiles]:
    """By port. Only certificates leave the host, never keys."""
    found: dict[str, TlsFiles] = {}
    for port, prefix in (("client", ""), ("peer", "peer-")):
        cert, key, ca = (process.flag(f"{prefix}{name}-file") for name in ("cert", "key", "trusted-ca"))
        if cert and key:
            found[port] = TlsFiles(cert, _certificates(cert), _certificates(ca) if ca else "", _unusable(cert, key))
    return found


def _certificates(path: str) -> str:
    try:
        return files.certificates_in(path) if os.path.isfile(path) else ""
    except OSError:
        return ""


def _unusable(cert: str, key: str) -> str | None:
    if not (os.path.isfile(cert) and os.path.isfile(key)):
        return "the certificate or its key is missing"
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        # OpenSSL turns down some weak certificates that etcd accepts.
        if "TOO_" not in (error.reason or ""):
            return "the key is not the certificate's, or one of them is damaged"
    except OSError as error:
        return str(error.strerror)
    return None


def auth_enabled(site: Site, process: Process) -> bool | None:
    """By whether a read without a login is turned away. Unknown where the JSON gateway is off."""
    url = endpoints.local_url(process, "client")
    try:
        status, _, body = http.request(url, "/v3/kv/range", credentials.client_identity(site, process), _LOCAL_READ)
    except OSError:
        return None
    turned_away = any(text in body for text in ("user name is empty", "CommonName of client", "permission denied"))
    return False if status == 200 else True if turned_away else None
