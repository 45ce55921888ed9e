"""The Salt state and the Ansible module, found as those programs find them. tests/loopback runs the real ones."""

import importlib.util
import runpy
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import etcdward

ROOT = Path(etcdward.__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_BASIC = "ansible.module_utils.basic"


def salt_states(test=False):
    """Each function by the name that a state file gives it."""
    states = {}
    for package in PROJECT["entry-points"]["salt.loader"].values():
        for file in Path(importlib.import_module(package).__file__).parent.glob("states/*.py"):
            spec = importlib.util.spec_from_file_location(file.stem, file)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            module.__opts__ = {"test": test}
            own = {name: v for name, v in vars(module).items() if getattr(v, "__module__", None) == file.stem}
            states |= {f"{module.__virtual__()}.{name}": own[name] for name in own if not name.startswith("_")}
    return states


class _AnsibleModule:
    """Without `given`, it stops once it has been told the options."""

    def __init__(self, given, check_mode):
        self._given, self.check_mode, self._diff = given, check_mode, True

    def __call__(self, argument_spec, supports_check_mode=False):
        self.options, self.supports_check_mode = argument_spec, supports_check_mode
        if self._given is None:
            sys.exit()
        self.params = {name: option.get("default") for name, option in argument_spec.items()} | self._given
        return self

    def warn(self, _):
        pass

    def exit_json(self, **result):
        self.result = {"failed": False, **result}
        sys.exit()

    def fail_json(self, **result):
        self.exit_json(failed=True, **result)


def ansible_module(given=None, check_mode=False):
    """Run `etcdward.etcd.cluster` under a stand-in for Ansible, and return the stand-in."""
    module = _AnsibleModule(given, check_mode)
    basic = SimpleNamespace(AnsibleModule=module, missing_required_lib=str)
    # Not mock.patch.dict, which would also unload all that the module imports.
    sys.modules[_BASIC] = basic
    try:
        with suppress(SystemExit):
            runpy.run_module("ansible_collections.etcdward.etcd.plugins.modules.cluster", run_name="__main__")
    finally:
        del sys.modules[_BASIC]
    return module
