"""The watchdog's journal, jobs and readers."""

import json

import pytest

from etcdward.agent.os import processes
from etcdward.agent.watchdog import inspection, journal
from etcdward.agent.watchdog.jobs import Jobs
from etcdward.agent.watchdog.journal import Journal
from etcdward.agent.watchdog.places import Places
from etcdward.agent.watchdog.remedies import was_removed
from etcdward.agent.watchdog.sensing import read_metrics
from tests.support.site import site_with
from tests.support.waiting import wait_until


def saved(written, path):
    return wait_until(lambda: written.save() or Journal(str(path)).events == written.events, "the journal")


def test_the_journal_keeps_only_its_latest_events(tmp_path):
    written = Journal(str(path := tmp_path / "journal.json"))
    for number in range(1000):
        written.note("failed", "well", str(number))
    saved(written, path)
    assert [event.message for event in written.events] == [str(n) for n in range(1000 - journal.KEPT, 1000)]


def test_what_the_disk_refuses_still_counts_and_is_written_later(tmp_path):
    written = Journal(str(path := tmp_path / "absent/journal.json"))
    written.spend("restart")
    written.note("restart", "frozen", "")
    written.save()
    path.parent.mkdir()
    saved(written, path)
    assert Journal(str(path)).acts == written.acts != []


@pytest.mark.parametrize("text", ["", "{", "[]", '{"format": 2, "acts": 1}'])
def test_a_damaged_or_newer_journal_does_not_stop_the_watchdog(tmp_path, text):
    (tmp_path / "journal.json").write_text(text)
    assert Journal(str(tmp_path / "journal.json")).acts == []


def test_a_pause_ends_by_itself(tmp_path):
    places = Places(site_with(config_dir=str(tmp_path), lock="", service="etcd", folder=str(tmp_path)))
    (tmp_path / "watchdog").mkdir()
    for until, expected in ((1e10, True), (1e9, False)):
        (tmp_path / "watchdog/pause.json").write_text(json.dumps({"format": 1, "until": until}))
        assert bool(inspection.paused(places)) == expected


def test_an_overdue_job_is_killed_with_its_children_and_failures_are_told(tmp_path):
    jobs, note = Jobs(), tmp_path / "child"
    jobs.start("slow", ["sh", "-c", 'sleep 600 & echo $! >"$NOTE"; wait'], {"NOTE": str(note)}, 0)
    child = int(wait_until(lambda: note.exists() and note.read_text(), "the job to start"))
    assert jobs.tend() == ["slow ran out of time and was killed"]
    wait_until(lambda: processes.ended(child), "its child to end")
    jobs.start("bad", ["sh", "-c", "exit 3"], {}, 600)
    assert wait_until(jobs.tend, "the job to end") == ["bad failed with status 3"]


@pytest.mark.parametrize(
    ("lines", "occupied"),
    [
        (["etcd_disk_defrag_inflight 0"], False),
        (["etcd_disk_defrag_inflight 1"], True),
        (["etcd_disk_defrag_inflight 0", "etcd_server_snapshot_apply_in_progress_total 1"], True),
        (["etcd_disk_defrag_inflight 0", 'etcd_network_snapshot_receive_inflights_total{From="a1"} 1'], True),
        ([], None),
    ],
)
def test_metrics_say_whether_the_member_is_occupied(lines, occupied):
    found = read_metrics("\n".join(["# HELP", *lines, "etcd_server_proposals_applied_total 1.2e+06", ""]))
    assert (found["occupied"], found["applied"]) == (occupied, 1_200_000)


def test_only_the_last_run_in_the_log_shows_a_removal():
    removed, started = "the member has been permanently removed from the cluster", "starting an etcd server"
    assert was_removed([started, removed])
    assert not was_removed([removed, started])
