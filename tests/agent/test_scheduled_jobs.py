"""The processes of the watchdog's scheduled jobs."""

import multiprocessing
import os

from etcdward.agent.backup import store, taking
from etcdward.agent.os import commands, processes
from etcdward.agent.watchdog import schedule
from etcdward.agent.watchdog import scheduled_job as jobs
from etcdward.protocol.backup import BackupSettings, BackupState
from tests.support.site import site_with
from tests.support.waiting import wait_until


def test_a_jobs_programs_end_with_it(tmp_path, monkeypatch):
    pid_file = tmp_path / "pid"
    program = ["sh", "-c", 'echo $$ >"$0.new"; mv "$0.new" "$0"; exec sleep 120', str(pid_file)]
    monkeypatch.setattr(jobs, "run", lambda site, job: commands.attempt(program, 120).returncode)
    monkeypatch.setattr(schedule.state, "read", lambda site: BackupState(BackupSettings("main", 1, 1, 1)))
    monkeypatch.setattr(schedule.state, "recorded_cluster", lambda site: {})
    monkeypatch.setattr(schedule, "due", lambda *_: ["verify"])
    running = schedule.Jobs(site_with(name="a"), print)
    running.tick()
    wait_until(pid_file.exists, "the job's program")
    running.end()
    wait_until(lambda: processes.ended(int(pid_file.read_text())), "the program to end", timeout=30)


def test_encryption_ends_with_a_backup_that_is_killed(tmp_path, monkeypatch):
    """Otherwise it would go on filling the disk through a file that the next backup has deleted."""
    pid_file, age = tmp_path / "age.pid", tmp_path / "age"
    age.write_text('#!/bin/sh\necho $$ >"$0.new"; mv "$0.new" "$0.pid"; exec sleep 120\n')
    age.chmod(0o755)
    (tmp_path / "snapshot").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(taking.contents, "require_room", lambda *_: None)
    arguments = (site_with(name="a"), store.Folder(str(tmp_path)), "snapshot", False, ["age1recipient"])
    backup = multiprocessing.get_context("fork").Process(target=taking._check_and_pack, args=arguments)
    backup.start()
    wait_until(pid_file.exists, "age")
    backup.kill()
    backup.join()
    wait_until(lambda: processes.ended(int(pid_file.read_text())), "age to end", timeout=30)
