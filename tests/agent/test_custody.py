"""Root works in folders that the service user can change. Here `nobody` is that user, and plants what it can."""

import fcntl
import grp
import hashlib
import json
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from etcdward.agent import recovery
from etcdward.agent.adopt import handover
from etcdward.agent.backup import copying, state, store
from etcdward.agent.etcd import data, etcdctl, releases, relocate, running, throwaway
from etcdward.agent.failure import Failure
from etcdward.agent.os import account, custody, files, lock, machine
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import static_pod, systemd
from etcdward.agent.supervisors.kubelet import output
from etcdward.protocol.backup import BackupSettings
from etcdward.protocol.operations import Restoring
from etcdward.protocol.site import Entry
from etcdward.protocol.values import replace
from tests.support.prerequisites import missing
from tests.support.site import site_with

USER = "nobody"
IDS = pwd.getpwnam(USER)[2:4]
PLANTED = "link made by nobody"


@pytest.fixture
def host(monkeypatch):
    """`vault` is root's alone, and `home` and `home/data` are the user's. Unlike tmp_path, all can enter it."""
    if os.geteuid():
        missing("needs root, to give files to another user")
    # The stand-in for a second user has a group of another name on Debian.
    monkeypatch.setattr(account, "ids_of", lambda user, group: IDS if user else (-1, -1))
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        root.chmod(0o755)
        for folder in ("vault/member", "vault/member.incoming", "etc", "home/data"):
            (root / folder).mkdir(parents=True)
        for file in ("vault/member/key", "vault/password"):
            (root / file).write_text("secret")
        (root / "vault").chmod(0o750)
        for folder in ("home", "home/data"):
            os.chown(root / folder, *IDS)
        before = contents(root / "vault")
        yield root
        assert contents(root / "vault") == before


@pytest.fixture
def site(host):
    paths = {"config_dir": "etc", "ledger": "etc/ledger", "data_dir": "home/data", "install_dir": "releases"}
    return site_with(name="a", service="etcd", user=USER, **{key: f"{host}/{path}" for key, path in paths.items()})


def contents(folder):
    return {
        p: (p.stat().st_uid, p.stat().st_mode, p.is_file() and p.read_bytes()) for p in [folder, *folder.rglob("*")]
    }


def plant(link, target):
    if link.is_dir():
        shutil.rmtree(link)
    link.symlink_to(target)
    os.chown(link, *IDS, follow_symlinks=False)


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


def folder_entry(path):
    return Entry(path, "folder", 0o755, USER, USER)


WORK = {
    "giving the folder": lambda site: files.write(site, [folder_entry(site.data_dir)]),
    "giving one below it": lambda site: files.write(site, [folder_entry(f"{site.data_dir}/member")]),
    "making one below it": lambda site: files.write(site, [folder_entry(f"{site.data_dir}/new/deeper")]),
    "giving the data": lambda site: data.give_to(site.data_dir, USER),
    "setting aside": lambda site: data.set_aside(site.data_dir),
    "deleting": lambda site: files.discard(site.data_dir, "member"),
    "moving into it": lambda site: files.move(site.config_dir, f"{site.data_dir}/moved"),
    "receiving a snapshot": lambda site: recovery._receive(site, [b""], f"{site.data_dir}/{recovery._SNAPSHOT}", ""),
    "a throwaway etcd": lambda site: throwaway.running(site, "/bin/false", site.data_dir).__enter__(),
}


@pytest.mark.parametrize("work", WORK)
def test_root_follows_no_link_in_place_of_the_data_folder(host, site, work):
    plant(host / "home/data", host / "vault")
    with pytest.raises(PermissionError, match=PLANTED) as refusal:
        WORK[work](site)
    assert refusal.value.filename.startswith(site.data_dir)


def test_a_takeover_is_not_undone_through_a_planted_link(host, site, monkeypatch):
    keeper = {"kind": "systemd", "name": "", "label": "", "files": [], "checks": []}
    note = {"keeper": keeper, "paths": [], "data": {"path": site.data_dir, "ids": IDS, "mode": 0o755}, "runs_as": IDS}
    files.replace(site.takeover_note, json.dumps({"format": 1, "trust": "", **note}))
    plant(host / "home/data", host / "vault")
    with pytest.raises(PermissionError, match=PLANTED):
        handover.give_back(site)


def test_roots_own_links_are_followed_but_not_on_to_a_planted_one(host):
    (host / "etc/data").symlink_to("../home/data")
    with custody.pinned(f"{host}/etc/data") as folder:
        assert os.path.samefile(folder, host / "home/data")
    plant(host / "home/data", host / "vault")
    with pytest.raises(PermissionError, match=PLANTED):
        files.discard(f"{host}/etc/data", "member")


def test_a_folder_that_is_swapped_during_the_work_is_still_the_one_worked_in(host):
    with custody.pinned(f"{host}/home/data") as folder:
        (host / "home/data").rename(host / "home/away")
        plant(host / "home/data", host / "vault")
        Path(folder, "written").touch()
    assert os.listdir(host / "home/away") == ["written"]


def test_handing_data_over_gives_away_nothing_that_it_links_to(host, site):
    member = host / "home/data/member"
    member.mkdir()
    (member / "db").touch()
    plant(member / "folder", host / "vault")
    plant(member / "file", host / "vault/password")
    os.link(host / "vault/member/key", member / "second-name")
    data.give_to(site.data_dir, USER)
    assert [path.stat().st_uid for path in (member, member / "db", member / "second-name")] == [IDS[0], IDS[0], 0]


BAIT = {
    "link": lambda path, vault: plant(path, vault / "member/key"),
    "link to a folder": lambda path, vault: plant(path, vault),
    "pipe": lambda path, vault: os.mkfifo(path),
    "second name": lambda path, vault: os.link(vault / "member/key", path),
}


@pytest.mark.parametrize("bait", BAIT)
def test_moving_data_copies_nothing_of_roots(host, site, bait):
    member = host / "home/data/member"
    (member / "wal").mkdir(parents=True)
    (member / "wal/0.wal").write_text("log")
    data.give_to(site.data_dir, USER)
    BAIT[bait](member / "bait", host / "vault")
    (host / "new").mkdir()
    with pytest.raises(PermissionError) as refusal:
        relocate.move(site, site.data_dir, f"{host}/new")
    assert (refusal.value.filename, os.listdir(host / "new")) == (f"{member}/bait", [])


@pytest.mark.parametrize("swapped", ["home/data/member", "home/new"])
def test_data_is_moved_neither_from_nor_to_a_planted_link(host, site, monkeypatch, swapped):
    monkeypatch.setattr(data, "identity", lambda folder: data.Ids())
    for folder in ("home/data/member", "home/new"):
        (host / folder).mkdir()
    plant(host / swapped, host / "vault")
    with pytest.raises(PermissionError, match=PLANTED):
        relocate.move(site, site.data_dir, f"{host}/home/new")


@pytest.mark.parametrize("swapped", ["home/data", "home/new"])
def test_a_folder_that_is_swapped_once_the_data_is_copied_is_not_renamed_in(host, site, monkeypatch, swapped):
    monkeypatch.setattr(data, "identity", lambda folder: data.Ids())
    monkeypatch.setattr(data, "set_aside", lambda folder: plant(host / swapped, host / "vault"))
    for folder in ("home/data/member", "home/new"):
        (host / folder).mkdir()
    with pytest.raises(PermissionError, match=PLANTED):
        relocate.move(site, site.data_dir, f"{host}/home/new")


@pytest.mark.parametrize("bait", ["link", "pipe"])
def test_a_log_or_backup_that_is_no_plain_file_is_not_read(host, site, bait):
    wal = host / "home/data/member/wal"
    wal.mkdir(parents=True)
    BAIT[bait](wal / "0000000000000000-0000000000000000.wal", host / "vault")
    assert "a link or a special file" in data.describe(site).problem
    with pytest.raises(PermissionError, match="a link or a special file"):
        next(store.Folder(str(wal)).read(os.listdir(wal)[0]))


def test_a_throwaway_etcd_runs_as_the_user_and_logs_to_no_file(host, site):
    plant(host / "home/data.log", host / "vault/member/key")
    etcd = program(host / "etcd", 'echo "panic: $(id -u) $(id -G) $(readlink /proc/$$/fd/2)"; exit 2')
    with pytest.raises(Failure) as failure, throwaway.running(site, etcd, site.data_dir):
        pass
    (line,) = failure.value.evidence
    assert line.startswith("panic: {} {} /dev/shm/".format(*IDS))
    assert line.endswith(" (deleted)")


def test_a_restored_database_that_is_a_link_is_not_staged(host, site, monkeypatch):
    monkeypatch.setattr(recovery, "_boot_on_trial", lambda *_: None)
    script = f"cd {site.data_dir}; mkdir -p $0/member/snap; ln -sf {host}/vault/member/key $0/member/snap/db"
    tool = program(host / "etcdutl", script.replace("$0", recovery._PARTIAL))
    empty = hashlib.sha256().hexdigest()
    with pytest.raises(PermissionError, match="a link or a special file"):
        recovery.stage(site, Restoring(tool, folder_entry(site.data_dir), "token", (), None, 0, sha256=empty), [])
    assert os.listdir(site.data_dir) == []


def test_a_link_in_place_of_staged_data_does_not_bring_in_a_folder_of_roots(host, site, monkeypatch):
    monkeypatch.setattr(data, "identity", lambda folder: data.Ids("1"))
    plant(host / f"home/data/{recovery.STAGED_PREFIX}token", host / "vault")
    with pytest.raises(PermissionError, match=PLANTED):
        recovery.activate(site, "token")


def test_a_release_that_only_root_may_run_is_refused_as_under_fapolicyd(host, site):
    os.chmod(etcd := program(host / "etcd", "echo Version: 3.6.0"), 0o744)
    with pytest.raises(Failure, match="does not run as the user nobody") as refusal:
        releases.check_settings(site, [etcd], {}, "3.6.0", None)
    assert "fapolicyd-cli" in refusal.value.remedy


def check_v2(host, site):
    etcd, checker = program(host / "etcd", "echo Version: 3.6.0"), program(host / "etcdutl", "id -u; id -G; exit 1")
    releases.check_settings(site, [etcd], {}, "3.6.0", checker)


def test_the_v2_store_is_checked_with_only_its_owners_rights(host, site):
    with pytest.raises(Failure, match="v2 store") as failure:
        check_v2(host, site)
    assert failure.value.evidence == [*map(str, IDS)]


def test_a_link_to_a_folder_of_roots_does_not_get_the_v2_check_roots_rights(host, site):
    plant(host / "home/data", host / "vault")
    with pytest.raises(PermissionError, match=PLANTED):
        check_v2(host, site)


def linked_through_home(folder):
    plant(folder.parent / "home/link", folder.parent / "etc")
    folder.rmdir()
    folder.symlink_to("home/link")


def writable_by_group(folder):
    os.chown(folder, 0, IDS[1])
    folder.chmod(0o775)


OPENINGS = {
    "owned": lambda folder: os.chown(folder, *IDS),
    "writable by all": lambda folder: folder.chmod(0o777),
    "writable by its group": writable_by_group,
    "linked through its home": linked_through_home,
}


@pytest.fixture(params=OPENINGS)
def open_folder(host, request):
    (host / "open").mkdir()
    OPENINGS[request.param](host / "open")
    return host / "open"


def test_backups_go_in_no_folder_that_the_user_could_swap(site, open_folder):
    site = replace(site, backup_dir=f"{open_folder}/backups")
    with pytest.raises(Failure, match="user nobody can alter"), state.job(site, "take"):
        pass
    assert not (open_folder / "backups").exists()


def test_backups_are_copied_to_no_folder_that_the_user_could_swap(host, site, open_folder, monkeypatch):
    site = replace(site, backup_dir=f"{host}/backups")
    monkeypatch.setattr(
        store, "manifests", lambda place: [SimpleNamespace(id="it", cluster="main", damaged=None, encrypted=False)]
    )
    with pytest.raises(Failure, match="user nobody can alter"):
        copying.copy(site, BackupSettings("main", 1, 1, 1), store.Folder(f"{open_folder}/main"), "it")


def test_rclone_gets_no_configuration_that_the_user_could_swap(site, open_folder):
    (open_folder / "rclone.conf").touch(0o600)
    with pytest.raises(Failure, match="user nobody can alter"):
        store.destination(
            site, BackupSettings("main", 1, 1, 1, to="remote:", rclone_config=f"{open_folder}/rclone.conf")
        )


def test_root_runs_no_etcdctl_that_the_user_could_swap(open_folder):
    program(open_folder / "etcdctl", "")
    with pytest.raises(Failure, match="other than root can alter"):
        etcdctl.tool(Process(1, [f"{open_folder}/etcd"], USER, ""), "etcdctl")


def test_no_program_of_roots_can_be_passed_off_as_etcdctl(host):
    plant(host / "home/etcdctl", program(host / "etc/other-program", ""))
    with pytest.raises(Failure, match="other than root can alter"):
        etcdctl.tool(Process(1, [f"{host}/home/etcd"], USER, ""), "etcdctl")


def test_a_sticky_folder_shields_only_what_root_made_first(host, site, monkeypatch):
    (host / "etc").chmod(0o1777)
    state.claim(site, f"{host}/etc/ours")
    assert (host / "etc/ours").stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(files, "make_folder", lambda path, mode: plant(Path(path), host / "vault"))
    with pytest.raises(Failure, match="user nobody can alter"):
        state.claim(site, f"{host}/etc/theirs")


def test_an_install_folder_that_the_users_group_can_write_is_reported(host):
    group = grp.getgrgid(IDS[1]).gr_name
    assert machine.volume(f"{host}/etc/releases", group).open_folder is None
    writable_by_group(host / "etc")
    assert machine.volume(f"{host}/etc/releases", group).open_folder == f"{host}/etc"


def test_an_install_folder_that_is_reached_through_a_link_of_the_users_is_reported(host):
    plant(host / "home/link", host / "etc")
    assert machine.volume(f"{host}/home/link/releases", USER).open_folder == f"{host}/home"


def test_no_lock_is_taken_through_a_link(host, site):
    for path in (state.lock_path(site), f"{host}/etc/lock"):
        plant(Path(path), host / "vault/member/key")
    with pytest.raises(OSError, match="symbolic links"):
        lock.take(f"{host}/etc/lock", "a run")
    with pytest.raises(OSError, match="symbolic links"):
        state.update(site, lambda known: known)


def take_a_turn_at_the_releases(site):
    with releases._exclusively(site.config_dir):
        pass


@pytest.mark.parametrize("work", [lambda site: state.update(site, lambda known: known), take_a_turn_at_the_releases])
def test_root_waits_for_no_lock_that_another_user_could_hold(host, site, monkeypatch, work):
    modes = []
    monkeypatch.setattr(fcntl, "flock", lambda file, _: modes.append(os.stat(_descriptor(file)).st_mode & 0o777))
    work(site)
    assert modes == [0o600]


def test_a_lock_on_the_releases_that_was_deleted_during_the_wait_is_taken_again(tmp_path, monkeypatch):
    waits = [lambda: None, (tmp_path / ".etcdward.lock").unlink]
    monkeypatch.setattr(fcntl, "flock", lambda *_: waits.pop()())
    with releases._exclusively(str(tmp_path)):
        assert (waits, os.listdir(tmp_path)) == ([], [".etcdward.lock"])
    assert os.listdir(tmp_path) == []


def _descriptor(file):
    return file if isinstance(file, int) else file.fileno()


def test_a_unit_of_a_users_own_is_not_the_member():
    site = site_with(service="etcd")
    ours, theirs = "/system.slice/etcd.service", "/user.slice/user-7.slice/user@7.service/app.slice/etcd.service"
    argv = ["etcd", *(f"--{name}=x" for name in systemd._ALWAYS_GIVEN)]
    assert [bool(systemd.holds(site, Process(1, argv, USER, group))) for group in (ours, theirs)] == [True, False]
    assert not systemd.holds(site, Process(1, ["etcd", "--data-dir=x"], USER, ours))


@pytest.mark.parametrize(("user", "counts"), [(USER, True), ("root", True), ("daemon", False)])
def test_a_process_that_names_the_data_counts_only_if_its_user_has_a_right_to_it(site, user, counts):
    stranger = Process(os.getpid(), ["etcd", f"--data-dir={site.data_dir}"], user, "")
    assert bool(running.using(site, [stranger], site.data_dir)) == counts


@pytest.mark.parametrize(("uid", "counts"), [(0, True), (IDS[0], False)])
def test_only_roots_kubelet_counts(host, monkeypatch, uid, counts):
    command = program(host / "kubelet", "echo; read -r _")
    with subprocess.Popen([command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, user=uid) as kubelet:
        kubelet.stdout.readline()
        with monkeypatch.context() as patch:
            # A lab's kubelet shows in this machine's /proc too.
            patch.setattr(os, "listdir", lambda _: [str(kubelet.pid)])
            assert static_pod.available(site_with(supervisors={"static-pod": [f"{host}/etcd.yaml"]})) == counts


def test_only_what_root_wrote_in_the_journal_is_the_kubelets_word(tmp_path, monkeypatch):
    program(tmp_path / "journalctl", f'echo "$@" >{tmp_path}/asked')
    monkeypatch.setenv("PATH", str(tmp_path))
    output.complaints("etcd", 0)
    assert {"_COMM=kubelet", "_UID=0"} <= set((tmp_path / "asked").read_text().split())
