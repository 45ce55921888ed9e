"""The function that carries out each operation. Each takes the site first, and so serves as a method of it."""

from __future__ import annotations

from etcdward.agent import notes, recovery, retiring
from etcdward.agent.adopt import handover, surveying
from etcdward.agent.backup import moving, trial
from etcdward.agent.backup import operations as backups
from etcdward.agent.doctor import examination
from etcdward.agent.etcd import releases
from etcdward.agent.member import (
    auth,
    certificates,
    exits,
    keyspace,
    lifecycle,
    logs,
    maintenance,
    requests,
    transfer,
    usage,
)
from etcdward.agent.observe import ObservingAgent
from etcdward.agent.os import account, files, reach
from etcdward.agent.watchdog import service as watchdog
from etcdward.protocol.operations import Operations
from etcdward.protocol.values import convert


class Agent(ObservingAgent, frozen=True):
    read_secret = files.read_secret
    write_files = files.write
    remove_files = files.remove
    create_account = account.create
    install_release = releases.install
    prune_releases = releases.prune
    check_settings = releases.check_settings
    listen_as_etcd = reach.listen
    dial = reach.dial
    recognise = reach.recognise
    rehearse = lifecycle.rehearse
    start = lifecycle.start
    await_loaded = lifecycle.await_loaded
    await_raft_snapshot = lifecycle.await_raft_snapshot
    repair_service = lifecycle.repair
    stop = lifecycle.stop
    stop_replaced = lifecycle.stop_replaced
    set_aside = lifecycle.set_aside
    retire = retiring.retire
    exit_was_fatal = exits.was_fatal
    explain_log = logs.explain
    read_log = logs.read
    add_learner = requests.add_learner
    promote_learner = requests.promote
    remove_member = requests.remove
    update_peer_url = requests.update_peer_url
    move_leader = requests.move_leader
    disarm_alarms = requests.disarm
    enable_downgrade = requests.enable_downgrade
    cancel_downgrade = requests.cancel_downgrade
    run_etcdctl = requests.run_for_user
    compact = keyspace.compact
    defragment = keyspace.defragment
    hash_keys = keyspace.hash_keys
    read_prefix = transfer.read_prefix
    read_history = transfer.read_history
    put_unchanged = transfer.put_unchanged
    measure_usage = usage.measure
    note_issued = notes.note_issued
    read_commands = notes.read_commands
    note_commands = notes.note_commands
    read_progress = maintenance.progress
    run_command = maintenance.run_command
    reboot = maintenance.reboot
    leave = retiring.leave
    replace_certificates = certificates.try_out
    read_auth = auth.read
    change_auth = auth.change
    install_watchdog = watchdog.install
    remove_watchdog = watchdog.remove
    pause_watchdog = watchdog.pause
    take_backup = backups.now
    configure_backups = backups.configure
    move_backups = moving.move
    list_backups = backups.catalog
    copy_backup = backups.copy
    verify_backup = backups.verify
    try_snapshot = trial.try_upload
    send_backup = backups.send
    send_segments = backups.send_segments
    send_ca_copy = backups.send_authority
    read_survivor = recovery.read_survivor
    discard_reading = recovery.discard_reading
    stage_data = recovery.stage
    activate_data = recovery.activate
    survey = surveying.every_etcd
    read_keys = surveying.keys_of
    note_old_service = handover.write_note
    take_over = handover.take
    give_back = handover.give_back
    finish_takeover = handover.finish
    clock = examination.clock
    read_counters = examination.read_counters
    examine = examination.examine
    hash_keys_as_peer = examination.hash_keys


def agent_at(site: dict[str, object]) -> Operations:
    agent: Agent = convert(site, Agent)
    return agent
