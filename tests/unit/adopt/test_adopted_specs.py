"""What `adopt` writes for clusters of every shape, and how a member would then run."""

import itertools
import stat

import pytest
from cryptography.x509 import DNSName

from etcdward.core.hosts.world import World
from etcdward.core.service.flags import TlsStage, config_of
from etcdward.errors import HostLostError, RefusedError, UsageError
from etcdward.features.adopt.describing import urls
from etcdward.features.adopt.spec_writing import adopt
from etcdward.protocol.facts import Platform
from etcdward.spec.file import load_spec
from tests.support.certificates import SERVER, Signed

A, B, C = "10.0.0.1", "10.0.0.2", "10.0.0.3"
CA, OTHER_CA = Signed("ca", ca=True), Signed("other", ca=True)
LEAF = Signed("a", CA, sans=[A, "10.9.9.9"])
HTTP, HTTPS = f"http://{A}:2379", f"https://{A}:2379"


def etcd(address=A, *, clients=None, told=None, peer=None, flags=(), version="3.5.30", cluster="c1", **found):
    """One process, as the agent describes it."""
    clients, peer = clients or f"http://{address}:2379", peer or f"http://{address}:2380"
    given = {"name": "abc"[int(address[-1]) - 1], "data-dir": "/var/lib/etcd", "listen-client-urls": clients}
    given |= {"advertise-client-urls": told or clients, "listen-peer-urls": peer, "initial-advertise-peer-urls": peer}
    given |= dict(flags)
    health = {"member_id": peer, "version": [*map(int, version.split("."))], "cluster_id": cluster, "quorate": True}
    definition = {"kind": "systemd", "name": "etcd.service", "label": "a unit", "source": "/etc/etcd.service"}
    usual = {"pid": 7, "user": "root", "given": given, "settings": given, "version": version, "definition": definition}
    return usual | {"health": health, "host": address} | found


def secured(*prefixes, trust=CA, leaf=LEAF, flags=(), **found):
    """TLS on the client port (""), the peer port ("peer-") or both. With no `trust` it asks for no certificate."""
    pems = {f"{prefix}cert-file": leaf.pem for prefix in prefixes}
    pems |= {f"{prefix}trusted-ca-file": trust.pem for prefix in prefixes if trust}
    keys = {f"{prefix}key-file": leaf.key_pem() for prefix in prefixes}
    flags = dict.fromkeys([*pems, *keys], "/pki/file") | dict(flags)
    ports = {"clients": HTTPS if "" in prefixes else HTTP, "peer": f"https://{A}:2380" if "peer-" in prefixes else None}
    return etcd(**ports, flags=flags, certificates=pems, keys=keys, **found)


class Hosts(World):
    """Hosts with these processes. Each lists all of its cluster as members, even those on hosts that are `down`."""

    def __init__(self, processes, down=()):
        self.processes, self.down = processes, down
        for process in processes:
            mates = [other for other in processes if other["health"]["cluster_id"] == process["health"]["cluster_id"]]
            ids = [(other["health"]["member_id"], other["given"]["name"]) for other in mates]
            process["health"]["members"] = [{"id": url, "peer_url": url, "name": name} for url, name in ids]

    def connect(self, member, ssh):
        host = member.ssh.rpartition("@")[2]
        if host in self.down:
            raise HostLostError("no route to host", "Check the network.")
        return Link([process for process in self.processes if process["host"] == host])


class Link:
    def __init__(self, processes):
        self.answers = {"survey": processes, "read_keys": processes and processes[0].get("keys")}

    def call(self, op, args, patience):
        return self.answers[op]

    def close(self):
        pass


@pytest.fixture
def adopted(tmp_path):
    numbers = itertools.count()

    def run(*processes, hosts=(A,), down=(), **options):
        path = tmp_path / f"{next(numbers)}.toml"
        found = adopt(hosts, path, world=Hosts(processes, down), **options)
        return found, load_spec(path)

    return run


def running(spec):
    """The flags that the first member will have."""
    [member, *_] = spec.members
    stage = TlsStage() if spec.tls.mode == "off" else TlsStage("ca", "ca", "https", client_auth=spec.tls.client_auth)
    return config_of(member, spec.version, "amd64", Platform(), A, stage)


@pytest.mark.parametrize(
    ("process", "clients", "told", "peers"),
    [
        (etcd(), f"{HTTP},http://127.0.0.1:2379", HTTP, f"http://{A}:2380"),
        (
            etcd(clients="http://localhost:2379", peer="http://localhost:2380"),
            *("http://127.0.0.1:2379", "http://localhost:2379", "http://127.0.0.1:2380"),
        ),
        (
            etcd(clients="http://0.0.0.0:2379", told=HTTP, peer="http://localhost:2380"),
            *("http://0.0.0.0:2379", HTTP, "http://127.0.0.1:2380"),
        ),
        (etcd(clients="http://127.0.0.1:2379"), "http://127.0.0.1:2379", "http://127.0.0.1:2379", f"http://{A}:2380"),
        (etcd(clients=f"http://127.0.0.1:2379,{HTTP}"), f"{HTTP},http://127.0.0.1:2379", HTTP, f"http://{A}:2380"),
        (etcd(clients="http://0.0.0.0:2379"), "http://0.0.0.0:2379", HTTP, f"http://{A}:2380"),
        (
            etcd(clients="http://192.168.0.1:4001", peer=f"http://{A}:7001"),
            *("http://192.168.0.1:4001,http://127.0.0.1:4001", "http://192.168.0.1:4001", f"http://{A}:7001"),
        ),
        (
            etcd(
                told="http://DB.example:2379/",
                peer="http://db.example:2380",
                flags={"listen-peer-urls": "http://[::]:2380"},
            ),
            *(f"{HTTP},http://127.0.0.1:2379", "http://db.example:2379", "http://[::]:2380"),
        ),
    ],
    ids=[
        *("usual", "Debian untouched", "Debian opened to clients", "clients on loopback", "loopback named first"),
        *("all addresses advertised", "two networks", "names and IPv6"),
    ],
)
def test_a_member_listens_where_it_did_and_on_no_further_network(adopted, process, clients, told, peers):
    found, spec = adopted(process)
    config = running(spec)
    assert (found.obstacles, found.not_carried_over) == ((), ())
    assert set(urls(config.flag("listen-client-urls"))) == set(urls(clients))
    assert (config.flag("advertise-client-urls"), config.flag("listen-peer-urls")) == (told, peers)
    assert (config.peer_url, spec.members[0].ssh) == (process["given"]["initial-advertise-peer-urls"], A)


LOGIN = {"client-cert-auth": "true"}
KEY = {"ca_key": "/pki/ca.key"}
SELF_SIGNED = Signed("a", sans=[A])


@pytest.mark.parametrize(
    ("process", "mode", "client_auth"),
    [
        (secured("", "peer-", flags=LOGIN, **KEY), "auto", "login"),
        (secured("", "peer-", **KEY), "auto", "certificate"),
        (secured("", "peer-", flags=LOGIN), "external", "login"),
        (secured("", "peer-", flags=LOGIN | {"peer-cert-allowed-cn": "a"}, **KEY), "external", "login"),
        (secured("", "peer-", flags=LOGIN, trust=OTHER_CA, beside=CA.pem, **KEY), "external", "login"),
        (secured("", flags=LOGIN, **KEY), "auto", "login"),
        (secured("", trust=None, beside=CA.pem), "external", "none"),
        (secured("", trust=None, leaf=SELF_SIGNED), "external", "none"),
        (secured("peer-"), "external", "login"),
    ],
    ids=[
        *("one CA and its key", "certificates are not logins", "no key", "names are checked", "two CAs"),
        *("client port only", "server only", "self-signed", "peer port only"),
    ],
)
def test_clients_are_asked_for_what_they_were_asked_before(adopted, process, mode, client_auth):
    found, spec = adopted(process)
    assert (found.obstacles, spec.tls.mode, spec.tls.client_auth) == ((), mode, client_auth)
    assert set(urls(process["given"]["listen-client-urls"])) <= set(urls(running(spec).flag("listen-client-urls")))
    assert bool(found.files) == (mode == "external") == ("private keys" in str(found.warnings))
    if mode == "auto":
        assert (spec.adopt.ca_key, spec.members[0].sans) == ("/pki/ca.key", ("10.9.9.9",))


MIDDLE = Signed("middle", CA, ca=True)
BELOW_MIDDLE = Signed("a", MIDDLE, sans=[A])


def with_chain(process, link):
    process["certificates"]["cert-file"] += link.pem
    return process


@pytest.mark.parametrize(
    "process",
    [
        secured("", trust=OTHER_CA, **KEY),
        with_chain(secured("", trust=MIDDLE, leaf=BELOW_MIDDLE, **KEY), MIDDLE),
        secured("", leaf=Signed("a", CA, sans=[A, DNSName("db-*.example")]), **KEY),
        secured("", flags={"cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}, **KEY),
    ],
    ids=["its own CA is not on the host", "clients need the chain", "a name we cannot issue", "RSA ciphers only"],
)
def test_a_certificate_is_kept_if_clients_would_turn_ours_away(adopted, process):
    assert adopted(process)[1].tls.mode == "external"


def test_a_ca_that_would_newly_let_clients_in_is_named(adopted):
    warnings = adopted(secured("", trust=OTHER_CA, beside=CA.pem))[0].warnings
    assert any("client port will also let in" in warning and "the CA ca" in warning for warning in warnings)
    assert "also let in" not in str(adopted(secured("", "peer-"), name="plain")[0].warnings)


def test_a_member_behind_a_forwarded_port_goes_on_listening_where_it_did(adopted):
    found, spec = adopted(etcd(told="http://front.example:80"))
    assert urls(HTTP)[0] in urls(running(spec).flag("listen-client-urls"))
    assert ["http://front.example:80" in note for note in found.not_carried_over] == [True]


def test_copied_keys_are_private_and_never_in_the_spec(adopted, tmp_path):
    found, _ = adopted(secured("", "peer-"))
    assert {stat.S_IMODE((tmp_path / file).stat().st_mode) for file in found.files} == {0o600}
    assert "PRIVATE KEY" not in (tmp_path / found.spec).read_text() + str(found)
    with pytest.raises(RefusedError, match="exists already"):
        adopted(secured("", "peer-"))


def test_files_can_stay_on_the_hosts_or_give_way_to_a_ca_whose_key_is_here(tmp_path):
    def described(name, **options):
        process = secured("", "peer-", flags={"cert-file": "/pki/a.crt"})
        found = adopt([A], tmp_path / f"{name}.toml", name, world=Hosts([process]), **options)
        assert found.obstacles == ()
        return load_spec(tmp_path / f"{name}.toml"), " ".join(found.warnings)

    _, offers = described("copied")
    assert ("--files-on-hosts" in offers, "--ca-key" in offers) == (True, True)
    spec, _ = described("left", files_on_hosts=True)
    assert (spec.members[0].certificate_files[0].cert, (tmp_path / "left-tls").exists()) == ("/pki/a.crt", False)
    (tmp_path / "given.key").write_text(OTHER_CA.key_pem())
    with pytest.raises(RefusedError, match="does not hold the key of the CA ca"):
        described("issued", ca_key=str(tmp_path / "given.key"))
    (tmp_path / "given.key").write_text(CA.key_pem())
    spec, _ = described("issued", ca_key=str(tmp_path / "given.key"))
    assert (spec.tls.mode, spec.tls.ca_key.value) == ("auto", str(tmp_path / "issued-tls/ca.key"))
    assert spec.members[0].sans == ("10.9.9.9",)


@pytest.mark.parametrize(
    ("process", "note"),
    [
        (etcd(clients=f"{HTTP},http://{A}:4001"), f"http://{A}:4001, which will close"),
        (etcd(clients=f"{HTTP},unix://etcd.sock:0", told=HTTP), "unix://etcd.sock:0, which will close"),
        (secured("", flags={"listen-client-urls": f"{HTTPS},http://127.0.0.1:2379"}), "http://127.0.0.1:2379, which"),
        (etcd(flags={"listen-metrics-urls": "http://0.0.0.0:2381"}), "loopback only"),
        (etcd(flags={"unsafe-no-fsync": "true"}), "unsafe-no-fsync"),
        (etcd(flags={"debug": "true"}), "the flag debug"),
        (etcd(flags={"name": 'db "one"\n[x]'}), "its name"),
        (etcd(clients="http://0.0.0.0:2379", told=f"{HTTP},http://192.168.0.1:2379"), "http://192.168.0.1:2379"),
        (etcd(services=["etcd"]), "will be called etcd-2"),
        (etcd(health={**etcd()["health"], "learner": True}), "learner"),
        (etcd(extras={"lost": ["its unit sets Nice=-5"]}), "Nice"),
        (etcd(ignored=["ETCD_NAEM is not a setting of etcd."]), "ETCD_NAEM"),
    ],
)
def test_what_a_spec_cannot_hold_is_listed_there_and_in_the_answer(adopted, tmp_path, process, note):
    found, _ = adopted(process)
    assert [note in line for line in found.not_carried_over] == [True]
    assert "# - Not carried over: " in (tmp_path / found.spec).read_text()


@pytest.mark.parametrize(
    ("process", "obstacle"),
    [
        (secured("", trust=None), "Put its certificate in "),
        (secured("", "peer-", leaf=Signed("a", CA, sans=[A], uses=[SERVER])), "lacks the clientAuth usage"),
        (etcd(peer=f"http://{A}:12380", flags={"listen-peer-urls": f"http://{A}:2380"}), "does not listen on"),
        (secured("", flags={"listen-client-urls": f"{HTTPS},http://192.168.0.1:4001"}), "different addresses"),
        (etcd(obstacles=[{"message": "it is odd", "remedy": "Even it."}]), "a: it is odd. Even it."),
    ],
)
def test_what_must_be_put_right_is_named(adopted, process, obstacle):
    assert obstacle in adopted(process)[0].obstacles[0]


def test_history_that_was_always_kept_is_not_compacted_away(adopted):
    assert running(adopted(etcd())[1]).flag("auto-compaction-retention") == "0"
    assert running(adopted(etcd(flags={"auto-compaction-retention": "8"}))[1]).flag("auto-compaction-retention") == "8"


@pytest.mark.parametrize(("left_before", "folder"), [([], "etcd"), (["etcd", "etcd-2"], "etcd-3")])
def test_a_cluster_that_was_adopted_and_left_gets_a_folder_that_is_free(adopted, left_before, folder):
    _, spec = adopted(etcd(in_etc=["etcd"], in_etc_etcdward=left_before))
    assert spec.members[0].config_dir == f"/etc/etcdward/{folder}"


def test_one_host_leads_to_the_others_with_the_same_login(adopted):
    own = {"snapshot-count": "7"}
    found, spec = adopted(etcd(), etcd(B, flags=own), etcd(C, flags={"name": "A"}), hosts=[f"ops@{A}"])
    assert {member.ssh: dict(member.flags).get("snapshot-count") for member in spec.members} == {
        f"ops@{A}": None,
        f"ops@{B}": "7",
        f"ops@{C}": None,
    }
    assert (found.obstacles, sorted(name.lower() for name in found.members)) == ((), ["a", "a-2", "b"])


def test_a_half_finished_upgrade_is_warned_of(adopted):
    assert "different lines" in str(adopted(etcd(), etcd(B, version="3.4.23"))[0].warnings)
    assert "different lines" not in str(adopted(etcd(), etcd(B, version="3.5.16"))[0].warnings)


def test_a_program_that_another_cluster_runs_too_is_warned_of(adopted):
    assert "follow its upgrades" in str(adopted(etcd(others_run=["/usr/local/bin/etcd"]))[0].warnings)
    assert "follow its upgrades" not in str(adopted(etcd(others_run=["/usr/bin/etcd"]))[0].warnings)


def test_a_member_out_of_reach_is_named_with_the_way_on(adopted):
    found, _ = adopted(etcd(), etcd(B), etcd(C), down=[C])
    [obstacle] = found.obstacles
    assert found.members == ("a", "b")
    assert all(words in obstacle for words in ("no route to host", "--remove c"))


def test_a_cluster_without_a_quorum_is_not_passed_as_ready(adopted):
    process = etcd()
    process["health"]["quorate"] = False
    assert "quorum" in adopted(process)[0].obstacles[0]


def test_of_two_clusters_on_a_host_one_must_be_chosen(adopted):
    definition = {**etcd()["definition"], "name": "etcd-events.service"}
    shared = {"listening": [2379, 2380, 2381, 2382], "definition": definition}
    events = etcd(clients=f"http://{A}:2381", peer=f"http://{A}:2382", cluster="e2", **shared)
    with pytest.raises(UsageError, match="more than one cluster"):
        adopted(etcd(), events)
    found, spec = adopted(etcd(), events, port=2381)
    assert (found.cluster_id, spec.members[0].service, spec.members[0].ports) == (
        "e2",
        "etcd-events",
        (2381, 2382, 2383),
    )


def test_members_that_share_a_host_get_their_own_services_and_ports(adopted):
    second = etcd(B, clients=f"http://{A}:3379", peer=f"http://{A}:3380", flags={"data-dir": "/srv/b"}, host=A)
    found, spec = adopted(etcd(), second)
    assert found.obstacles == ()
    assert [(member.service, member.metrics_port) for member in spec.members] == [("etcd", 2381), ("etcd-2", 2382)]


@pytest.mark.parametrize(
    ("process", "message", "remedy"),
    [
        (etcd(version="3.2.26"), "older than 3.4", "3.3, then 3.4"),
        (etcd(version="2.3.8"), "older than 3.4", "3.0, then 3.1"),
        (etcd(version="3.99.0"), "newer than", "Upgrade etcdward"),
        (etcd(managed=True), "manages this member already", "spec"),
        (etcd(B), "no etcd is running", "etcdward init"),
    ],
)
def test_a_refusal_gives_the_way_forward_and_writes_nothing(adopted, tmp_path, process, message, remedy):
    with pytest.raises(RefusedError, match=message) as refused:
        adopted(process)
    assert remedy in refused.value.remedy
    assert not list(tmp_path.iterdir())
