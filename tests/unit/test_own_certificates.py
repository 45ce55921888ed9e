"""What is checked in the user's own certificates before any reaches a host."""

import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from etcdward.adapters.own_certificates import OwnCertificates
from etcdward.adapters.specfile import load_spec
from tests.support.certificates import CLIENT, EXTERNAL_TLS, SERVER, Signed
from tests.support.toml import to_toml

IP, NAME = "10.0.0.1", "a.etcd.example"
CA, OTHER_CA, EXPIRED_CA = Signed("ca", ca=True), Signed("other", ca=True), Signed("old", ca=True, days=(-9, -1))
MIDDLE, EXPIRED_MIDDLE = Signed("middle", CA, ca=True), Signed("stale", CA, ca=True, days=(-9, -1))
GOOD = Signed("a", CA, sans=[IP])


def leaf(issuer=CA, chain="", stem="a", sans=(IP,), **options):
    made = Signed(stem, issuer, sans=sans, **options)
    return {f"{stem}.pem": made.pem + chain, f"{stem}.key": made.key_pem()}


def read(folder, changed, address=IP, **tls):
    files = {"ca.pem": CA.pem, "a.pem": GOOD.pem, "a.key": GOOD.key_pem(), **leaf(stem="admin", sans=(), uses=[CLIENT])}
    spec = {
        "name": "t",
        "etcd": {"version": "3.5.30"},
        "tls": EXTERNAL_TLS | tls,
        "members": {"a": {"address": address}},
    }
    for name, content in (files | changed | {"etcdward.toml": to_toml(spec)}).items():
        if content is not None:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    loaded = load_spec(folder / "etcdward.toml")
    return OwnCertificates(loaded, loaded.tls.external, time.time())


MISTAKES = {
    "no CA file": ({"ca.pem": None}, "tls.ca", "cannot read"),
    "no key file": ({"a.key": None}, "tls.key", "cannot read"),
    "DER": ({"a.pem": GOOD.certificate.tbs_certificate_bytes}, "tls.cert", "no PEM certificate"),
    "cut short": ({"ca.pem": CA.pem[:200]}, "tls.ca", "no PEM certificate"),
    "another key": ({"a.key": CA.key_pem()}, "tls.key", "not a usable key"),
    "passphrase": ({"a.key": GOOD.key_pem(b"secret")}, "tls.key", "passphrase"),
    "chain upside down": ({"a.pem": CA.pem + GOOD.pem}, "tls.key", "first certificate"),
    "another CA": (leaf(OTHER_CA), "tls.cert", "not signed by the CA"),
    "no intermediate": (leaf(MIDDLE), "tls.cert", "intermediates"),
    "unrelated intermediate": (leaf(OTHER_CA, MIDDLE.pem), "tls.cert", "not signed by the CA"),
    "expired CA": ({"ca.pem": CA.pem + EXPIRED_CA.pem, **leaf(EXPIRED_CA)}, "tls.cert", "CA that has expired"),
    "expired": (leaf(days=(-9, -1)), "tls.cert", "has expired"),
    "expired intermediate": (leaf(EXPIRED_MIDDLE, EXPIRED_MIDDLE.pem), "tls.cert", "has expired"),
    "from the future": (leaf(days=(1, 9)), "tls.cert", "not valid yet"),
    "cannot dial": (leaf(uses=[SERVER]), "tls.cert", "clientAuth"),
    "cannot serve": (leaf(uses=[CLIENT]), "tls.cert", "serverAuth"),
    "admin cannot dial": (leaf(stem="admin", uses=[SERVER]), "tls.admin_cert", "clientAuth"),
    "no names": (leaf(sans=()), "tls.cert", f"does not name {IP}"),
    "another address": (leaf(sans=["10.0.0.2"]), "tls.cert", f"does not name {IP}"),
    "IP as a DNS name": (leaf(sans=[x509.DNSName(IP)]), "tls.cert", f"IP:{IP}"),
}


@pytest.mark.parametrize(("changed", "key", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_key(tmp_path, changed, key, words):
    first = read(tmp_path, changed).problems[0]
    assert str(first).startswith(key)
    assert words in str(first)


ACCEPTED = {
    "plain": {},
    "chain": leaf(MIDDLE, MIDDLE.pem),
    "intermediate as the CA": {"ca.pem": CA.pem + MIDDLE.pem, **leaf(MIDDLE)},
    "no usages": leaf(uses=()),
    "any usage": leaf(uses=[ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE]),
    "RSA": leaf(key=rsa.generate_private_key(65537, 2048)),
    "both in one file": dict.fromkeys(("a.pem", "a.key"), GOOD.key_pem() + GOOD.pem),
    "saved on Windows": {
        name: f"\ufeffBag Attributes\n{text}".replace("\n", "\r\n")
        for name, text in {"ca.pem": CA.pem, **leaf()}.items()
    },
}


@pytest.mark.parametrize("changed", ACCEPTED.values(), ids=ACCEPTED)
def test_usable_files_reach_the_host_with_one_key(tmp_path, changed):
    own = read(tmp_path, changed)
    assert own.problems == []
    assert own.texts["a", "server"].count("BEGIN PRIVATE KEY") == 1
    assert "PRIVATE" not in repr(own.summary)


@pytest.mark.parametrize(
    ("san", "covered"), [(NAME.upper(), True), ("*.etcd.example", True), ("*.example", False), ("etcd.example", False)]
)
def test_a_wildcard_covers_one_label(tmp_path, san, covered):
    assert (read(tmp_path, leaf(sans=[x509.DNSName(san)]), NAME).problems == []) == covered


def test_a_peer_certificate_is_checked_against_the_peer_ca(tmp_path):
    files = {"peers.pem": OTHER_CA.pem, **leaf(OTHER_CA, stem="peer")}
    assert read(tmp_path, files, peer_ca="peers.pem", peer_cert="peer.pem", peer_key="peer.key").problems == []
    assert "not signed" in str(read(tmp_path, files, peer_ca="peers.pem").problems[0])
