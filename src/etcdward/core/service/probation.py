"""The file from which a host's watchdog can put a member back on its earlier settings."""

import msgspec

from etcdward.core.record import Probation
from etcdward.core.service import host
from etcdward.core.service.service import service_files, service_of
from etcdward.protocol.site import Entry
from etcdward.protocol.stored import ProbationFile
from etcdward.spec.layout import layout_of


def probation_file(probation: Probation) -> Entry:
    config, fallback = probation.config, probation.fallback
    tried = {entry.path: entry.text or "" for entry in service_files(config)}
    needs = (fallback.program, *fallback.trust_files)
    both = msgspec.to_builtins(config), msgspec.to_builtins(fallback)
    stored = ProbationFile(*both, probation.until, probation.went_back, tried, needs, service_of(fallback))
    text = msgspec.json.encode(stored).decode() + "\n"
    return host.private_file(fallback.member, layout_of(fallback.member).probation, text)
