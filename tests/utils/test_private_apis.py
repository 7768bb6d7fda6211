"""sortsweep declares the packages that it imports, and uses their private names in one module only."""

import ast
import importlib
import importlib.metadata
import inspect
import re
import sys
import tomllib
from operator import attrgetter

import pytest
from support import ROOT

from sortsweep.utils import private_apis

SOURCES = {path: ast.parse(path.read_bytes()) for path in (ROOT / "sortsweep").rglob("*.py")}
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
PRIVATE_NAMES = [(module, name) for module, names in private_apis.NAMES.items() for name in names]


def source_nodes():
    """Yield every syntax node of the package."""
    for tree in SOURCES.values():
        yield from ast.walk(tree)


def imported_names():
    """Yield the dotted name of everything that the package imports."""
    for node in source_nodes():
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for alias in node.names:
                yield f"{module}.{alias.name}" if module else alias.name


@pytest.mark.parametrize(("module", "name"), PRIVATE_NAMES)
def test_each_private_name_is_still_there(module, name):
    owner_name, _, attribute = name.rpartition(".")
    owner = importlib.import_module(module)
    if owner_name:
        owner = attrgetter(owner_name)(owner)
    assert hasattr(owner, attribute)


def test_ray_still_takes_its_private_options(tmp_path):
    import ray

    source = inspect.getsource(ray.init)
    missing = [name for name in private_apis.ray_init_options(tmp_path) if name not in source]
    assert missing == []


def test_no_other_module_uses_a_private_name():
    private_names = {name for name in imported_names() if re.search(r"\._[a-z]", name)}
    for node in source_nodes():
        if isinstance(node, ast.Attribute) and re.match(r"_[a-z]", node.attr):
            private_names.add(ast.unparse(node))
        elif isinstance(node, ast.keyword) and re.match(r"_[a-z]", node.arg or ""):
            private_names.add(node.arg)
    # A named tuple's public attributes begin with an underscore.
    private_names = {name for name in private_names if not name.endswith(("._fields", "._field_defaults"))}
    outside_their_class = {name for name in private_names if not name.startswith(("self.", "super()."))}
    assert outside_their_class == {"torch._dynamo", "os._exit"}


def test_what_is_imported_is_declared_at_the_tested_version():
    pins = {}
    for requirement in DEPENDENCIES:
        # `ray[tune]==2.61.*` gives the name `ray` and the prefix `2.61.`.
        name, version_prefix = re.fullmatch(r"([\w.]+)(?:\[\w+\])?==(\d+\.\d+\.)\*", requirement).groups()
        pins[name] = version_prefix

    packages = {name.partition(".")[0] for name in imported_names()}
    # IPython is imported only by a process that is already running in it.
    third_party = packages - {*sys.stdlib_module_names, "sortsweep", "IPython"}
    distribution_names = {"PIL": "pillow", "ruamel": "ruamel.yaml", "pydantic_core": "pydantic"}
    assert {distribution_names.get(package, package) for package in third_party} <= set(pins)

    at_another_version = [name for name, pin in pins.items() if not importlib.metadata.version(name).startswith(pin)]
    assert at_another_version == []


def test_no_module_has_a_standard_modules_name():
    module_names = {path.stem for path in SOURCES}
    package_names = {path.parent.name for path in SOURCES}
    assert (module_names | package_names) & sys.stdlib_module_names == set()
