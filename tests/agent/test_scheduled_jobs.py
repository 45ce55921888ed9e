"""The processes of the watchdog's scheduled jobs."""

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
