"""The member that an agent serves, and where its files are."""

from __future__ import annotations

from types import SimpleNamespace


class Site(SimpleNamespace):
    name: str
    service: str
    address: str
    listen: str | None
    ports: list[int]
    user: str | None
    home: str | None
    folder: str | None
    config_dir: str
    pki_dir: str
    defaults_file: str
    launcher: str
    record: str
    ledger: str
    lock: str
    replaced: str
    probation: str
    first_start: str
    log: str
    # The file that etcd is told to log to, if any.
    log_file: str | None
    pid_file: str
    backup_dir: str
    install_dir: str
    admin_leaf: str
    admin_password: str
    links: list[str]
    # Of the agent's own source.
    agent_digest: str
    # Where the spec wants the data. The ledger says where it is.
    data_dir: str
    require_mount: str | None
    # Each supervisor that could hold the member, with the files that are its alone.
    supervisors: dict[str, list[str]]
