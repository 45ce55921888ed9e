"""The only way in which these tests reach past what is public."""

import importlib
import pkgutil

import etcdward


def internal_class(name, base=object):
    """Found by its name, so that it may move to any module."""
    names = [module.name for module in pkgutil.walk_packages(etcdward.__path__, "etcdward.")]
    modules = [importlib.import_module(each) for each in names if not each.endswith(".__main__")]
    found = {
        value for module in modules if isinstance(value := vars(module).get(name), type) and issubclass(value, base)
    }
    assert len(found) == 1, f"expected one class called {name}, and found {found}"
    return found.pop()
