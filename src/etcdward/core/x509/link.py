"""One certificate of a chain, read as etcd reads it, which is with Go's crypto/x509.

Extensions and the key's algorithm are taken from the DER. The library refuses encodings that Go allows and that some
CAs write, such as a spelled-out `CA:FALSE`, and it hides differences that Go refuses, such as a spelled-out curve.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import NameOID, SignatureAlgorithmOID

from etcdward.core.x509.pem import Element, elements, inside
from etcdward.protocol.certificates import Certificate

# Several public roots have the serial number 0, which etcd accepts.
warnings.filterwarnings("ignore", "Parsed a (negative )?serial number", module=__name__)

# The tags of the kinds of alternative name that Go reads.
EMAIL, DNS, URI, IP = 0x81, 0x82, 0x86, 0x87
NAME_KINDS = (EMAIL, DNS, URI, IP)
_BOOLEAN, _INTEGER, _OID, _VERSION, _PERMITTED, _EXCLUDED, _EXTENSIONS = 0x01, 0x02, 0x06, 0xA0, 0xA0, 0xA1, 0xA3

_KEY_USAGE, _NAMES, _BASIC, _CONSTRAINTS, _USES = "2.5.29.15", "2.5.29.17", "2.5.29.19", "2.5.29.30", "2.5.29.37"
# The last five say where revocations are listed, and which policies apply.
_UNDERSTOOD = {_KEY_USAGE, _BASIC, _USES, "2.5.29.31", "2.5.29.32", "2.5.29.33", "2.5.29.36", "2.5.29.54"}
_NEVER_CRITICAL = {
    "2.5.29.14": "subject key identifier",
    "2.5.29.35": "authority key identifier",
    "1.3.6.1.5.5.7.1.1": "authority information access",
}
_MAY_SIGN_CERTIFICATES = 0x04

_RSA, _EC, _ED25519 = "1.2.840.113549.1.1.1", "1.2.840.10045.2.1", "1.3.101.112"
_OTHER_KEYS = {"1.2.840.113549.1.1.10": "RSA-PSS", "1.2.840.10040.4.1": "DSA", "1.3.101.113": "Ed448"}
_P224 = "1.3.132.0.33"
_CURVES = (_P224, "1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35")
_UNCOMPRESSED_POINT = b"\x00\x04"
_FEWEST_RSA_BITS, _MOST_RSA_BITS = 1024, 8192
_DIGESTS = ("sha256", "sha384", "sha512")
_WEAK_DIGESTS = {"md5": "MD5", "sha1": "SHA-1", "sha224": "SHA-224"}
_UNREADABLE = (ValueError, TypeError, LookupError, UnsupportedAlgorithm, x509.InvalidVersion)


@dataclass(frozen=True)
class _Extension:
    critical: bool
    value: bytes


class Link:
    """A fault is the end of a sentence that begins with the certificate."""

    def __init__(self, der: bytes) -> None:
        self.parsed = x509.load_der_x509_certificate(der)
        content, self._method, signature = inside(der)
        fields = [field for field in elements(content.content) if field.tag != _VERSION]
        self._serial, method, self.issuer, _, self.subject, self.key_info, *optional = fields
        if method != self._method or signature.content[0] != 0:
            raise ValueError("the signature is by another method than it claims, or is not whole bytes")
        algorithm, self._key_bits = elements(self.key_info.content)
        kind, *parameters = elements(algorithm.content)
        self._key_kind = _dotted(kind)
        self._curve = next((_dotted(parameter) for parameter in parameters if parameter.tag == _OID), None)

        self._extensions = _extensions(optional)
        self.names = [name for name in self._items(_NAMES) if name.tag in NAME_KINDS]
        if any(name.tag != IP and not name.content.isascii() for name in self.names):
            raise ValueError("an alternative name is not ASCII")
        self.uses = {_dotted(use) for use in self._items(_USES)}
        basic = dict(self._items(_BASIC))
        self.is_ca = any(basic.get(_BOOLEAN, b""))
        self.path_length = int.from_bytes(basic[_INTEGER]) if _INTEGER in basic else None
        usage = self._extensions.get(_KEY_USAGE)
        bits = elements(usage.value)[0].content[1:] if usage else b""
        self.may_sign = not any(bits) or bool(bits[0] & _MAY_SIGN_CERTIFICATES)
        subtrees = dict(self._items(_CONSTRAINTS))
        self.permitted, self.excluded = (_bases(subtrees.get(tag, b"")) for tag in (_PERMITTED, _EXCLUDED))

        common_names = self.parsed.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        self.summary = Certificate(
            pem=self.parsed.public_bytes(serialization.Encoding.PEM).decode(),
            fingerprint=self.parsed.fingerprint(hashes.SHA256()).hex(),
            common_name=str(common_names[0].value) if common_names else None,
            sans=tuple(name_text(name).lower() for name in self.names if name.tag in (DNS, IP)),
            not_before=self.parsed.not_valid_before_utc.timestamp(),
            not_after=self.parsed.not_valid_after_utc.timestamp(),
        )

    def _items(self, extension: str) -> list[Element]:
        return inside(self._extensions[extension].value) if extension in self._extensions else []

    @property
    def title(self) -> str:
        return f'"{self.summary.common_name or self.parsed.subject.rfc4514_string()}"'

    @property
    def issuer_title(self) -> str:
        try:
            return f'"{self.parsed.issuer.rfc4514_string()}"'
        except _UNREADABLE:
            return "a name that cannot be read"

    @cached_property
    def key(self) -> CertificatePublicKeyTypes | None:
        try:
            return self.parsed.public_key()
        except _UNREADABLE:
            return None

    @cached_property
    def digest(self) -> hashes.HashAlgorithm | None:
        try:
            return self.parsed.signature_hash_algorithm
        except _UNREADABLE:
            return None

    def parsing_fault(self) -> str | None:
        """What makes etcd give up on the whole file, whether or not a chain needs this certificate."""
        if int.from_bytes(self._serial.content, signed=True) < 0:
            return "has a negative serial number"
        if self._key_kind == _EC and self._curve is None:
            return "spells out the parameters of its curve instead of naming it"
        if self._key_kind == _EC and self._curve not in _CURVES:
            return "has a key on a curve other than P-256, P-384 or P-521"
        if self._key_kind == _EC and not self._key_bits.content.startswith(_UNCOMPRESSED_POINT):
            return "has its key in compressed form"
        if self._key_kind in (_RSA, _EC, _ED25519) and self.key is None:
            return "has a damaged public key"
        marked = (name for oid, name in _NEVER_CRITICAL.items() if oid in self._critical)
        return next((f"marks its {name} as critical" for name in marked), None)

    def sending_fault(self) -> str | None:
        """What ends a handshake in which this certificate is sent."""
        if self._key_kind == _RSA and isinstance(self.key, rsa.RSAPublicKey) and self.key.key_size > _MOST_RSA_BITS:
            return f"has an RSA key of more than {_MOST_RSA_BITS} bits"
        return None

    def key_fault(self, *, in_handshake: bool) -> str | None:
        if self._key_kind not in (_RSA, _EC, _ED25519):
            return f"has a key of type {_OTHER_KEYS.get(self._key_kind, self._key_kind)}"
        if isinstance(self.key, rsa.RSAPublicKey) and self.key.key_size < _FEWEST_RSA_BITS:
            return f"has an RSA key of only {self.key.key_size} bits"
        return "has a P-224 key" if in_handshake and self._curve == _P224 else None

    def refused_signature(self) -> str | None:
        """The name of the method by which it was signed, if etcd does not accept that one."""
        method, digest = self.parsed.signature_algorithm_oid, self.digest
        if digest is None:
            return None if method == SignatureAlgorithmOID.ED25519 else f"the algorithm {method.dotted_string}"
        if digest.name not in _DIGESTS:
            return _WEAK_DIGESTS.get(digest.name, digest.name.upper())
        if method == SignatureAlgorithmOID.RSASSA_PSS and not self._has_plain_pss(digest):
            return "RSA-PSS whose salt length or mask differs from its digest's"
        return None

    def _has_plain_pss(self, digest: hashes.HashAlgorithm) -> bool:
        # The library does not show the parameters that it has read, so the accepted ones are looked for in the DER.
        try:
            _, parameters = elements(self._method.content)
            hashed, mask, salt = (field.content for field in elements(parameters.content))
            same_digest = inside(hashed)[0] == elements(inside(mask)[1].content)[0]
            return same_digest and elements(salt) == [Element(_INTEGER, bytes([digest.digest_size]))]
        except _UNREADABLE:
            return False

    @property
    def _critical(self) -> list[str]:
        return [oid for oid, extension in self._extensions.items() if extension.critical]

    def unknown_critical_extensions(self) -> list[str]:
        """Names and name constraints are unknown to Go if they are of kinds that it does not read."""
        known = _UNDERSTOOD | ({_NAMES} if self.names else set())
        if all(base.tag in NAME_KINDS for base in (*self.permitted, *self.excluded)):
            known.add(_CONSTRAINTS)
        return [oid for oid in self._critical if oid not in known]


@lru_cache(maxsize=512)
def read_link(der: bytes) -> Link | None:
    try:
        return Link(der)
    except _UNREADABLE:
        return None


@lru_cache(maxsize=512)
def signed(link: Link, issuer: Link) -> bool:
    """By any method, weak ones too: a chain must be found before its fault can be named."""
    if link.issuer != issuer.subject:
        return False
    key, digest, signature, content = issuer.key, link.digest, link.parsed.signature, link.parsed.tbs_certificate_bytes
    try:
        if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
            key.verify(signature, content)
        elif isinstance(key, ec.EllipticCurvePublicKey) and digest:
            key.verify(signature, content, ec.ECDSA(digest))
        elif isinstance(key, rsa.RSAPublicKey) and digest:
            pss = link.parsed.signature_algorithm_oid == SignatureAlgorithmOID.RSASSA_PSS
            scheme = link.parsed.signature_algorithm_parameters if pss else None
            key.verify(signature, content, scheme if isinstance(scheme, padding.PSS) else padding.PKCS1v15(), digest)
        else:
            link.parsed.verify_directly_issued_by(issuer.parsed)
    except (InvalidSignature, *_UNREADABLE):
        return False
    return True


def name_text(name: Element) -> str:
    return str(ip_address(name.content)) if name.tag == IP else name.content.decode("ascii", "backslashreplace")


def _extensions(optional_fields: list[Element]) -> dict[str, _Extension]:
    found = {}
    for extension in (item for tag, content in optional_fields if tag == _EXTENSIONS for item in inside(content)):
        oid, *critical, value = elements(extension.content)
        if (name := _dotted(oid)) in found:
            raise ValueError("an extension is repeated")
        found[name] = _Extension(any(any(flag.content) for flag in critical), value.content)
    return found


def _bases(subtrees: bytes) -> list[Element]:
    return [base for subtree in elements(subtrees) for base in elements(subtree.content)[:1]]


@lru_cache(maxsize=128)
def _dotted(oid: Element) -> str:
    numbers, number = [], 0
    for byte in oid.content:
        number = number << 7 | byte & 0x7F
        if byte < 0x80:
            numbers.append(number)
            number = 0
    first, *rest = numbers
    top = min(first // 40, 2)
    return ".".join(map(str, (top, first - 40 * top, *rest)))
