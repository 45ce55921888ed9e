"""Making a certificate like another, with the host's own openssl. Only `openssl ca` takes times to the second."""

from __future__ import annotations

import os
import tempfile
import time

from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, files, machine

_REMEDY = "Run `etcdward cert renew`, which does not need the host's openssl."
_SECONDS = 20
_CONFIG = """\
[req]
distinguished_name = policy
string_mask = utf8only
[ca]
default_ca = own
[own]
database = {folder}/index
serial = {folder}/serial
new_certs_dir = {folder}
default_md = default
policy = policy
x509_extensions = leaf
[policy]
organizationName = supplied
commonName = supplied
[leaf]
basicConstraints = critical,CA:FALSE
keyUsage = critical,digitalSignature
subjectKeyIdentifier = hash
authorityKeyIdentifier = keyid
extendedKeyUsage = clientAuth"""


def _run(*arguments: str) -> str:
    return commands.run(["openssl", *arguments], _REMEDY, _SECONDS)


def reissue(path: str, common_name: str, ca: str, ca_key: str, start: float, end: float) -> tuple[str, str]:
    """A certificate with the names of the one at `path`, and its new key. `ca` is PEM, and `ca_key` is a path."""
    if not machine.has_program("openssl"):
        raise Failure("openssl is not installed", f"Install it. {_REMEDY}")
    listed = _run("x509", "-in", path, "-noout", "-ext", "subjectAltName").partition("\n")[2]
    names = listed.replace("IP Address:", "IP:").strip()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        config = _CONFIG.format(folder=folder) + (f",serverAuth\nsubjectAltName = {names}\n" if names else "\n")
        for name, text in {"config": config, "index": "", "serial": f"01{os.urandom(16).hex()}\n", "ca": ca}.items():
            files.replace(f"{folder}/{name}", text)
        own = ("-config", f"{folder}/config", "-utf8")
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{folder}/key")
        _run("req", "-new", *own, *key, "-subj", f"/O=etcdward/CN={common_name}", "-out", f"{folder}/request")
        dates = [time.strftime("%Y%m%d%H%M%SZ", time.gmtime(each)) for each in (start, end)]
        signer = ("-cert", f"{folder}/ca", "-keyfile", ca_key, "-startdate", dates[0], "-enddate", dates[1])
        _run("ca", "-batch", "-notext", *own, *signer, "-in", f"{folder}/request", "-out", f"{folder}/leaf")
        _run("verify", "-partial_chain", "-CAfile", f"{folder}/ca", f"{folder}/leaf")
        return files.certificates_in(f"{folder}/leaf"), files.read_text(f"{folder}/key") or ""
