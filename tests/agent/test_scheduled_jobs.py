"""The processes of the watchdog's scheduled jobs."""

from etcdward.agent import commands, processes
from etcdward.agent.backup import jobs, schedule
from etcdward.agent.site import Site
from tests.support.waiting import wait_until


def test_a_jobs_programs_end_with_it(tmp_path, monkeypatch):
    pid_file = tmp_path / "pid"
    program = ["sh", "-c", 'echo $$ >"$0.new"; mv "$0.new" "$0"; exec sleep 120', str(pid_file)]
    monkeypatch.setattr(jobs, "run", lambda site, job: commands.attempt(program, 120).returncode)
    monkeypatch.setattr(schedule.state, "read", lambda site: {"settings": True})
    monkeypatch.setattr(schedule.state, "charter", lambda site: {})
    monkeypatch.setattr(schedule, "due", lambda *_: ["verify"])
    running = schedule.Jobs(Site(name="a"), print)
    running.tick()
    wait_until(pid_file.exists, "the job's program")
    running.end()
    wait_until(lambda: processes.ended(int(pid_file.read_text())), "the program to end", timeout=30)
