"""Our verdict on the user's own certificates, beside that of a bare etcd and its etcdctl."""

import base64
import itertools
import os
import re
import time
from contextlib import contextmanager
from ipaddress import ip_network
from typing import NamedTuple

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509 import DNSName, RFC822Name, UniformResourceIdentifier
from cryptography.x509.oid import ExtendedKeyUsageOID, ExtensionOID

from tests.support.certificates import CLIENT, DER, SERVER, Signed, der_element, judged
from tests.support.process import Process
from tests.support.waiting import wait_until

IP, PAST, FUTURE = "127.0.0.1", (-9, -1), (1, 9)
RSA = rsa.generate_private_key(65537, 2048)
_numbers = itertools.count()


class Files(NamedTuple):
    ca: str
    cert: str
    key: str


def ca(issuer=None, **options):
    """Each has a name of its own, as one etcd trusts the CAs of all rows."""
    return Signed(f"ca {next(_numbers)}", issuer, **{"ca": True, "uses": (), **options})


def leaf(issuer, names=(), **options):
    return Signed("a", issuer, **{"sans": [IP, *names], **options})


def twin(original, issuer, **options):
    """The same name and key in another certificate."""
    return Signed(original.name.rfc4514_string()[3:], issuer, ca=True, key=original.key, **options)


def files(trusted, *sent):
    key = sent[0].key_pem(form=PrivateFormat.PKCS8)
    return Files("".join(link.pem for link in trusted), "".join(link.pem for link in sent), key)


def three(root=None, middle=None, **options):
    """A root, an intermediate and a leaf, with these options for each."""
    top = ca(**root or {})
    between = ca(top, **middle or {})
    return files([top], leaf(between, **options), between)


def raw(oid, content):
    return x509.UnrecognizedExtension(oid, bytes.fromhex(content))


def block(label, der):
    return f"-----BEGIN {label}-----\n{base64.encodebytes(der).decode()}-----END {label}-----\n"


def path_length(length):
    return {"ca": None, "critical": [x509.BasicConstraints(True, length)]}


def only_for(*uses):
    return {"optional": [x509.ExtendedKeyUsage(uses)]}


def limited(permitted=None, excluded=None, marked="critical"):
    return {marked: [x509.NameConstraints(permitted, excluded)]}


def network(text):
    return x509.IPAddress(ip_network(text))


def pss(salt, mask=hashes.SHA256):
    return {"middle": {"key": RSA}, "rsa_padding": padding.PSS(padding.MGF1(mask()), salt)}


def small_rsa():
    p, q, e = 2**521 - 1, 2**127 - 1, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    return rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), rsa.RSAPublicNumbers(e, p * q))


def key_info(public_key):
    return public_key.public_bytes(DER, PublicFormat.SubjectPublicKeyInfo)


def paths():
    root, other = ca(), ca()
    upper = ca(root)
    lower = ca(upper)
    deep = leaf(lower)
    yield "in order", files([root], deep, lower, upper), None
    yield "in any order, with the root", files([root], deep, root, upper, lower, lower), None
    yield "expired strangers", files([ca(days=PAST), root], deep, ca(days=PAST), lower, upper), None
    yield (
        "expired twins",
        files([twin(root, None, days=PAST), root], deep, twin(lower, upper, days=PAST), lower, upper),
        None,
    )
    yield "cross-signed", files([other], deep, lower, upper, root, twin(root, other)), None
    yield "lapsed cross-signature", files([other], deep, lower, upper, twin(root, other, days=PAST)), "has expired"
    yield "trusted intermediate", files([lower], deep), None
    yield "trusted leaf", files([pinned := leaf(ca())], pinned), None
    yield "self-signed leaf", files([alone := leaf(None)], alone), None
    yield "self-signed stranger", files([root], leaf(None)), "it is self-signed"
    yield "missing intermediate", files([root], deep, lower), "in neither file"
    yield (
        "same name, other key",
        files([root], leaf(Signed(root.name.rfc4514_string()[3:], ca=True))),
        "not with the key",
    )
    yield "expired root", three(root={"days": PAST}), r"the CA .* has expired"
    yield "early intermediate", three(middle={"days": FUTURE}), r"the intermediate .* not valid yet"
    yield "expired leaf", three(days=PAST), "a.pem has expired"


def rights():
    yield "intermediate for servers", three(middle=only_for(SERVER)), r"intermediate .* lacks the clientAuth"
    yield "root for clients", three(root=only_for(CLIENT)), r"the CA .* lacks the serverAuth"
    yield "intermediate for both", three(middle=only_for(SERVER, CLIENT), uses=()), None
    yield "intermediate for any use", three(middle=only_for(ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE)), None
    yield "leaf for servers", three(uses=[SERVER]), "a.pem lacks the clientAuth"
    yield "intermediate that is no CA", three(middle={"ca": False}), "not marked as a CA"
    yield "root without constraints", three(root={"ca": None}), "not marked as a CA"
    root = ca(ca=None, key=RSA).rewritten(bytes.fromhex("a003020102"))
    yield "version 1 root", files([root], leaf(root)), None
    middle = ca(root, ca=None).rewritten(bytes.fromhex("a003020102"))
    yield "version 1 intermediate", files([root], leaf(middle), middle), "not marked as a CA"
    yield "path just short enough", three(path_length(1), path_length(0)), None
    yield "path too long", three(path_length(0)), "path length of 0"
    only_crls = {"critical": [raw(ExtensionOID.KEY_USAGE, "03020102")]}
    yield "root that may not sign", three(only_crls), "keyCertSign"
    yield "leaf with an odd key usage", three(**only_crls), None
    yield "CA:FALSE spelled out", three(ca=None, critical=[raw(ExtensionOID.BASIC_CONSTRAINTS, "3003010100")]), None
    yield "leaf with a path length", three(ca=None, critical=[raw(ExtensionOID.BASIC_CONSTRAINTS, "3003020100")]), None
    unknown = [raw(x509.ObjectIdentifier("1.2.3.4"), "0500")]
    yield "unknown extension", three(optional=unknown), None
    yield "unknown critical extension", three(critical=unknown), "critical extension, 1.2.3.4"
    yield "unknown critical extension in the root", three({"critical": unknown}), "critical extension, 1.2.3.4"
    yield "critical key identifier", three(critical=[x509.SubjectKeyIdentifier(b"1")]), "identifier as critical"


def names():
    ours, directory = [DNSName("etcd.example")], [x509.DirectoryName(ca().name)]
    yield "permitted names", three(limited([*ours, network("127.0.0.0/8")]), names=[DNSName("A.etcd.example")]), None
    yield "one name too many", three(limited(ours), names=[DNSName("localhost")]), "do not allow localhost"
    yield "half a label", three(limited(ours), names=[DNSName("myetcd.example")]), "do not allow myetcd"
    yield "only subdomains", three(limited([DNSName(".etcd.example")]), names=ours), "do not allow etcd.example"
    yield "another network", three(middle=limited([network("10.0.0.0/8")])), f"do not allow {IP}"
    yield "another family", three(limited([network("127.0.0.0/8")]), names=["::1"]), "do not allow ::1"
    yield "excluded", three(limited(None, [network("127.0.0.0/24")], "optional")), f"do not allow {IP}"
    yield "wildcard over an exclusion", three(limited(None, ours), names=[DNSName("*.example")]), "do not allow"
    yield "name of an intermediate", three(limited(ours), {"sans": [DNSName("ca.test")]}), "do not allow ca.test"
    yield "permitted mail", three(limited([RFC822Name("example")]), names=[RFC822Name("a@b.example")]), None
    yield "other mail", three(limited([RFC822Name("a@b.example")]), names=[RFC822Name("c@b.example")]), "not allow c@"
    workload = [UniformResourceIdentifier("spiffe://etcd.example/a")]
    yield "permitted URI", three(limited([UniformResourceIdentifier("etcd.example")]), names=workload), None
    yield "URI without a host", three(limited(ours), names=[UniformResourceIdentifier("urn:a")]), "do not allow urn:a"
    yield "directory constraint", three(limited(directory, marked="optional")), None
    yield "critical directory constraint", three(limited(directory)), "critical extension, 2.5.29.30"
    yield "address as a DNS name", three(sans=[DNSName(IP)]), "does not name"


def signatures():
    for digest, words in ((hashes.SHA1(), "SHA-1"), (hashes.MD5(), "MD5"), (hashes.SHA224(), "SHA-224")):
        root = ca(key=RSA).rewritten(digest=digest)
        middle = ca(root).rewritten(digest=digest)
        yield f"{words} root", files([root], leaf(root)), None
        yield f"{words} leaf", files([root], leaf(root).rewritten(digest=digest)), f"a.pem is signed with {words}"
        yield f"{words} intermediate", files([root], leaf(middle), middle), f"intermediate .* signed with {words}"
        middle = ca(root).rewritten(digest=digest)
        yield f"trusted {words} intermediate", files([middle], leaf(middle), middle), None
    yield "SHA-512", files([root], leaf(root).rewritten(digest=hashes.SHA512())), None
    yield "PSS", three(**pss(32)), None
    yield "PSS with a long salt", three(**pss(padding.PSS.MAX_LENGTH)), "RSA-PSS"
    yield "PSS with another mask", three(**pss(32, hashes.SHA384)), "RSA-PSS"
    one, zero, negative = (der_element(0x02, number) for number in (b"\x01", b"\x00", b"\xff"))
    yield "serial number 0", files([root], leaf(root, serial=1).rewritten(one, zero)), None
    yield "negative serial number", files([root], leaf(root, serial=1).rewritten(one, negative)), "negative serial"


def keys():
    p224, koblitz = ec.generate_private_key(ec.SECP224R1()), ec.generate_private_key(ec.SECP256K1())
    yield (
        "P-521 and P-384",
        three({"key": ec.generate_private_key(ec.SECP521R1())}, key=ec.generate_private_key(ec.SECP384R1())),
        None,
    )
    yield (
        "Ed25519",
        three({"key": ed25519.Ed25519PrivateKey.generate()}, key=ed25519.Ed25519PrivateKey.generate()),
        None,
    )
    yield "P-224 root", three({"key": p224}), None
    yield "P-224 leaf", three(key=p224), "P-224"
    yield "Ed448 root", three({"key": ed448.Ed448PrivateKey.generate()}), "Ed448"
    yield "Ed448 leaf", three(key=ed448.Ed448PrivateKey.generate()), "Ed448"
    yield "RSA 1024", three(key=rsa.generate_private_key(65537, 1024)), None
    yield "RSA 648", three({"key": small_rsa().private_key()}), "only 648 bits"
    root = ca(key=RSA)
    yield "unused Ed448 CA", files([root, ca(key=ed448.Ed448PrivateKey.generate())], leaf(root)), None
    yield "unused CA on another curve", files([root, ca(key=koblitz)], leaf(root)), "curve other than"
    yield "unused intermediate on another curve", files([root], leaf(root), ca(key=koblitz)), "curve other than"
    huge = ca(root, key=RSA).rewritten(
        key_info(RSA.public_key()), key_info(rsa.RSAPublicNumbers(65537, 2**8200 + 1).public_key())
    )
    yield "unused intermediate with a huge key", files([root], leaf(root), huge), "more than 8192"
    plain = leaf(root)
    public = plain.key.public_key()
    point = der_element(0x03, b"\0" + public.public_bytes(Encoding.X962, PublicFormat.CompressedPoint))
    compressed = der_element(0x30, key_info(public)[2:23] + point)
    yield "compressed point", files([root], plain.rewritten(key_info(public), compressed)), "compressed"
    any_use = key_info(RSA.public_key())[4:]
    only_pss = der_element(0x30, bytes.fromhex("300b06092a864886f70d01010a") + any_use[15:])
    yield (
        "key for PSS alone",
        files([root], leaf(root, key=RSA).rewritten(key_info(RSA.public_key()), only_pss)),
        "type RSA-PSS",
    )


def forms():
    root = ca()
    curved, large = leaf(root), leaf(root, key=RSA)
    sound = files([root], curved)
    parameters = block("EC PARAMETERS", bytes.fromhex("06082a8648ce3d030107"))
    yield "PKCS #1", files([root], large)._replace(key=large.key_pem()), None
    yield "SEC 1 after its parameters", sound._replace(key=parameters + curved.key_pem()), None
    yield "mislabelled key", sound._replace(key=sound.key.replace("PRIVATE", "RSA PRIVATE")), None
    yield "from Windows", Files(*(f"\ufeff{text}".replace("\n", "\r\n") for text in sound)), None
    yield "text between blocks", Files(*(f"0: subject=é\n{text}\n# end\n" for text in sound)), None
    yield "key in the CA file", sound._replace(ca=root.pem + root.key_pem()), None
    yield "bare trusted block", sound._replace(ca=block("TRUSTED CERTIFICATE", root.der)), None
    trusted = block("TRUSTED CERTIFICATE", root.der + bytes.fromhex("300c300a06082b06010505070301"))
    yield "trust settings", sound._replace(ca=trusted), "TRUSTED CERTIFICATE"
    yield "DER certificate", sound._replace(cert=curved.der), "DER"
    yield "DER key", sound._replace(key=curved.key.private_bytes(DER, PrivateFormat.PKCS8, NoEncryption())), "DER"
    yield "encrypted SEC 1", sound._replace(key=curved.key_pem(b"secret")), "passphrase"
    yield "encrypted PKCS #8", sound._replace(key=curved.key_pem(b"secret", PrivateFormat.PKCS8)), "passphrase"
    yield "leaf last", sound._replace(cert=root.pem + curved.pem), "to the top"


# Each row's files, and the cause that we name if they are refused.
ROWS = {name: row for group in (paths, rights, names, signatures, keys, forms) for name, *row in group()}
# Builds with an older Go, or with its older defaults, accept these. We refuse them, since an upgrade would.
ACCEPTED_BY_SOME_BUILDS = {
    "negative serial number",
    "RSA 648",
    "critical key identifier",
    "wildcard over an exclusion",
    "name of an intermediate",
    "URI without a host",
    "unused intermediate with a huge key",
}


def ours(folder, given):
    named = {"ca.pem": given.ca, "a.pem": given.cert, "a.key": given.key}
    return judged(folder, named, IP, {"a": time.time()}, admin_cert="a.pem", admin_key="a.key")


@pytest.mark.filterwarnings("ignore:Parsed a")
@pytest.mark.parametrize(("given", "cause"), ROWS.values(), ids=ROWS)
def test_a_refusal_names_its_cause(tmp_path, given, cause):
    problems = ours(tmp_path, given).problems
    assert re.search(cause, str(problems[0])) if cause else problems == []


class BareEtcd:
    """It reads its own certificate at each handshake, and its CAs only as it starts."""

    def __init__(self, programs, folder, free_port):
        self._programs, self._folder = programs, folder
        self._url, self._peer_url = f"https://{IP}:{free_port()}", f"http://{IP}:{free_port()}"
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("ETCD")}
        root = ca()
        self._sound = files([root], leaf(root))

    def _write(self, side, given):
        for part, content in given._asdict().items():
            (self._folder / f"{side}.{part}").write_bytes(content if isinstance(content, bytes) else content.encode())

    @contextmanager
    def trusting(self, cas):
        self._write("server", self._sound._replace(ca="".join([self._sound.ca, *cas])))
        flags = [
            *("--data-dir=data", "--cert-file=server.cert", "--key-file=server.key", "--trusted-ca-file=server.ca"),
            *(f"--{flag}-client-urls={self._url}" for flag in ("listen", "advertise")),
            *(f"--{flag}-peer-urls={self._peer_url}" for flag in ("listen", "initial-advertise")),
            *(f"--initial-cluster=default={self._peer_url}", "--client-cert-auth", "--enable-grpc-gateway=false"),
        ]
        etcd = Process([self._programs / "etcd", *flags], cwd=self._folder, env=self._env)
        try:
            etcd.wait_for("serving client (traffic|requests)")
            wait_until(lambda: self.admits(self._sound), "etcd to answer")
            yield
        finally:
            etcd.kill()

    def serves_with(self, given):
        return self._connects(given, self._sound._replace(ca=given.ca))

    def admits(self, given):
        return self._connects(self._sound, given._replace(ca=self._sound.ca))

    def _connects(self, server, client):
        self._write("server", server)
        self._write("client", client)
        flags = [f"--endpoints={self._url}", "--cacert=client.ca", "--cert=client.cert", "--key=client.key"]
        patience = ["--dial-timeout=60s", "--command-timeout=60s"]
        command = [self._programs / "etcdctl", "--debug", *flags, *patience, "member", "list"]
        etcdctl = Process(command, cwd=self._folder, env=self._env)

        def decided():
            # After a failed handshake it would retry until its deadline.
            return etcdctl.returncode is not None or re.search("TRANSIENT_FAILURE|handshake failed", etcdctl.stderr)

        try:
            wait_until(decided, "etcdctl's verdict", interval=0.005)
            return etcdctl.returncode == 0
        finally:
            etcdctl.kill()


@pytest.mark.filterwarnings("ignore:Parsed a")
def test_etcd_accepts_what_we_would_install_and_rejects_what_we_refuse(tmp_path, mirror, free_port):
    tried, accepted = {}, set()
    for name, (given, _) in ROWS.items():
        own = ours(tmp_path, given)
        tried[name] = given
        if not own.problems:
            accepted.add(name)
            installed = own.texts["a", "server"]
            tried[name] = Files("".join(ca.pem for ca in own.summary.client_trust), installed, installed)
    etcd = BareEtcd(mirror.programs(), tmp_path, free_port)
    with etcd.trusting([]):
        served = {name: given for name, given in tried.items() if etcd.serves_with(given)}
    # A CA file that etcd cannot read would keep it from starting; etcdctl has ruled those out.
    with etcd.trusting(given.ca for given in served.values()):
        working = {name for name, given in served.items() if etcd.admits(given)}
    print("This build accepts, and we refuse:", sorted(working - accepted))
    assert working - ACCEPTED_BY_SOME_BUILDS == accepted
