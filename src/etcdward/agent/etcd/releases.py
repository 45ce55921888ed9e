"""The releases on a host: installing, checking and pruning them."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence

from etcdward.agent.etcd import data
from etcdward.agent.failure import Failure
from etcdward.agent.os import account, commands, custody, files, lock
from etcdward.protocol.facts import InstalledRelease
from etcdward.protocol.site import PROGRAMS, Site
from etcdward.protocol.stored import InstalledProgram, ReleaseManifest

MANIFEST = "etcdward.json"
# Larger buffers are mapped afresh each time, which costs more than the calls that they save.
_CHUNK_BYTES = 1 << 16
# Another member on this host may be receiving a release. The operator waits only a little longer than this.
_TURN_SECONDS = 210
_OTHER_ARCHIVE = "Point etcd.source at a release of etcd. Nothing was installed."
_ONLY_IN_THE_LOG = "detected custom v2 content in WAL records"


def _claim(site: Site, release: str) -> str:
    """Members that share a host share its releases; each marks those it uses, and the last one out removes them."""
    return f"{site.install_dir}/{release}/used-by{site.config_dir.replace('/', '-')[-200:]}"


def installed(site: Site) -> dict[str, InstalledRelease]:
    names = [name for name in files.names_in(site.install_dir) if os.path.exists(_claim(site, name))]
    return {name: _inspect(f"{site.install_dir}/{name}") for name in names}


def _inspect(folder: str) -> InstalledRelease:
    with contextlib.suppress(OSError, ValueError):
        manifest = files.load(f"{folder}/{MANIFEST}", ReleaseManifest)
        if manifest and "etcd" in manifest.programs:
            programs = manifest.programs.items()
            intact = _guarded(folder) and all(_unaltered(f"{folder}/{name}", known) for name, known in programs)
            return InstalledRelease(intact, manifest.digests)
    return InstalledRelease(intact=False)


def intact(site: Site) -> list[str]:
    return [name for name, release in installed(site).items() if release.intact]


def _guarded(path: str) -> bool:
    status = os.lstat(path)
    return status.st_mode & 0o7777 == 0o755 and status.st_uid == os.geteuid()


def _stamp(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_size, status.st_ctime_ns


def _unaltered(path: str, known: InstalledProgram) -> bool:
    """No write leaves the change time as it was, so only a file that was touched needs hashing."""
    return _guarded(path) and (_stamp(path) == known.stamp or file_digest(path) == known.sha256)


def file_digest(path: str, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=algorithm != "sha1")
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
            digest.update(chunk)
    return digest.hexdigest()


@contextlib.contextmanager
def _exclusively(folder: str) -> Iterator[None]:
    """Not on the folder itself: whoever can read it could lock it, and so hold up every upgrade."""
    path = f"{folder}/.etcdward.lock"
    while True:
        with lock.held(path, _TURN_SECONDS) as descriptor:
            # Each holder deletes the file, so one that was waited for no longer locks anything.
            if _still_named(path, descriptor):
                try:
                    yield
                finally:
                    os.unlink(path)
                return


def _still_named(path: str, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def install(site: Site, release: str, sha256: str, upload: Iterable[bytes], known: dict[str, str]) -> None:
    """`known` spares us hashes that follow from `sha256`: the archive's by algorithm, and each program's by name."""
    import shutil

    folder, staging = f"{site.install_dir}/{release}", f"{site.install_dir}/.{release}.new"
    files.make_folder(site.install_dir)
    with _exclusively(site.install_dir):
        names = files.names_in(folder)
        if names and not any(name == MANIFEST or name.startswith("used-by") for name in names):
            remedy = "Move it away, or choose another install_dir."
            raise Failure(f"{folder} was not installed by etcdward", remedy, kind="refused")
        present = _inspect(folder)
        if not (present.intact and present.digests.get("sha256") == sha256):
            shutil.rmtree(staging, ignore_errors=True)
            os.mkdir(staging, 0o700)
            try:
                archive = f"{staging}/archive"
                _receive(upload, archive, sha256)
                digests = {name: known.get(name) or file_digest(archive, name) for name in ("sha512", "sha1")}
                programs = {
                    name: known.get(name) or file_digest(f"{staging}/{name}") for name in _unpack(archive, staging)
                }
                _publish(staging, folder, programs, {"sha256": sha256, **digests})
            finally:
                shutil.rmtree(staging, ignore_errors=True)
        files.replace(_claim(site, release), f"{site.config_dir}\n", 0o644)


def _receive(upload: Iterable[bytes], path: str, sha256: str) -> None:
    digest = hashlib.sha256()
    with open(path, "wb") as file:
        for chunk in upload:
            file.write(chunk)
            digest.update(chunk)
    if digest.hexdigest() != sha256:
        evidence = [f"sent sha256 {sha256}", f"received sha256 {digest.hexdigest()}"]
        raise Failure("the release was damaged on its way to the host", "Run the command again.", evidence)


def _unpack(archive: str, staging: str) -> list[str]:
    """Only the programs are taken, and by name, so no path in the archive is ever used."""
    import shutil
    import tarfile

    programs = []
    with tarfile.open(archive) as tar:
        for entry in tar:
            parts = os.path.normpath(entry.name).split("/")
            if parts[0] in ("", ".."):
                raise Failure("the archive has a path outside its folder", _OTHER_ARCHIVE, [entry.name], "refused")
            content = tar.extractfile(entry) if entry.isfile() and len(parts) <= 2 and parts[-1] in PROGRAMS else None
            if content:
                path = f"{staging}/{parts[-1]}"
                with open(path, "wb") as file:
                    shutil.copyfileobj(content, file, _CHUNK_BYTES)
                _guard(path)
                files.sync(path)
                programs.append(parts[-1])
    if "etcd" not in programs:
        raise Failure("the archive holds no etcd", _OTHER_ARCHIVE, kind="refused")
    os.unlink(archive)
    return programs


def _guard(path: str) -> None:
    # A parent with the setgid bit, as /usr/local has on some systems, would otherwise pass on its group.
    os.chown(path, os.geteuid(), os.getegid())
    os.chmod(path, 0o755)


def _publish(staging: str, folder: str, programs: dict[str, str], digests: dict[str, str]) -> None:
    """A repair renames one program at a time, so that the path a service runs is never missing."""
    if os.path.isdir(folder):
        for name in programs:
            files.rename(f"{staging}/{name}", f"{folder}/{name}")
    else:
        # Marks the folder as ours, should we be killed before the real one is written.
        files.replace(f"{staging}/{MANIFEST}", "{}")
        files.rename(staging, folder)
    _guard(folder)
    known = {name: InstalledProgram(digest, _stamp(f"{folder}/{name}")) for name, digest in programs.items()}
    files.replace(f"{folder}/{MANIFEST}", files.json_text(ReleaseManifest(digests, known), indent=1), 0o644)


def prune(site: Site, releases: Sequence[str]) -> None:
    import shutil

    for release in releases:
        folder, claim = f"{site.install_dir}/{release}", _claim(site, release)
        with _exclusively(site.install_dir):
            users = [f"{folder}/{name}" for name in files.names_in(folder) if name.startswith("used-by")]
            if users == [claim]:
                doomed = f"{site.install_dir}/.{release}.new"
                shutil.rmtree(doomed, ignore_errors=True)
                os.rename(folder, doomed)
                shutil.rmtree(doomed)
            else:
                files.unlink(claim)


def check_settings(site: Site, argv: list[str], env: dict[str, str], version: str, v2_checker: str | None) -> None:
    """With --version, etcd parses its flags and starts nothing. fapolicyd can let root run it, and nobody else."""
    ids = account.ids_of(site.user, site.user) if site.user else None
    try:
        result = commands.attempt([*argv, "--version"], 30, env, ids=ids)
    except OSError as error:
        remedy = (
            "Use a release built for this host, on a file system that allows programs (see install_dir). If the host "
            f"runs fapolicyd, trust the release there: fapolicyd-cli --file add {os.path.dirname(argv[0])} && "
            "fapolicyd-cli --update"
        )
        message = f"{argv[0]} does not run{f' as the user {site.user}' if site.user else ''}"
        raise Failure(message, remedy, [str(error)], "refused") from error
    if result.returncode:
        remedy = "Correct the flags in the spec. No member was touched."
        raise Failure(f"etcd {version} does not accept the settings", remedy, result.stderr.splitlines()[:1], "refused")
    if f"Version: {version}\n" not in result.stdout:
        remedy = "Point etcd.source at the right archive, or correct etcd.version."
        raise Failure(f"the release is not etcd {version}", remedy, result.stdout.splitlines()[:1], "refused")
    if v2_checker:
        # It follows links in the data folder and tidies up there, so it gets only the rights of that folder's owner.
        folder = data.location(site)
        if site.user and os.path.isdir(folder):
            with custody.pinned(folder) as held:
                ids = os.stat(held).st_uid, os.stat(held).st_gid
        result = commands.attempt([v2_checker, "check", "v2store", f"--data-dir={folder}"], 120, ids=ids)
        # What is only in the log, such as 3.4's health checks, is passed over by the raft snapshot before the move.
        if result.returncode and _ONLY_IN_THE_LOG not in result.stderr:
            message = f"the v2 store is not empty, and etcd {version} would not start on it"
            remedy = (
                "Move the v2 clients to the v3 API (for Patroni, `etcd3`), delete the v2 keys, and apply again. "
                "Deleted keys count until etcd's next raft snapshot; `snapshot-count = 1` in etcd.flags, applied for a "
                "moment, forces one."
            )
            raise Failure(message, remedy, (result.stdout + result.stderr).splitlines()[-3:], "refused")
