"""The CA and its key, encrypted with a passphrase. Format 1 is scrypt (N=2^17, r=8, p=1) and AES-256-GCM."""

import hashlib
import hmac
import os
import time
import unicodedata
from contextlib import suppress
from pathlib import Path

import msgspec

from etcdward.core.record import Authority
from etcdward.errors import RefusedError
from etcdward.protocol.backup import SealedHeader

FORMAT = 1


class _Format(msgspec.Struct):
    format: int


class _Sealed(msgspec.Struct):
    format: int
    header: SealedHeader
    nonce: bytes
    ciphertext: bytes


class _Content(msgspec.Struct):
    authority: Authority
    key: str


def _derive(passphrase: str, salt: str) -> tuple[bytes, str]:
    """The key, and a value that tells a wrong passphrase from a damaged file."""
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    derived = Scrypt(salt.encode(), 48, 1 << 17, 8, 1).derive(_bytes_of(passphrase))
    return derived[:32], derived[32:].hex()


def _bytes_of(passphrase: str) -> bytes:
    # It may be typed again years later, on another system.
    return unicodedata.normalize("NFC", passphrase).encode(errors="surrogateescape")


def seal(authority: Authority, key_text: str, digest: str, passphrase: str, now: float) -> tuple[SealedHeader, str]:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    salt, nonce = os.urandom(16).hex(), os.urandom(12)
    key, check = _derive(passphrase, salt)
    stamp = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
    header = SealedHeader(f"ca-{stamp}-{digest}.sealed", digest, salt, check)
    ciphertext = AESGCM(key).encrypt(nonce, msgspec.json.encode(_Content(authority, key_text)), digest.encode())
    return header, msgspec.json.encode(_Sealed(FORMAT, header, nonce, ciphertext)).decode() + "\n"


def unseal(text: str, passphrase: str, name: str) -> tuple[Authority, str]:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        if msgspec.json.decode(text, type=_Format).format > FORMAT:
            raise RefusedError(f"{name} was written by a newer etcdward", "Upgrade etcdward.")
        sealed = msgspec.json.decode(text, type=_Sealed)
        key, check = _derive(passphrase, sealed.header.salt)
        if check != sealed.header.check:
            remedy = "Give the passphrase that was last applied. Without backup.passphrase, a new CA is made."
            raise RefusedError(f"backup.passphrase does not open the copy of the CA, {name}", remedy)
        plain = AESGCM(key).decrypt(sealed.nonce, sealed.ciphertext, sealed.header.authority.encode())
    except (msgspec.DecodeError, InvalidTag, ValueError, RecursionError):
        remedy = "Put a sound copy in its place. Without backup.passphrase, a new CA is made."
        raise RefusedError(f"the copy of the CA, {name}, is damaged", remedy) from None
    content = msgspec.json.decode(plain, type=_Content)
    return content.authority, content.key


def opens(header: SealedHeader, passphrase: str, cache: Path) -> bool:
    """scrypt is slow by design, so a yes is remembered in a private folder on this machine."""
    known = cache / hmac.new(_bytes_of(passphrase), f"{header.salt}{header.check}".encode(), hashlib.sha256).hexdigest()
    if os.path.exists(known):
        return True
    if _derive(passphrase, header.salt)[1] != header.check:
        return False
    with suppress(OSError):
        cache.mkdir(0o700, parents=True, exist_ok=True)
        known.touch(0o600)
    return True
