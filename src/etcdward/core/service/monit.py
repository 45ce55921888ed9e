"""The monit check of a member. It only reports to the init script, which knows whether a restart is wanted."""

from urllib.parse import quote

from etcdward.core.record import RunConfig
from etcdward.core.service.launcher import HEADER
from etcdward.spec.layout import layout_of, leaf_files
from etcdward.spec.model import Member

# The one path that answers through lost quorum, an alarm and a defragmentation.
DEFAULT_PATH = "/metrics"
_ON_METRICS_PORT = ("metrics", "health", "livez", "readyz")


def path_of(member: Member) -> str:
    return member.monit_path or DEFAULT_PATH


def check(config: RunConfig, script: str) -> str:
    member = config.member
    # Through sh, or the script would be a second process named etcd.
    run = f"/bin/sh {script}"
    on_failure = "alert" if member.watchdog else f'exec "{run} unhang" repeat every 3 cycles'
    return f"""{HEADER}
check process "{_name(member)}" with pidfile "{layout_of(member).pid_file}"
  start program = "{run} launch" with timeout 5 seconds
  stop program = "{run} stop" with timeout 70 seconds
  # Not monit's own restart, which would undo a deliberate stop.
  if does not exist then exec "{run} revive" repeat every 1 cycles
  if failed {_http_test(config)}
    for 3 cycles then {on_failure}
"""


def _name(member: Member) -> str:
    """monit gives the host's name to a check of its own, and refuses a second one of that name."""
    named_as_host = member.service in (member.name, member.address.partition(".")[0])
    return f"{member.service}_member" if named_as_host else member.service


def _http_test(config: RunConfig) -> str:
    member, path = config.member, path_of(config.member)
    request = f'request "{quote(path, safe="/?&=%+,:")}"'
    if path.partition("?")[0].lstrip("/").partition("/")[0] in _ON_METRICS_PORT:
        port = member.metrics_port
    elif not config.flag("cert-file"):
        port = member.client_port
    elif member.plaintext_port:
        port = member.plaintext_port
    else:
        # The test asks only whether our own process answers, on loopback; an external certificate may not name that.
        tls = f'with ssl options {{ verify: disable, clientpemfile: "{leaf_files(member)["admin"].key}" }}'
        return f"host 127.0.0.1 port {member.client_port} protocol https {request} {tls}"
    return f"host 127.0.0.1 port {port} protocol http {request}"
