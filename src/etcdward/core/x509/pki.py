"""Making and reading certificates. Keys are P-256, which every etcd client speaks and which is quick to make."""

import base64
import os
from datetime import UTC, datetime
from functools import lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from etcdward.core.certificate import CA_SECONDS
from etcdward.core.record import Authority
from etcdward.core.x509 import chain
from etcdward.core.x509.link import Link, read_link, signed
from etcdward.core.x509.pem import blocks
from etcdward.protocol.certificates import Certificate, Leaf
from etcdward.protocol.lifetimes import LEAF_SECONDS, backdating

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey
CERTIFICATE_LABELS = ("CERTIFICATE", "X509 CERTIFICATE")


@lru_cache(maxsize=256)
def load(pem: str) -> tuple[Link, ...]:
    """Empty if the text holds no certificate, or a damaged one."""
    found = [read_link(block.der) for block in blocks(pem) if block.label in CERTIFICATE_LABELS]
    return tuple(filter(None, found)) if all(found) else ()


@lru_cache(maxsize=256)
def read_certificates(pem: str) -> tuple[Certificate, ...]:
    return tuple(link.summary for link in load(pem))


@lru_cache(maxsize=256)
def read_leaf(pem: str, cas: frozenset[Certificate]) -> Leaf | None:
    """`pem` is a leaf and then its intermediates, in any order. Times and usages are not judged."""
    links = load(pem)
    if not links:
        return None
    roots = [root for ca in sorted(cas, key=lambda ca: ca.fingerprint) for root in load(ca.pem)]
    found = chain.find_chains(links, roots)
    # Where every chain is faulty, the member may run an older build that accepts one, so its CA is still needed.
    usable = [each for each in found if not any(chain.lasting_faults(each))] or found
    issuer = next((root.summary.fingerprint for root in roots if signed(links[0], root)), None)
    signed_by = frozenset(each[-1].summary.fingerprint for each in usable)
    sent = tuple(link.summary.fingerprint for link in links[1:])
    return Leaf(links[0].summary, signed_by, issuer, sent, chain.allows(links[0], "clientAuth"))


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def key_text(key: Key) -> str:
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, form, serialization.NoEncryption()).decode()


@lru_cache(maxsize=16)
def read_keys(text: str) -> tuple[Key, ...]:
    """Those that are whole and not encrypted."""
    keys = []
    for der in (block.der for block in blocks(text) if block.label.endswith("PRIVATE KEY")):
        try:
            keys.append(serialization.load_der_private_key(der, None))
        except (ValueError, TypeError, UnsupportedAlgorithm):
            continue
    return tuple(key for key in keys if isinstance(key, Key))


def key_of(certificate: Certificate, text: str) -> Key | None:
    public = load(certificate.pem)[0].key
    return next((key for key in read_keys(text) if key.public_key() == public), None)


def _build(subject: x509.Name, key: Key, now: float, seconds: float, *, ca: bool) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(True, False, False, False, False, ca, ca, False, False)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - backdating(seconds), UTC))
        .not_valid_after(datetime.fromtimestamp(now + seconds, UTC))
        .add_extension(x509.BasicConstraints(ca, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _sign(builder: x509.CertificateBuilder, issuer: x509.Name, key: Key) -> Certificate:
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    made = builder.issuer_name(issuer).add_extension(identifier, critical=False).sign(key, digest)
    return Link(made.public_bytes(serialization.Encoding.DER)).summary


def _name(common_name: str | None) -> x509.Name:
    parts = [(NameOID.ORGANIZATION_NAME, "etcdward"), (NameOID.COMMON_NAME, common_name)]
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts if value])


def create_ca(cluster: str, key: Key, now: float, seconds: float = CA_SECONDS) -> Certificate:
    # Clients look a CA up by name, so two in one bundle must differ in it.
    subject = _name(f"{cluster} CA {os.urandom(4).hex()}")
    return _sign(_build(subject, key, now, seconds, ca=True), subject, key)


def cross_sign(new: Certificate, new_key: Key, old: Certificate, old_key: Key, now: float) -> str:
    builder = _build(load(new.pem)[0].parsed.subject, new_key, now, new.not_after - now, ca=True)
    return _sign(builder, load(old.pem)[0].parsed.subject, old_key).pem


def issue(
    common_name: str | None,
    sans: tuple[str, ...],
    authority: Authority,
    ca_key: Key,
    now: float,
    seconds: float = LEAF_SECONDS,
) -> tuple[str, str]:
    """A certificate with its chain, and its key. One with `sans` serves, and also dials: the gateway needs that."""
    key = new_key()
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if sans else [])]
    builder = _build(_name(common_name), key, now, seconds, ca=False).add_extension(x509.ExtendedKeyUsage(uses), False)
    if sans:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(general_name, sans)), critical=False)
    certificate = _sign(builder, load(authority.signer.pem)[0].parsed.subject, ca_key)
    return certificate.pem + (authority.bridge or ""), key_text(key)


def general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def serial_of(pem: str) -> str:
    return f"{load(pem)[0].parsed.serial_number:x}"


def revocation_list(serials: tuple[str, ...], ca: Certificate, key: Key, now: float) -> str:
    """In base64, of DER: from 3.6 on, etcd reads no other form."""
    when = datetime.fromtimestamp(now, UTC)
    entries = [x509.RevokedCertificateBuilder(int(serial, 16), when).build() for serial in serials]
    until = datetime.fromtimestamp(max(ca.not_after, now + 1), UTC)
    builder = x509.CertificateRevocationListBuilder(load(ca.pem)[0].parsed.subject, when, until, [], entries)
    digest = None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return base64.b64encode(builder.sign(key, digest).public_bytes(serialization.Encoding.DER)).decode()
