"""What is checked in the user's own certificates before any reaches a host."""

import os
import ssl
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from etcdward.core.x509 import pki
from tests.support.certificates import CLIENT, SERVER, Signed, judged

IP, NAME = "10.0.0.1", "a.etcd.example"
CA, OTHER_CA, EXPIRED_CA = Signed("ca", ca=True), Signed("other", ca=True), Signed("old", ca=True, days=(-9, -1))
MIDDLE, EXPIRED_MIDDLE = Signed("middle", CA, ca=True), Signed("stale", CA, ca=True, days=(-9, -1))
GOOD = Signed("a", CA, sans=[IP])


def leaf(issuer=CA, chain="", stem="a", sans=(IP,), **options):
    made = Signed(stem, issuer, sans=sans, **options)
    return {f"{stem}.pem": made.pem + chain, f"{stem}.key": made.key_pem()}


def read(folder, changed, address=IP, clocks=None, **tls):
    files = {"ca.pem": CA.pem, "a.pem": GOOD.pem, "a.key": GOOD.key_pem(), **leaf(stem="admin", sans=(), uses=[CLIENT])}
    return judged(folder, files | changed, address, {"a": time.time()} if clocks is None else clocks, **tls)


MISTAKES = {
    "no CA file": ({"ca.pem": None}, "tls.ca", "cannot read"),
    "no key file": ({"a.key": None}, "tls.key", "cannot read"),
    "DER": ({"a.pem": GOOD.certificate.tbs_certificate_bytes}, "tls.cert", "no PEM certificate"),
    "cut short": ({"ca.pem": CA.pem[:200]}, "tls.ca", "cut short"),
    "second CA cut short": ({"ca.pem": CA.pem + OTHER_CA.pem[:200]}, "tls.ca", "certificate 2 in"),
    "UTF-16": ({"ca.pem": CA.pem.encode("utf-16")}, "tls.ca", "UTF-16"),
    "PKCS #7": ({"ca.pem": CA.pem.replace("CERTIFICATE", "PKCS7")}, "tls.ca", "openssl pkcs7"),
    "too large": ({"ca.pem": CA.pem + " " * 2**20}, "tls.ca", "too large"),
    "files swapped": ({"a.pem": GOOD.key_pem(), "a.key": GOOD.pem}, "tls.cert", "only EC PRIVATE KEY"),
    "key cut short": ({"a.key": GOOD.key_pem()[:99]}, "tls.key", "damaged"),
    "another key": ({"a.key": CA.key_pem()}, "tls.key", "is not the key of"),
    "passphrase": ({"a.key": GOOD.key_pem(b"secret")}, "tls.key", "passphrase"),
    "chain upside down": ({"a.pem": CA.pem + GOOD.pem}, "tls.key", 'Move "a"'),
    "another CA": (leaf(OTHER_CA), "tls.cert", "not signed by the CA"),
    "no intermediate": (leaf(MIDDLE), "tls.cert", "intermediates"),
    "unrelated intermediate": (leaf(OTHER_CA, MIDDLE.pem), "tls.cert", "not signed by the CA"),
    "expired CA": ({"ca.pem": CA.pem + EXPIRED_CA.pem, **leaf(EXPIRED_CA)}, "tls.cert", 'CA "old", which has expired'),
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


@pytest.mark.parametrize("key", ["ca", "cert", "key"])
def test_a_file_without_an_end_is_refused_unread(tmp_path, key):
    os.mkfifo(tmp_path / "fifo")
    for path in ("/dev/zero", "fifo"):
        assert "not a regular file" in str(read(tmp_path, {}, **{key: path}).problems[0])


def clocks(**days_ahead):
    return {host: time.time() + days * 86400 for host, days in days_ahead.items()}


def test_each_host_is_named_with_the_certificate_that_its_clock_rejects(tmp_path):
    brief = Signed("brief", CA, ca=True, days=(-9, 2))
    files = leaf(brief, brief.pem)
    late, early = read(tmp_path, files, clocks=clocks(a=0, b=3, c=4)), read(tmp_path, files, clocks=clocks(a=0, d=-2))
    (message,) = late.summary.problems
    assert 'intermediate "brief", which has expired by the clocks of b and c' in message
    assert "a.pem is not valid yet by the clock of d" in early.summary.problems[0]


def test_without_clocks_no_time_is_judged(tmp_path):
    assert read(tmp_path, leaf(days=(-9, -1)), clocks={}).problems == []
    assert read(tmp_path, leaf(uses=[SERVER]), clocks={}).problems


def test_each_clock_may_accept_another_chain(tmp_path):
    ending = Signed("middle", CA, ca=True, days=(-1, 2))
    coming = Signed("middle", CA, ca=True, days=(1, 9), key=ending.key)
    assert read(tmp_path, leaf(ending, ending.pem + coming.pem), clocks=clocks(a=0, b=3)).problems == []


def test_only_a_ca_with_a_sound_chain_clears_the_way_for_a_new_leaf(tmp_path):
    lapsed = Signed("middle", OTHER_CA, ca=True, days=(-9, -1), key=MIDDLE.key)
    own = read(tmp_path, {"ca.pem": CA.pem + OTHER_CA.pem, **leaf(MIDDLE, lapsed.pem + MIDDLE.pem)})
    assert (own.problems, own.summary.leaves["a"]["server"].signed_by) == ([], {CA.fingerprint})


LOWER = Signed("lower", MIDDLE, ca=True)
DEEP = Signed("a", LOWER)
CROSSED, NO_CA = (Signed("middle", OTHER_CA, ca=ca, key=MIDDLE.key) for ca in (True, False))
STANDINGS = {
    "any order": ([DEEP, MIDDLE, OTHER_CA, LOWER], [CA, OTHER_CA], [CA], None),
    "cross-signed": ([DEEP, LOWER, CROSSED, MIDDLE], [CA, OTHER_CA], [CA, OTHER_CA], None),
    "one faulty chain": ([DEEP, LOWER, NO_CA, MIDDLE], [CA, OTHER_CA], [CA], None),
    "only a faulty chain": ([DEEP, LOWER, NO_CA], [CA, OTHER_CA], [OTHER_CA], None),
    "trusted intermediate": ([DEEP, LOWER, MIDDLE], [CA, LOWER], [CA, LOWER], LOWER),
    "intermediate that is not sent": ([DEEP], [CA, MIDDLE, LOWER], [LOWER], LOWER),
    "trusted as itself": ([DEEP], [CA, DEEP], [DEEP], None),
    "self-signed": ([CA], [CA], [CA], CA),
    "stranger": ([DEEP, MIDDLE], [CA], [], None),
}


@pytest.mark.parametrize(("sent", "known", "signers", "issuer"), STANDINGS.values(), ids=STANDINGS)
def test_planners_learn_which_cas_a_leaf_leads_to(sent, known, signers, issuer):
    cas = frozenset(pki.read_certificates("".join(ca.pem for ca in known)))
    found = pki.read_leaf("".join(link.pem for link in sent), cas)
    assert (found.signed_by, found.issuer) == ({ca.fingerprint for ca in signers}, issuer and issuer.fingerprint)


def test_cas_that_all_sign_each_other_are_given_up_on(tmp_path):
    ring = [Signed(f"ca {number}", ca=True) for number in range(12)]
    crossed = [Signed(f"ca {number}", other, ca=True, key=ca.key) for number, ca in enumerate(ring) for other in ring]
    assert "not signed" in str(read(tmp_path, leaf(ring[0], "".join(link.pem for link in crossed))).problems[0])


@pytest.mark.filterwarnings("ignore")
def test_an_intermediate_with_any_byte_changed_is_refused(tmp_path):
    files = leaf(MIDDLE)
    for at, byte in enumerate(MIDDLE.der):
        damaged = ssl.DER_cert_to_PEM_cert(MIDDLE.der[:at] + bytes([byte ^ 2]) + MIDDLE.der[at + 1 :])
        assert read(tmp_path, files | {"a.pem": files["a.pem"] + damaged}).problems, at
