"""What a TLS handshake would make of the files on a simulated host."""

import re
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import NameOID


@lru_cache(maxsize=512)
def public_part(text):
    return "".join(re.findall(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----\n?", text))


def _issued(certificate, issuer):
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, InvalidSignature):
        return False
    return True


@lru_cache(maxsize=1024)
def _verified(leaf_text, bundle_text):
    """The leaf's lifetime, common name and other names, if its chain leads to a CA of the bundle."""
    chain, cas = (x509.load_pem_x509_certificates(public_part(text).encode()) for text in (leaf_text, bundle_text))
    leaf = chain[0]
    for link, above in zip(chain, [*chain[1:], None], strict=True):
        if any(_issued(link, ca) for ca in cas):
            sans = (e.value for e in leaf.extensions if isinstance(e.value, x509.SubjectAlternativeName))
            common_name = leaf.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value
            life = leaf.not_valid_before_utc.timestamp(), leaf.not_valid_after_utc.timestamp()
            return life, common_name, {str(n.value) for names in sans for n in names}
        if above is None or not _issued(link, above):
            break
    return None


def accepts(bundle, leaf, now, address=None, common_name=None):
    found = _verified(leaf, bundle) if leaf and bundle else None
    return (
        bool(found)
        and found[0][0] <= now < found[0][1]
        and common_name in (None, found[1])
        and (not address or address in found[2])
    )


def spoiled(text):
    """A stand-in for any fault that only etcd can find: the same leaf, with a signature that does not verify."""
    leaf = x509.load_pem_x509_certificate(text.encode())
    der = leaf.public_bytes(Encoding.DER)
    forged = x509.load_der_x509_certificate(der[:-1] + bytes([der[-1] ^ 1]))
    return text.replace(leaf.public_bytes(Encoding.PEM).decode(), forged.public_bytes(Encoding.PEM).decode())
