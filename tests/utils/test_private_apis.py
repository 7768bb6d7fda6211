"""sortsweep declares the packages that it imports, and uses their private names in one module only."""

import ast
import importlib
import importlib.metadata
import re
import sqlite3
import sys
import tomllib
from contextlib import closing
from operator import attrgetter

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import ROOT

from sortsweep.engine.cluster import LOOPBACK_ONLY, QUIET
from sortsweep.utils import private_apis
from sortsweep.utils.files import sqlite_uri
from sortsweep.utils.process import temporary_environment

SOURCES = {path: ast.parse(path.read_bytes()) for path in (ROOT / "sortsweep").rglob("*.py")}
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
PRIVATE_NAMES = [(module, name) for module, names in private_apis.NAMES.items() for name in names]


@pytest.fixture(autouse=True)
def ray_settings():
    with temporary_environment(QUIET | LOOPBACK_ONLY):  # Ray reads these when it is imported, and later tests start it.
        yield
    private_apis._warn_once.cache_clear()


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
    assert list(private_apis.ray_init_options(tmp_path)) == ["_node_ip_address", "_temp_dir"]


def test_ray_still_has_its_command():
    [command] = importlib.metadata.entry_points(group="console_scripts", name="ray")
    assert private_apis.ray_command("status")[1:] == ["-m", command.module, "status"]


def test_only_the_documented_methods_of_optunas_storage_are_used():
    from optuna.storages import BaseStorage

    attributes = [node for node in source_nodes() if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if ast.unparse(node.value) == "self._storage"}
    assert "create_new_trial" in used
    assert [name for name in used if not getattr(BaseStorage, name).__doc__] == []


def test_names_that_are_gone_cost_one_warning_each(monkeypatch, caplog, tmp_path):
    import ray

    moved = {f"sortsweep.moved_{index}": names for index, names in enumerate(private_apis.NAMES.values())}
    monkeypatch.setattr(private_apis, "NAMES", moved)
    monkeypatch.setattr(ray, "init", source_nodes)
    monkeypatch.chdir(tmp_path)
    with private_apis.disable_ray_sigterm_handlers(), private_apis.hide_password_from_ray():
        assert private_apis.ray_init_options(tmp_path) == {}
    with private_apis.ray_on_loopback(), private_apis.without_ray_monitors():
        assert private_apis.tune_result_keys() == set()
    for _ in range(2):
        private_apis.reread_ray_settings()
        private_apis.forget_artifact_folders()
        assert not private_apis.mlflow_needs_migration("any")
        assert private_apis.known_compiler_options({"compile_threads": 1}) == {}
        assert private_apis.compiler_error() is Exception

    private_apis.create_mlflow_schema(sqlite_uri(tmp_path / "mlflow.db"), tmp_path.as_uri())
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        for table, column in private_apis.MLFLOW_PATH_COLUMNS.items():
            database.execute(f"SELECT {column} FROM {table}")
    with closing(sqlite3.connect(":memory:")) as without_tables:
        private_apis.move_mlflow_artifacts(without_tables, tmp_path.as_uri())

    warnings = [record.message for record in caplog.records if record.name == "sortsweep"]
    # Two more warnings are about the options of `ray.init`, and one is about MLflow's table.
    assert len(set(warnings)) == len(warnings) == len(PRIVATE_NAMES) + 3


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
    assert outside_their_class == {"os._exit"}


def pinned_in(file_name):
    """Return the versions in a constraints file, by the packages' names in lower case."""
    pins = [line.split("==") for line in (ROOT / file_name).read_text().splitlines() if not line.startswith("#")]
    return {name.lower(): Version(version) for name, version in pins}


def test_the_lower_bounds_are_the_oldest_tested_versions():
    requirements = [Requirement(text) for text in DEPENDENCIES]
    bounds = {each.name: Version(str(each.specifier).removeprefix(">=")) for each in requirements}
    assert bounds == pinned_in("constraints-oldest.txt")
    usual = pinned_in("constraints.txt")
    assert [name for name, bound in bounds.items() if usual[name] < bound] == []


def test_what_is_imported_is_declared():
    declared = {Requirement(text).name for text in DEPENDENCIES}
    packages = {name.partition(".")[0] for name in imported_names()}
    # IPython is imported only by a process that is already running in it.
    # Each of the other two is imported only by its own module in `integrations/`.
    third_party = packages - {*sys.stdlib_module_names, "sortsweep", "IPython", "lightning", "transformers"}
    distribution_names = {"PIL": "pillow", "ruamel": "ruamel.yaml", "pydantic_core": "pydantic"}
    assert {distribution_names.get(package, package) for package in third_party} <= declared


def test_no_module_has_a_standard_modules_name():
    module_names = {path.stem for path in SOURCES}
    package_names = {path.parent.name for path in SOURCES}
    assert (module_names | package_names) & sys.stdlib_module_names == set()
