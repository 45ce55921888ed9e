"""The Ansible module `etcdward.etcd.cluster`. Ansible finds this collection on Python's path."""

from ansible.module_utils.basic import AnsibleModule, missing_required_lib

DOCUMENTATION = """
module: cluster
short_description: Make an etcd cluster match its etcdward spec
description:
  - Runs C(etcdward apply), or C(etcdward plan) in check mode.
  - etcdward reaches the members itself, so run this once for a cluster, on a host whose Python has etcdward.
requirements: [etcdward]
options:
  path: {description: The spec's file. Relative paths in the spec start at its folder., type: path, required: true}
  content:
    description: The spec's text, in place of the file's. With it, check mode sees a change that is not yet written.
    type: str
  create: {description: Found the cluster if its hosts are blank., type: bool, default: false}
  remove: {description: Members to remove that the spec no longer has., type: list, elements: str, default: []}
  allow_downtime: {description: Allow a step that stops the cluster for a while., type: bool, default: false}
  allow_downgrade: {description: Allow going back to an older version., type: bool, default: false}
  timeout: {description: Seconds to wait for a member to serve., type: float, default: 60}
"""

RETURN = """
steps: {description: The steps that were or would be taken., returned: always, type: list, elements: str}
"""

OPTIONS = {
    "path": {"type": "path", "required": True},
    # A spec's `on_event` or `source` may hold a secret, and Ansible logs a module's arguments.
    "content": {"type": "str", "no_log": True},
    "create": {"type": "bool", "default": False},
    "remove": {"type": "list", "elements": "str", "default": []},
    "allow_downtime": {"type": "bool", "default": False},
    "allow_downgrade": {"type": "bool", "default": False},
    "timeout": {"type": "float", "default": 60},
}


def main() -> None:
    module = AnsibleModule(OPTIONS, supports_check_mode=True)
    try:
        from etcdward.integrations.converge import converge
    except ImportError:
        module.fail_json(msg=missing_required_lib("etcdward"))
    options = dict(module.params)
    report = converge(options.pop("path"), options.pop("content"), dry_run=module.check_mode, **options)
    for warning in report.warnings:
        module.warn(warning)
    diff = {"diff": {"prepared": report.diff}} if report.diff and module._diff else {}
    finish = module.fail_json if report.failed else module.exit_json
    finish(msg=report.message, changed=bool(report.steps), steps=list(report.steps), **diff)


if __name__ == "__main__":
    main()
