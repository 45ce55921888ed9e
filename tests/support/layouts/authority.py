"""RSA certificates shaped like those of other tools."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.name import _ASN1Type
from cryptography.x509.oid import NameOID

from tests.support.certificates import CLIENT, PEM, SERVER

# Go writes PKCS #1, and OpenSSL 3 writes PKCS #8.
PKCS1, PKCS8 = serialization.PrivateFormat.TraditionalOpenSSL, serialization.PrivateFormat.PKCS8


class Pair:
    """A certificate and its key, as `cert` and `key` text. With no `issuer` it is a CA."""

    def __init__(self, name, issuer=None, *, sans=(), uses=(SERVER, CLIENT), key_format=PKCS1):
        self.private = rsa.generate_private_key(65537, 2048)
        # Go's encoding of a name. It matches issuers byte for byte, so re-encoding this one breaks the chain.
        self.name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name, _ASN1Type.PrintableString)])
        signer, public, now = issuer or self, self.private.public_key(), datetime.now(UTC)
        life = now - timedelta(days=30), now + timedelta(days=335 if issuer else 3620)
        builder = x509.CertificateBuilder(signer.name, self.name, public, x509.random_serial_number(), *life)
        builder = builder.add_extension(x509.BasicConstraints(not issuer, None), critical=True)
        usage = x509.KeyUsage(True, False, True, False, False, not issuer, False, False, False)
        builder = builder.add_extension(usage, critical=True)
        if issuer:
            identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.private.public_key())
        else:
            identifier = x509.SubjectKeyIdentifier.from_public_key(public)
        builder = builder.add_extension(identifier, critical=False)
        if issuer and uses:
            builder = builder.add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        if sans:
            builder = builder.add_extension(x509.SubjectAlternativeName(map(_general_name, sans)), critical=False)
        self.cert = builder.sign(signer.private, hashes.SHA256()).public_bytes(PEM).decode()
        self.key = self.private.private_bytes(PEM, key_format, serialization.NoEncryption()).decode()


def _general_name(text):
    try:
        return x509.IPAddress(ip_address(text))
    except ValueError:
        return x509.DNSName(text)
