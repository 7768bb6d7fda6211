"""What sortsweep takes from other packages."""

import ast
import importlib
import importlib.metadata
import re
import sys
import tomllib
from functools import reduce

import pytest
from support import ROOT

from sortsweep.utils import private_apis

SOURCES = {path: ast.parse(path.read_bytes()) for path in (ROOT / "sortsweep").rglob("*.py")}
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (".".join(filter(None, [getattr(node, "module", None), name.name])) for name in node.names)


@pytest.mark.parametrize(("module", "name"), [(m, name) for m, names in private_apis.NAMES.items() for name in names])
def test_each_private_name_is_still_there(module, name):
    assert (
        reduce(lambda owner, part: getattr(owner, part, ...), name.split("."), importlib.import_module(module)) != ...
    )


def test_ray_still_takes_its_private_options(tmp_path):
    import inspect

    import ray

    assert [name for name in private_apis.ray_init_options(tmp_path) if name not in inspect.getsource(ray.init)] == []


def test_no_other_module_uses_a_private_name():
    found = {name for tree in SOURCES.values() for name in imported(tree) if re.search(r"\._[a-z]", name)}
    for node in (node for tree in SOURCES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
            found.add(ast.unparse(node))
        elif isinstance(node, ast.keyword) and re.match(r"_[a-z]", node.arg or ""):
            found.add(node.arg)
    foreign = {name for name in found if not name.startswith(("self.", "super()."))}
    assert foreign == {"torch._dynamo", "os._exit"}


def test_what_is_imported_is_declared_at_the_tested_version():
    pins = dict(re.fullmatch(r"([\w.]+)(?:\[\w+\])?==(\d+\.\d+\.)\*", line).groups() for line in DEPENDENCIES)
    packages = {name.partition(".")[0] for tree in SOURCES.values() for name in imported(tree)}
    names = {"PIL": "pillow", "ruamel": "ruamel.yaml"}
    assert {names.get(name, name) for name in packages - {*sys.stdlib_module_names, "sortsweep"}} <= set(pins)
    assert [name for name, pin in pins.items() if not importlib.metadata.version(name).startswith(pin)] == []


def test_no_module_has_a_standard_modules_name():
    assert {name for path in SOURCES for name in (path.stem, path.parent.name)} & sys.stdlib_module_names == set()
