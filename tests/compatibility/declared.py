"""The public surface that can be read without running etcd. Each function yields pins."""

import ast
import builtins
import importlib
import inspect
import json
import re
import sys
import typing
from collections.abc import Generator, Iterator

import click
import msgspec
import msgspec.inspect as types
from click.testing import CliRunner

import etcdward
from tests.compatibility.integrations import PROJECT, ROOT, ansible_module, salt_states
from tests.compatibility.internals import internal_class

SMALLEST_SPEC = """
name = "test"
etcd = { version = "3.5.30" }
members.a = { address = "127.0.0.1", supervisor = "process", folder = "members" }
"""


def _command_line():
    module = importlib.import_module(PROJECT["scripts"]["etcdward"].partition(":")[0])
    groups = (value for value in vars(module).values() if isinstance(value, click.Group))
    return next(group for group in groups if "apply" in group.list_commands(click.Context(group)))


def commands(command=None, words="etcdward", parent=None):
    command = command or _command_line()
    context = click.Context(command, parent, **command.context_settings)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    named = [(f"argument {number}", each) for number, each in enumerate(arguments, 1)]
    options = [each for each in command.get_params(context) if each not in arguments]
    named += [(flag, each) for each in options for flag in (*each.opts, *each.secondary_opts)]
    yield f"{words} requires", [name for name, each in named if each.required]
    for name, parameter in named:
        yield from _parameter(f"{words} {name}", parameter.to_info_dict())
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{words} {name}", context)


def _parameter(name, info):
    kind = info["type"]
    yield f"{name} is", "flag" if info.get("is_flag") else kind["param_type"].removesuffix("Range").lower()
    if info["multiple"] or info["nargs"] == -1:
        yield f"{name} takes several", True
    # The default of --file is not click's to know; the tour relies on it instead.
    if info["default"] not in (None, False) and "--file" not in info["opts"]:
        yield f"{name} default", info["default"]
    if kind["param_type"].startswith(("Int", "Float")):
        yield from _bounds(name, kind.get("min"), kind.get("max"))
    for choice in kind.get("choices", ()):
        yield f"{name} accepts {choice}", True


def _bounds(name, least, most):
    yield f"{name} minimum", float("-inf") if least is None else least
    yield f"{name} maximum", float("inf") if most is None else most


def spec_keys():
    schema = json.loads(CliRunner().invoke(_command_line(), ["schema"]).stdout)

    def walk(path, node):
        if "default" in node and node["default"] not in (None, {}, []):
            yield f"{path} default", node["default"]
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        if "type" in node and node["type"] != "null":
            yield f"{path} accepts {node['type']}", True
        if node.get("type") in ("integer", "number"):
            yield from _bounds(path, node.get("minimum"), node.get("maximum"))
        if "properties" in node:
            yield f"{path} requires", sorted(node.get("required", ()))
        for choice in node.get("enum", ()):
            yield f"{path} accepts {json.dumps(choice)}", True
        inner = [(path, each) for each in node.get("anyOf", ())]
        inner += [(f"{path}.{key}", each) for key, each in node.get("properties", {}).items()]
        inner += [(f"{path}[]", node.get("items")), (f"{path}.*", node.get("additionalProperties"))]
        for inner_path, each in inner:
            if isinstance(each, dict):
                yield from walk(inner_path, each)

    return walk("spec", schema)


def _methods():
    """Not the constructor, whose arguments are not exported."""
    names = [name for name in dir(etcdward.Cluster) if not name.startswith("_")]
    return {f"Cluster.{name}": m for name in names if callable(m := getattr(etcdward.Cluster, name))}


def _signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name} requires", [each.name for each in parameters if each.default is each.empty]
    for position, each in enumerate(parameters, 1):
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}({each.name}) position", position
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name}({each.name}) by keyword", True
        if each.default is not each.empty:
            yield f"{name}({each.name}) default", json.loads(json.dumps(each.default))


def python_api():
    for name, method in _methods().items():
        yield from _signature(name, method)
        if isinstance(inspect.getattr_static(etcdward.Cluster, name.partition(".")[2]), (classmethod, staticmethod)):
            yield f"{name} needs no instance", True
    yield "etcdward.__version__", bool(etcdward.__version__)
    for name in etcdward.__all__:
        yield f"etcdward.{name}", True
        if issubclass(exported := getattr(etcdward, name), Exception):
            yield from _exception(name, exported)


def _exception(name, exception):
    yield f"{name}.exit_code", exception.exit_code
    yield f"{name}.kind", exception.kind
    for base in exception.__mro__[1:-2]:
        if base.__name__ in etcdward.__all__ or hasattr(builtins, base.__name__):
            yield f"{name} is caught as {base.__name__}", True


def _returned(method):
    """Its annotation may name what only a type checker imports."""
    module = sys.modules[method.__module__]
    names = dict(vars(module))
    for block in ast.parse(inspect.getsource(module)).body:
        if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test):
            exec(ast.unparse(block.body), names)
    return typing.get_type_hints(method, names)["return"]


def results():
    """These are also the fields of the JSON output. An exported type is spelled out once, under its own name."""
    exported = {getattr(etcdward, name): name for name in etcdward.__all__}

    def walk(path, kind, top=False):
        if isinstance(kind, types.StructType) and kind.cls in exported and not top:
            yield f"{path} may be {exported[kind.cls]}", True
        elif isinstance(kind, types.StructType):
            for field in kind.fields:
                if field.encode_name != field.name:
                    yield f"{path}.{field.name} in JSON", field.encode_name
                yield from walk(f"{path}.{field.name}", field.type)
        elif isinstance(kind, types.UnionType):
            for each in kind.types:
                yield from walk(path, each)
        elif isinstance(kind, types.CollectionType):
            yield from walk(f"{path}[]", kind.item_type)
        elif isinstance(kind, types.DictType):
            yield from walk(f"{path}.*", kind.value_type)
        elif isinstance(kind, types.LiteralType):
            yield f"{path} may be str", all(isinstance(value, str) for value in kind.values)
            yield from ((f"{path} may be {json.dumps(value)}", True) for value in kind.values)
        elif isinstance(kind, types.Metadata):
            yield from walk(path, kind.type)
        else:
            yield f"{path} may be {type(kind).__name__.removesuffix('Type').lower()}", True

    for struct, name in exported.items():
        if issubclass(struct, msgspec.Struct):
            yield from walk(name, types.type_info(struct), top=True)
    for name, method in _methods().items():
        path, returned = f"{name}()", _returned(method)
        if typing.get_origin(returned) in (Generator, Iterator):
            path, returned = f"next({path})", typing.get_args(returned)[0]
        if returned is not typing.Self:
            yield from walk(path, types.type_info(returned))


def actions():
    """No cluster needs every step, so these come from the classes. The tour shows that the rule is the real one."""

    def named(step):
        if "describe" in vars(step) or not step.__subclasses__():
            yield step.action(), True
        for kind in step.__subclasses__():
            yield from named(kind)

    for step in internal_class("Step").__subclasses__():
        yield from named(step)


def doctor_codes():
    """`doctor` lists them when it is given one that it does not know, before it contacts any host."""
    try:
        etcdward.Cluster.load(text=SMALLEST_SPEC).doctor(ignore=["no-such-code"])
    except etcdward.UsageError as error:
        listed = max(re.findall(r"(?:[a-z-]+, )+[a-z-]+", str(error)), key=len)
        yield from ((code, True) for code in listed.split(", "))


def salt_state():
    for name, function in salt_states().items():
        yield from _signature(name, function)


def ansible_options():
    module = ansible_module()
    yield "supports check mode", module.supports_check_mode
    yield "requires", [name for name, option in module.options.items() if option.get("required")]
    for name, option in module.options.items():
        yield from ((f"{name} {key}", value) for key, value in option.items() if key != "required")


def watchdog_events():
    """From the manual: some take a failing disk to cause. The tour causes the others."""
    manual = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    for row in re.findall(r"^\| `ETCDWARD_EVENT` \|(.*)", manual, re.MULTILINE):
        yield from ((event, True) for event in re.findall(r"`([a-z-]+)`", row))


DECLARED = {
    "commands": commands,
    "spec-keys": spec_keys,
    "python-api": python_api,
    "results": results,
    "actions": actions,
    "doctor-codes": doctor_codes,
    "salt-state": salt_state,
    "ansible-options": ansible_options,
    "watchdog-events": watchdog_events,
}
