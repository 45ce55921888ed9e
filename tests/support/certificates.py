"""A user's own CA, made without any of the product's code, and what the product says of its files."""

import hashlib
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from etcdward.features.tls.own_certificates import OwnCertificates
from etcdward.spec.file import load_spec
from tests.support.toml import to_toml
from tests.support.writer import Endpoint
from tests.support.writer_process import connect

SERVER, CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER


class Signed:
    """A certificate and its key. `days` is its life, counted from today; with no `issuer` it signs itself.

    `critical` and `optional` are further extensions. With `ca=None` it has no basic constraints but those among them.
    """

    def __init__(
        self,
        name,
        issuer=None,
        *,
        ca=False,
        sans=(),
        uses=(SERVER, CLIENT),
        days=(-1, 365),
        key=None,
        critical=(),
        optional=(),
        serial=None,
        rsa_padding=None,
    ):
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
        start, end = (datetime.now(UTC) + timedelta(days=day) for day in days)
        self._signer = issuer or self
        builder = x509.CertificateBuilder(
            self._signer.name, self.name, self.key.public_key(), serial or x509.random_serial_number(), start, end
        )
        for extension in [*([] if ca is None else [x509.BasicConstraints(ca, None)]), *critical]:
            builder = builder.add_extension(extension, critical=True)
        for extension in [*([x509.ExtendedKeyUsage(uses)] if uses and not ca else []), *optional]:
            builder = builder.add_extension(extension, critical=False)
        if sans:
            names = [x509.IPAddress(ip_address(san)) if isinstance(san, str) else san for san in sans]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        hashed = isinstance(self._signer.key, (ec.EllipticCurvePrivateKey, rsa.RSAPrivateKey))
        self.certificate = builder.sign(self._signer.key, hashes.SHA256() if hashed else None, rsa_padding=rsa_padding)
        self._keep(self.certificate.public_bytes(DER))

    def _keep(self, der):
        self.der, self.pem, self.fingerprint = der, ssl.DER_cert_to_PEM_cert(der), hashlib.sha256(der).hexdigest()

    def rewritten(self, old=b"", new=b"", digest=None):
        """What the library will not make: other bytes in place of `old`, or a weak digest. The issuer's key is RSA."""
        digest = digest or hashes.SHA256()
        fields = _content(self.certificate.tbs_certificate_bytes)
        assert old in fields
        method = _rsa_method(digest.name)
        content = der_element(0x30, fields.replace(old, new, 1).replace(_rsa_method("sha256"), method))
        signature = self._signer.key.sign(content, padding.PKCS1v15(), digest)
        self._keep(der_element(0x30, content + method + der_element(0x03, b"\0" + signature)))
        return self

    def key_pem(self, passphrase=None, form=serialization.PrivateFormat.TraditionalOpenSSL):
        cipher = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
        return self.key.private_bytes(PEM, form, cipher).decode()


def der_element(tag, content):
    size = len(content).to_bytes(2, "big").lstrip(b"\0") or b"\0"
    return bytes([tag]) + (bytes([0x80 + len(size)]) if len(content) > 127 else b"") + size + content


def _content(element):
    return element[2 + max(element[1] - 0x80, 0) :]


def _rsa_method(digest):
    number = {"md5": 4, "sha1": 5, "sha256": 11, "sha512": 13, "sha224": 14}[digest]
    return bytes.fromhex(f"300d06092a864886f70d0101{number:02x}0500")


EXTERNAL_TLS = {
    "mode": "external",
    "ca": "ca.pem",
    "cert": "{name}.pem",
    "key": "{name}.key",
    "admin_cert": "admin.pem",
    "admin_key": "admin.key",
}


def judged(folder, files, address, clocks, **tls):
    """The product's view of these files, in a spec whose one member is `a`. A file that is None is left out."""
    members = {"a": {"address": address}}
    spec = {"name": "t", "etcd": {"version": "3.5.30"}, "tls": EXTERNAL_TLS | tls, "members": members}
    for name, content in (files | {"etcdward.toml": to_toml(spec)}).items():
        if content is not None:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    loaded = load_spec(folder / "etcdward.toml")
    return OwnCertificates(loaded, clocks)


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
    except (ssl.SSLError, ConnectionError):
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
