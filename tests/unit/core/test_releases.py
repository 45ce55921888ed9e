"""Archives from folders and web servers: what is trusted, what is refused and what is cached."""

import base64
import gzip
import hashlib
import io
import os
import random
import re
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from etcdward.core.releases.archive import Limits
from etcdward.core.releases.cache import default_cache
from etcdward.core.releases.fetch import fetch_release
from etcdward.errors import FailedError, RefusedError
from etcdward.protocol.version import Version
from etcdward.spec.file import load_spec
from etcdward.spec.model import Checksum, Source
from tests.support.manual import ROOT

# Not in the built-in table.
VERSION = Version(3, 7, 1)
STEM = VERSION.release_name("amd64")
NAME = f"{STEM}.tar.gz"
ARCHIVE, SUMS = f"/v3.7.1/{NAME}", "/v3.7.1/SHA256SUMS"
PROGRAMS = {"etcd": b"server", "etcdctl": b"client", "etcdutl": b"tool"}


def archive(entries):
    """Each entry is a file's bytes, or a link's (type, target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), mtime=0)


def under(folder):
    return {f"{folder}/{name}": content for name, content in PROGRAMS.items()}


def digest(content, algorithm="sha256"):
    return hashlib.new(algorithm, content).hexdigest()


def published(content):
    return {ARCHIVE: content, SUMS: f"{digest(content)}  {NAME}\n".encode()}


def pin(content, algorithm="sha256", arch=None):
    return (Checksum(algorithm, digest(content, algorithm), arch),)


GOOD = archive(under(STEM) | {f"{STEM}/Documentation/README.md": (tarfile.SYMTYPE, "../README.md")})
OTHER = archive(PROGRAMS)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        reply = self.server.files.get(self.path.partition("?")[0], 404)
        if callable(reply):
            reply(self)
        elif isinstance(reply, int):
            self.send_error(reply)
        elif isinstance(reply, str):
            self.reply(302, b"", {"Location": reply})
        else:
            self.reply(200, reply, {"Content-Length": len(reply)})

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def serve(monkeypatch):
    """A path's reply is its bytes, an error status, a URL to redirect to, or a function of the handler."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(files):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.files, server.requests, server.url = files, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def fetch(cache):
    def fetch(source, version=VERSION, progress=lambda done, total: None, upstream=(), **limits):
        options = {"cache": cache, "progress": progress, "upstream": upstream, "limits": Limits(**limits)}
        return fetch_release(source, version, "amd64", **options)

    return fetch


@pytest.fixture
def rejected(fetch, cache):
    """The message of a fetch that must fail and leave the cache empty."""

    def rejected(error, source, **options):
        with pytest.raises(error) as caught:
            fetch(source, **options)
        assert list(cache.rglob("*")) == []
        return str(caught.value)

    return rejected


@pytest.fixture
def folder(tmp_path):
    def folder(files, checksums=()):
        root = tmp_path / "my mirror #1"
        (root / "v3.7.1").mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (root / name[1:]).write_bytes(content)
        return Source("mirror", str(root), checksums)

    return folder


def test_a_download_reports_progress_and_then_needs_no_network(fetch, serve):
    server, seen = serve(published(GOOD)), []
    release = fetch(Source("mirror", server.url + "/"), progress=lambda *report: seen.append(report))
    assert (release.path.read_bytes(), release.sha256, release.size) == (GOOD, digest(GOOD), len(GOOD))
    assert (release.origin, seen[-1]) == (server.url + ARCHIVE, (len(GOOD), len(GOOD)))
    assert "plain HTTP" in release.warnings[0]
    server.requests.clear()
    # With no entries allowed, opening the archive again would fail.
    assert fetch(Source("mirror", server.url), members=0) == release
    assert fetch(Source("mirror", server.url, pin(GOOD, "sha512"))).warnings == ()
    assert server.requests == []


@pytest.mark.parametrize("algorithm", ["sha256", "sha512", "sha1"])
def test_the_specs_checksum_outranks_the_sums_file_and_the_cache(fetch, rejected, folder, algorithm):
    wrong = folder(published(GOOD), pin(OTHER, algorithm))
    assert f"found    {algorithm}:{digest(GOOD, algorithm)}" in rejected(RefusedError, wrong)
    release = fetch(folder({SUMS: published(OTHER)[SUMS]}, pin(GOOD, algorithm)))
    assert not release.warnings
    with pytest.raises(RefusedError):
        fetch(wrong)


def test_a_checksum_for_another_architecture_is_not_passed_over_in_silence(fetch, folder):
    assert "no entry for amd64" in fetch(folder(published(GOOD), pin(OTHER, arch="arm64"))).warnings[0]


def test_the_built_in_table_outranks_upstreams_sums_file(rejected, serve):
    name, forged = "etcd-v3.5.33-linux-amd64.tar.gz", OTHER
    server = serve({f"/v3.5.33/{name}": forged, "/v3.5.33/SHA256SUMS": f"{digest(forged)}  {name}".encode()})
    assert "etcdward's table" in rejected(RefusedError, Source(), version=Version(3, 5, 33), upstream=[server.url])


def test_upstream_has_a_second_address(fetch, rejected, serve):
    first, second = serve({ARCHIVE: 503}), serve({})
    message = rejected(FailedError, Source(), upstream=[first.url, second.url])
    assert "HTTP 503" in message and "HTTP 404" in message
    second.files = published(GOOD)
    assert fetch(Source(), upstream=[first.url, second.url]).origin == second.url + ARCHIVE


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{digest(GOOD)}  {NAME}\r\n{digest(OTHER)}  {NAME}.sig\r\n",
        f"# ours\n\n{digest(OTHER)}  old-{NAME}\n  {digest(GOOD).upper()} *{NAME} ",
        f"{digest(GOOD)}\t./{NAME}\n",
    ],
)
def test_sums_files_are_read_as_people_save_them(fetch, folder, text):
    assert fetch(folder({ARCHIVE: GOOD, SUMS: text.encode()})).sha256 == digest(GOOD)


@pytest.mark.parametrize(
    ("sums", "words"),
    [
        ({}, 'checksum = "sha256:HASH"'),
        ({SUMS: b"<html>Log in</html>"}, "has no line"),
        ({SUMS: published(GOOD)[SUMS] + published(OTHER)[SUMS]}, "different hashes"),
        ({SUMS: published(OTHER)[SUMS]}, "does not have the hash"),
    ],
)
def test_an_archive_that_nothing_vouches_for_is_refused(rejected, folder, serve, sums, words):
    assert words in rejected(RefusedError, folder({ARCHIVE: GOOD} | sums))
    assert words in rejected(RefusedError, Source("archive", serve({ARCHIVE: GOOD} | sums).url + ARCHIVE))


UNFIT = {
    "outside its folder: '../x'": archive(PROGRAMS | {"../x": b"x"}),
    "outside its folder: '/x'": archive(PROGRAMS | {"/x": b"x"}),
    "leaves its folder: 'a/up'": archive(PROGRAMS | {"a/up": (tarfile.SYMTYPE, "../../x")}),
    "leaves its folder: 'root'": archive(PROGRAMS | {"root": (tarfile.SYMTYPE, "/x")}),
    "leaves its folder: 'a/hard'": archive(PROGRAMS | {"a/hard": (tarfile.LNKTYPE, "../x")}),
    "'etcd' as a link": archive(PROGRAMS | {"etcd": (tarfile.SYMTYPE, "etcdctl")}),
    "lacks etcdutl": archive({"etcd": b"x", "etcdctl": b"x"}),
    "holds etcd twice": archive(PROGRAMS | {"docs/etcd": b"x"}),
    "in one top folder": archive(under("usr/bin")),
    "programs together": archive({"etcd": b"x", "etcdctl": b"x", "a/etcdutl": b"x"}),
    "holds etcd-v3.7.0-linux-amd64, not": archive(under("etcd-v3.7.0-linux-amd64")),
    "etcd for arm64": archive(PROGRAMS | {"etcd": b"\x7fELF" + bytes(14) + b"\xb7\x00"}),
    "not a whole .tar.gz file (Compressed file ended": GOOD[:-4],
    "not a whole .tar.gz file (Not a gzipped": b"<html>Log in</html>",
}


@pytest.mark.parametrize("words", UNFIT)
def test_an_unfit_archive_is_refused_even_with_the_right_hash(rejected, folder, words):
    assert words in rejected(RefusedError, folder(published(UNFIT[words])))


@pytest.mark.parametrize("limit", [{"archive_bytes": 100}, {"unpacked_bytes": 1000}, {"members": 3}])
def test_an_archive_past_a_limit_is_refused(rejected, folder, limit):
    assert "the limit of" in rejected(RefusedError, folder(published(GOOD)), **limit)


@pytest.mark.parametrize(
    ("reply", "limits", "error", "words"),
    [
        (lambda web: web.reply(200, GOOD[:50], {"Content-Length": len(GOOD)}), {}, FailedError, "after 50 of"),
        (lambda web: web.reply(200, GOOD[:50], {}), {}, RefusedError, "does not have the hash"),
        (lambda web: web.reply(200, GOOD, {}), {"archive_bytes": 100}, RefusedError, "the limit of"),
        (lambda web: web.rfile.read(1), {"silence_seconds": 0.05}, FailedError, "timed out"),
        (GOOD, {"download_seconds": -1}, FailedError, "not finished after"),
    ],
)
def test_a_download_that_breaks_off_or_never_ends_keeps_nothing(rejected, serve, reply, limits, error, words):
    assert words in rejected(error, Source("mirror", serve(published(GOOD) | {ARCHIVE: reply}).url), **limits)


def test_credentials_reach_their_own_server_and_nothing_else(fetch, cache, serve):
    storage = serve(published(GOOD))
    server = serve({ARCHIVE: storage.url + ARCHIVE, SUMS: "/moved", "/moved": published(GOOD)[SUMS]})
    release = fetch(Source("mirror", server.url.replace("//", "//ops:hush%2F@1@") + "?token=hush"))
    assert {login for _, login in server.requests} == {"Basic " + base64.b64encode(b"ops:hush/@1").decode()}
    assert server.requests[0][0] == f"{ARCHIVE}?token=hush"
    assert storage.requests == [(ARCHIVE, None)]
    assert "hush" not in repr(release) + next(cache.glob("*.json")).read_text()


@pytest.mark.parametrize(
    "url",
    ["http://ops:hush@{}/a b?key=hush hush", "http://127.0.0.1:1/hush@{}", "http://ops:hush#@{}", "ftp://hush@{}"],
)
def test_no_failure_shows_credentials(rejected, serve, url):
    source = Source("archive", url.format(serve({"/a%20b": 401}).url.removeprefix("http://")))
    assert "hush" not in rejected((FailedError, RefusedError), source)


@pytest.mark.parametrize("pattern", ["*.tar.gz", "*.json"])
def test_a_damaged_cache_is_refilled(fetch, cache, serve, pattern):
    source = Source("mirror", serve(published(GOOD)).url)
    fetch(source)
    damaged = next(cache.glob(pattern))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    assert fetch(source).path.read_bytes() == GOOD


def test_two_sources_of_one_version_stay_apart(fetch, serve):
    sources = [Source("mirror", serve(published(content)).url) for content in (GOOD, OTHER)]
    assert [fetch(source).path.read_bytes() for source in sources * 2] == [GOOD, OTHER] * 2


def test_a_folders_archive_may_be_replaced_or_taken_away(fetch, folder):
    fetch(folder(published(GOOD)))
    source = folder(published(OTHER))
    assert fetch(source).sha256 == digest(OTHER)
    os.rename(source.location, f"{source.location} unmounted")
    assert fetch(source).sha256 == digest(OTHER)


def test_concurrent_downloads_share_a_cache_and_clear_what_killed_runs_left(fetch, cache, folder):
    (cache / "partial-killed").mkdir(parents=True)
    os.utime(cache / "partial-killed", (0, 0))
    content = archive(PROGRAMS | {"etcd": random.Random(1).randbytes(600_000)})
    source, in_step = folder(published(content)), threading.Barrier(4, timeout=30)
    with ThreadPoolExecutor(4) as pool:
        releases = set(pool.map(lambda _: fetch(source, progress=lambda *report: in_step.wait()), range(4)))
    assert [release.path.read_bytes() for release in releases] == [content]
    assert sorted(path.suffix for path in cache.iterdir()) == [".gz", ".json"]


def test_an_unusable_cache_is_named(rejected, cache, folder):
    cache.write_text("")
    assert "XDG_CACHE_HOME" in rejected(FailedError, folder(published(GOOD)))


@pytest.mark.parametrize(("value", "base"), [("/c", "/c"), ("", "/h/.cache"), ("relative", "/h/.cache")])
def test_the_default_cache_follows_xdg(monkeypatch, value, base):
    monkeypatch.setenv("HOME", "/h")
    monkeypatch.setenv("XDG_CACHE_HOME", value)
    assert default_cache() == Path(base, "etcdward/releases")


def test_the_documented_steps_make_a_pinned_mirror_that_works_offline(fetch, serve, tmp_path):
    page = (ROOT / "docs/releases.md").read_text()
    _, steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    server = serve(published(GOOD))
    choices = os.environ | {"VERSION": str(VERSION), "ARCH": "amd64", "UPSTREAM": server.url}
    lines = subprocess.check_output(["sh", "-c", steps], cwd=tmp_path, env=choices, text=True, timeout=60)
    server.files = {}
    (tmp_path / "etcdward.toml").write_text(f'name = "main"\n[etcd]\n{lines}[members.a]\naddress = "127.0.0.1"\n')
    spec = load_spec(tmp_path / "etcdward.toml")
    assert spec.source.checksums == pin(GOOD, arch="amd64")
    assert fetch(spec.source, spec.version).path.read_bytes() == GOOD
