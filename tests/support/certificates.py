"""A user's own CA, made without any of the product's code."""

import hashlib
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tests.support.writer import Endpoint
from tests.support.writer_process import connect

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
PEM = serialization.Encoding.PEM


class Signed:
    """A certificate and its key. `days` is its life, counted from today; with no `issuer` it signs itself."""

    def __init__(self, name, issuer=None, *, ca=False, sans=(), uses=(SERVER, CLIENT), days=(-1, 365), key=None):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        start, end = (datetime.now(UTC) + timedelta(days=day) for day in days)
        signer = issuer or self
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), x509.random_serial_number(), start, end
        ).add_extension(x509.BasicConstraints(ca, None), critical=True)
        if uses and not ca:
            builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        if sans:
            names = [x509.IPAddress(ip_address(san)) if isinstance(san, str) else san for san in sans]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        self.certificate = builder.sign(signer.key, hashes.SHA256())
        self.pem = self.certificate.public_bytes(PEM).decode()
        self.fingerprint = self.certificate.fingerprint(hashes.SHA256()).hex()

    def key_pem(self, passphrase=None):
        cipher = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        return self.key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, cipher).decode()


EXTERNAL_TLS = {
    "mode": "external",
    "ca": "ca.pem",
    "cert": "{name}.pem",
    "key": "{name}.key",
    "admin_cert": "admin.pem",
    "admin_key": "admin.key",
}


def write_own_certificates(cluster, issuer, chain=""):
    """The leaves that `EXTERNAL_TLS` names. Each member's has its address and no other name."""
    leaves = {name: Signed(name, issuer, sans=[cluster.setting(name, "address")]) for name in cluster.members}
    leaves["admin"] = Signed("admin", issuer, uses=[CLIENT])
    for name, leaf in leaves.items():
        (cluster.folder / f"{name}.pem").write_text(leaf.pem + chain)
        (cluster.folder / f"{name}.key").write_text(leaf.key_pem())
    return leaves


def served_fingerprint(endpoint):
    """Of the certificate that a loopback member presents now; None if it turns this client away, or the reverse."""
    connection = connect(*endpoint)
    connection.timeout = 30
    try:
        connection.connect()
        presented = connection.sock.getpeercert(binary_form=True)
        # With TLS 1.3, a refusal of the client's certificate comes after the handshake.
        connection.request("GET", "/version")
        connection.getresponse().read()
    except (ssl.SSLError, ConnectionResetError, BrokenPipeError):
        return None
    finally:
        connection.close()
    return hashlib.sha256(presented).hexdigest()


def accepted(endpoints):
    return [served_fingerprint(endpoint) is not None for endpoint in endpoints]


def issued(cluster, name, *options):
    """Every voter's endpoint, with the files of a new client."""
    files = cluster.json("cert", "issue", name, *options)
    return [Endpoint(url, files["ca"], files["cert"], files["key"]) for url in files["endpoints"]]
