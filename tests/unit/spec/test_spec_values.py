"""What a good spec resolves to."""

import os
import subprocess
import sys

import msgspec
import pytest

from etcdward.protocol.version import Version
from etcdward.spec.file import load_spec
from etcdward.spec.model import Auth, Backup, Checksum, Member, Permission, Role, Secret, Source, Spec, User

HEAD = 'name = "main"\netcd.version = "3.5.30"\n'
ONE = HEAD + 'members.a.address = "10.0.0.1"\n'
SHA256 = "ab" * 32


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "etcdward.toml").write_bytes(text.encode())
        # Those lines keep the values as they were typed.
        return msgspec.structs.replace(load_spec(tmp_path / "etcdward.toml"), public_lines=())

    return load


def test_a_name_a_version_and_an_address_make_a_complete_spec(load, tmp_path):
    member = Member("a", "10.0.0.1", "10.0.0.1")
    assert load(ONE) == Spec("main", Version(3, 5, 30), (member,), path=str(tmp_path / "etcdward.toml"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + ONE.replace("\n", "\r\n"),
        ONE.replace("3.5.30", " V3.5.30\xa0").replace("10.0.0.1", " 10.0.0.1 ").rstrip(),
        ONE + 'format = 1\ntls.mode = "AUTO"\netcd.source = "Upstream"\nbackup.every = "60 M"',
    ],
)
def test_untidy_files_give_the_same_spec(load, text):
    assert load(text) == load(ONE)


@pytest.mark.parametrize(
    ("written", "address", "ssh"),
    [
        ("[FD00:0:0::0001]", "fd00::1", "fd00::1"),
        ("::ffff:10.0.0.1", "10.0.0.1", "10.0.0.1"),
        ("Etcd-A.Example.COM.", "etcd-a.example.com", "etcd-a.example.com"),
        ("127.0.0.2", "127.0.0.2", "local"),
        ("::1", "::1", "local"),
        ("LocalHost", "localhost", "local"),
    ],
)
def test_addresses_get_one_spelling_and_choose_the_default_route(load, written, address, ssh):
    (member,) = load(ONE.replace("10.0.0.1", written)).members
    assert (member.address, member.ssh) == (address, ssh)


def test_a_lone_remote_member_may_advertise_loopback(load):
    assert load(HEAD + 'members.a = { address = "127.0.0.1", ssh = "ops@far" }').members[0].ssh == "ops@far"


def test_defaults_apply_with_each_members_name_and_yield_to_its_own_keys(load):
    a, b = load(f"""{HEAD}
        defaults = {{ service = "etcd-{{name}}", client_port = 4001, sans = ["LB.example", "*.etcd.example"] }}
        members.a = {{ address = "10.0.0.1" }}
        members.b = {{ address = "10.0.0.2", client_port = 4002, data_dir = "//srv/x/../{{name}}/" }}""").members
    assert (a.service, a.data_dir, a.client_port) == ("etcd-a", "/var/lib/etcd-a", 4001)
    assert (b.data_dir, b.client_port, b.sans) == ("/srv/b", 4002, ("lb.example", "*.etcd.example"))


def test_flags_are_normalised_and_layered(load):
    spec = load(f"""{ONE}
        etcd.flags = {{ "--Snapshot_Count" = 1, pre-vote = true, cors = ["a", "b"], quota-backend-bytes = 8e9, x = 1 }}
        defaults.flags = {{ snapshot-count = 2, x = 0.5 }}
        members.a.flags = {{ SNAPSHOT_COUNT = 3 }}""")
    expected = {
        "cors": "a,b",
        "pre-vote": "true",
        "quota-backend-bytes": "8000000000",
        "snapshot-count": "3",
        "x": "0.5",
    }
    assert spec.members[0].flags == tuple(expected.items())


def test_process_members_live_beside_the_spec_however_it_is_reached(load, tmp_path):
    spec = load(HEAD + 'members.a = { address = "127.0.0.1", supervisor = "process" }')
    member, folder = spec.members[0], f"{tmp_path}/.etcdward/main"
    assert (member.folder, member.data_dir) == (f"{folder}/a", f"{folder}/a/data")
    assert member.install_dir == f"{folder}/releases"
    (tmp_path / "link").symlink_to(tmp_path)
    assert load_spec(os.path.relpath(tmp_path / "link" / "etcdward.toml")).members == spec.members


@pytest.mark.parametrize(
    ("written", "kind", "location"),
    [
        ("APT", "apt", ""),
        ("./apt", "mirror", "{base}/apt"),
        ("~/etcd.TGZ", "archive", os.path.expanduser("~/etcd.TGZ")),
        ("file:///srv/my%20mirror/", "mirror", "/srv/my mirror"),
        ("HTTPS://m.example/Etcd/", "mirror", "https://m.example/Etcd"),
        ("https://m.example/e.tar.gz?token=1", "archive", "https://m.example/e.tar.gz?token=1"),
    ],
)
def test_sources_are_told_apart(load, tmp_path, written, kind, location):
    assert load(f'{ONE}etcd.source = "{written}"').source == Source(kind, location.format(base=tmp_path))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (f'"SHA256={SHA256.upper()}"', Checksum("sha256", SHA256)),
        (f'"{SHA256 * 2}"', Checksum("sha512", SHA256 * 2)),
        (f'"sha1:{SHA256[:40]}"', Checksum("sha1", SHA256[:40])),
        (f'{{ aarch64 = "sha256:{SHA256}" }}', Checksum("sha256", SHA256, "arm64")),
    ],
)
def test_checksums_are_read_in_every_usual_spelling(load, written, expected):
    assert load(f"{ONE}etcd.checksum = {written}").source.checksums == (expected,)


def test_external_peer_files_default_to_the_client_side_ones(load, tmp_path):
    files = load(f"""{ONE}etcd.flags.peer-cert-allowed-cn = "peer"
        [tls]
        mode = "external"
        ca = "ca.pem"
        peer_ca = "/pki/peer-ca.pem"
        cert = "{{name}}.pem"
        key = "{{name}}.key"
        admin_cert = "admin.pem"
        admin_key = "admin.key"
    """).tls.external
    assert (files.ca, files.peer_ca) == (f"{tmp_path}/ca.pem", "/pki/peer-ca.pem")
    assert (files.peer_cert, files.peer_key) == (f"{tmp_path}/{{name}}.pem", f"{tmp_path}/{{name}}.key")


def test_auth_gives_one_permission_for_each_prefix(load, tmp_path):
    spec = load(f"""{ONE}
        auth.roles.app = {{ read = ["/a/", "/b/"], write = ["/b/", "/c ", "/c "] }}
        auth.users.web = {{ roles = ["root", "app"], password = {{ file = "pw" }} }}""")
    permissions = (Permission("/a/", "read"), Permission("/b/", "readwrite"), Permission("/c ", "write"))
    user = User("web", ("app", "root"), Secret("file", f"{tmp_path}/pw"))
    assert spec.auth == Auth(True, (user,), (Role("app", permissions),))


def test_backup_takes_durations_and_rclone_destinations(load):
    assert load(ONE + 'backup = { every = "1h30m", keep = 2, to = "s3:b/etcd" }').backup == Backup(5400, 2, "s3:b/etcd")


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        (ONE + 'members.b.address = "10.0.0.2"', ["members"]),
        (HEAD + "".join(f'members.m{n}.address = "10.0.0.{n}"\n' for n in range(1, 10)), ["members"]),
        (HEAD + "".join(f'members.m{n}.address = "10.0.0.{n}"\n' for n in range(1, 8)), []),
        (ONE + 'tls.mode = "off"', ["tls.mode"]),
        (HEAD + 'tls.mode = "off"\nmembers.a.address = "::1"', []),
        (HEAD + 'tls.mode = "off"\nmembers.a = { address = "::1", listen = "0.0.0.0" }', ["tls.mode"]),
        (ONE + "defaults.plaintext_port = 2379", ["defaults.plaintext_port"]),
        (HEAD + 'members.a = { address = "::1", plaintext_port = 2379 }', []),
        (ONE + f'etcd.checksum = "{SHA256[:40]}"', ["etcd.checksum"]),
        (ONE + 'auth.roles.app.read = ["/app/*"]', ["auth.roles.app"]),
    ],
)
def test_risky_choices_are_warnings(load, text, keys):
    assert [warning.key for warning in load(text).warnings] == keys


def test_loading_a_good_spec_imports_nothing_heavy(load):
    code = "import sys; from etcdward.spec.file import load_spec; load_spec(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, load(ONE).path], text=True).split()
    assert not {"difflib", "cryptography", "rich", "etcdward.spec.file.reference"} & set(modules)
