"""Reading the user's certificate and key files, and naming what is wrong with their form.

Hosts get the certificates and the key written afresh, so line endings and whatever else a file holds do not matter.
"""

import os
import stat

from etcdward.core.x509 import pki
from etcdward.core.x509.chain import Fault
from etcdward.core.x509.link import Link, read_link
from etcdward.core.x509.pem import Block, blocks

# Four times the size of a bundle of every public CA.
_MOST_BYTES = 1 << 20
_TRUSTED = "TRUSTED CERTIFICATE"
_DER_SEQUENCE, _UTF16_MARKS = b"\x30", (b"\xff\xfe", b"\xfe\xff")


class UnusableFileError(Exception):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.fault = Fault(cause, remedy)


class AbsentFileError(UnusableFileError):
    """A colleague may have it."""


def read_links(path: str) -> tuple[Link, ...]:
    return links_in(path, _read_text(path, "certificate", "openssl x509 -inform DER"))


def links_in(path: str, text: str) -> tuple[Link, ...]:
    found = blocks(text)
    certificates = [block for block in found if block.label in (*pki.CERTIFICATE_LABELS, _TRUSTED)]
    if not certificates:
        bundled = any(block.label == "PKCS7" for block in found)
        remedy = "Convert it with `openssl pkcs7 -print_certs`." if bundled else "Name a file that holds one."
        raise UnusableFileError(f"{path} holds no PEM certificate{_only(found)}", remedy)
    return tuple(_link(path, number, block) for number, block in enumerate(certificates, 1))


def _link(path: str, number: int, block: Block) -> Link:
    link = read_link(block.der)
    if link is None and block.label == _TRUSTED:
        raise UnusableFileError(
            f"certificate {number} in {path} is a {_TRUSTED} block, whose trust settings etcd cannot read",
            "Convert that block with `openssl x509`.",
        )
    # etcd would pass over a block that is cut short, and so shut out whoever needs it.
    if link is None:
        raise UnusableFileError(f"certificate {number} in {path} is cut short or damaged", "Copy it again.")
    if fault := link.parsing_fault():
        raise UnusableFileError(
            f"{path} holds the certificate {link.title}, which {fault}, so etcd cannot read the file",
            "Have that certificate reissued, or take it out if nothing needs it.",
        )
    return link


def read_key(path: str, links: tuple[Link, ...], links_path: str) -> pki.Key | None:
    """The key of the first of `links`. If there are none, only the file is checked."""
    text = _read_text(path, "key", "openssl pkey -inform DER")
    if links and (key := pki.key_of(links[0].summary, text)):
        return key
    found = blocks(text)
    keys = [block for block in found if block.label.endswith("PRIVATE KEY")]
    if not keys:
        raise UnusableFileError(f"{path} holds no PEM key{_only(found)}", "Name a file that holds the private key.")
    if any(block.encrypted for block in keys):
        raise UnusableFileError(
            f"{path} is encrypted, and etcd cannot ask for a passphrase", "Decrypt it with `openssl pkey`."
        )
    if not links:
        return None
    if not pki.read_keys(text):
        raise UnusableFileError(
            f"the key in {path} is damaged, or in a form that etcd cannot read", "Give it as PKCS #1, PKCS #8 or SEC 1."
        )
    owner = next((link for link in links if pki.key_of(link.summary, text)), None)
    raise UnusableFileError(
        f"{path} is not the key of {links[0].title}, the first certificate in {links_path}",
        f"Move {owner.title}, whose key it is, to the top of that file." if owner else "Give that certificate's key.",
    )


def _only(found: list[Block]) -> str:
    return f", only {' and '.join(dict.fromkeys(block.label for block in found))}" if found else ""


def _read_text(path: str, subject: str, converter: str) -> str:
    try:
        # Opening a FIFO would otherwise wait for a writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UnusableFileError(f"cannot read {path}: it is not a regular file", "Correct the path.")
            content = file.read(_MOST_BYTES + 1)
    except OSError as error:
        kind = AbsentFileError if isinstance(error, FileNotFoundError | PermissionError) else UnusableFileError
        raise kind(f"cannot read {path}: {error.strerror}", "Correct the path.") from None
    if len(content) > _MOST_BYTES:
        raise UnusableFileError(f"{path} is over 1 MiB, too large for a {subject} file", "Correct the path.")
    if content.startswith(_UTF16_MARKS):
        raise UnusableFileError(f"{path} is UTF-16 text, which etcd cannot read", "Save it as UTF-8.")
    if content.startswith(_DER_SEQUENCE) and b"-----BEGIN" not in content:
        raise UnusableFileError(
            f"{path} holds no PEM {subject}, but looks like DER or PKCS #12",
            f"Convert it with `{converter}` or `openssl pkcs12`.",
        )
    return content.decode(errors="replace")
