"""A window's key changes with everything that decides its result, and with nothing else."""

import random

import pytest
import torch
from own_tasks import SHARE, own_recipe
from support import tiny

from sortsweep.config.key_rules import known_keys
from sortsweep.config.loading import load_recipe
from sortsweep.config.markers import is_section
from sortsweep.config.schema import read_recipe
from sortsweep.store.keys import window_keys
from sortsweep.store.version import TRAINING_VERSION
from sortsweep.trainer.runtime import Runtime, choose_runtime
from sortsweep.utils.seeding import CPU

VALUES = {
    "seed": [0, 1],
    "task.length": [4, 5],
    "task.dim": [2, 3],
    "task.mu": [[-1, 1], [0, 1]],
    "task.sigma_min": [1e-4, 1e-3],
    "task.sigma_max": [4, 5],
    "task.direction": [0, 1],
    "task.dtype": ["float32", "float64"],
    "model.stem": ["mlp", "contrast"],
    "model.body": ["transformer", "cnn"],
    "model.head": ["vectors", "rank"],
    "model.norm": ["pre", "post"],
    "model.width": [8, 16],
    "model.layers": [1, 2],
    "model.heads": [1, 2],
    "model.ff_width": [8, 16],
    "model.channels": [2, 4],
    "model.factory": ["a.py:f", "a.py:g"],
    "model.source": ["x = 1", "x = 2"],
    "model.args": [{"a": 1}, {"a": 2}],
    "model.files": [{"b.py": "x = 1"}, {"b.py": "x = 2"}],
    "model.init_sha256": ["a" * 64, "b" * 64],
    "task.factory": ["a.py:f", "a.py:g"],
    "task.source": ["x = 1", "x = 2"],
    "task.args": [{"a": 1}, {"a": 2}],
    "task.files": [{"t.npy": {"path": "t.npy", "sha256": c * 64}} for c in "ab"],
    "training.optimizer_source": ["x = 1", "x = 2"],
    "training.optimizer_files": [{"b.py": "x = 1"}, {"b.py": "x = 2"}],
    "training.loss": ["weighted", "rmse"],
    "training.lr": [0.1, 0.2],
    "training.lr_coupling": [0, 1],
    "training.batch_size": [8, 16],
    "training.sequences": [32, 64],
    "training.reuse_data": [False, True],
    "training.optimizer": ["adam", "torch.optim:Adam"],
    "training.optimizer_args": [{}, {"amsgrad": True}],
    "training.betas": [None, [0.8, 0.9]],
    "training.weight_decay": [0, 0.1],
    "training.keep_optimizer": [False, True],
    "training.lr_schedule": ["restart", "single"],
    "training.warmup": [0.2, 0.5],
    "training.decay": ["cosine", "linear"],
    "training.eps": [1e-8, 1e-9],
    "training.clip": [None, 1],
    "training.compile": ["never", "always"],
    "curriculum.windows": [3, 4],
    "curriculum.start": [1, 2],
    "curriculum.end": [1e-4, 1e-5],
    "curriculum.last_share": [0.3, 0.6],
    "curriculum.curve": [1, 2],
    "curriculum.total_iterations": [30, 40],
    "curriculum.tilt": [1, 2],
    "curriculum.advance_at": [0.5, 0.9],
    "curriculum.advance_on": ["accuracy", "error"],
    "curriculum.replay": [0, 0.5],
    "curriculum.control": [False, True],
    "evaluation.validation": [10, 20],
    "evaluation.per_pixel": [1, 2],
    "evaluation.seed": [0, 1],
    "evaluation.batch_size": [None, 7],
}
"""Two values for each key of a recipe."""

LISTED = {
    "curriculum.total_flops": [1e8, 2e8],
    "curriculum.lambdas": [[1, 0.1, 1e-4], [1, 0.2, 1e-4]],
    "curriculum.iterations": [1, 2],
    "curriculum.lrs": [[1, 1, 1], [1, 2, 1]],
    "curriculum.planned": [[2, 2, 2], [2, 2, 3]],
    "training.warmup_steps": [1, 3],
}
"""The same for the keys that lay out the windows in another way, and so cannot stand beside those above."""

WITH_DIALS = {
    "task.dials": [{"share": {"easy": 0.25, "target": target}} for target in (0.5, 1)],
    "curriculum.dials": [{"share": [easy, 1]} for easy in (0.2, 0.3)],
    "curriculum.steps": [[2, 2], [2, 3]],
    "curriculum.total_steps": [8, 10],
    "curriculum.order": ["easy_first", "random"],
    "training.precision": ["float32", "tf32"],
}
"""The same for the keys of a task with named dials."""

OF_A_LOOP = {f"loop.{key}": VALUES[f"task.{key}"] for key in ("factory", "source", "args", "files")}
OF_A_LOOP["loop.command"] = [["python", "a.py"], ["python", "b.py"]]

CODE = ("model.factory", "model.source", "model.args", "model.files")

# A key counts only where it is used. These are the other settings that it needs for that.
NEEDS = {f"model.{key}": {"model.body": "transformer"} for key in ("heads", "ff_width", "norm")}
NEEDS["model.channels"] = {"model.stem": "contrast"}
NEEDS |= {f"curriculum.{key}": {"curriculum.control": False} for key in ("start", "end", "curve")}
NEEDS |= {f"training.optimizer_{key}": {"training.optimizer": "a.py:A"} for key in ("source", "files")}
NEEDS["training.optimizer_files"] = NEEDS["training.optimizer_files"] | {"training.optimizer_source": "x = 1"}


def keys(overrides):
    recipe = tiny(overrides)
    return window_keys(recipe, choose_runtime(recipe, "cpu", 1).identity())


def test_every_field_of_the_schema_changes_the_last_key():
    fields = {key for key, field in known_keys().items() if not is_section(field) and not key.startswith("sweep")}
    # No window sees the test set, and a file counts by its content.
    not_in_keys = {"evaluation.test", "task.data", "task.data_sha256", "model.init", "loop.folder"}
    assert fields - not_in_keys == set(VALUES) | set(LISTED) | set(WITH_DIALS) | set(OF_A_LOOP)
    rng = random.Random(0)
    for _ in range(5):
        base = {key: rng.choice(values) for key, values in VALUES.items()} | {"model.init": "a"}
        for key, (first, second) in VALUES.items():
            settings = base | NEEDS.get(key, {})
            if key.startswith("model.") and key not in CODE:
                settings = {name: value for name, value in settings.items() if name not in CODE}
            assert keys(settings | {key: first})[-1] != keys(settings | {key: second})[-1], key
    for key, (first, second) in LISTED.items():
        assert keys({key: first})[-1] != keys({key: second})[-1], key


@pytest.mark.parametrize("key", WITH_DIALS)
def test_every_field_for_named_dials_changes_the_last_key(key):
    section, name = key.split(".")
    # A list stands in place of the key that would generate it.
    replaced = {"curriculum.dials": {"windows": None}, "curriculum.steps": {"total_steps": None}}.get(key, {})
    first, second = (own_recipe("", SHARE, **{section: replaced | {name: value}}) for value in WITH_DIALS[key])
    assert window_keys(first, {})[-1] != window_keys(second, {})[-1]


@pytest.mark.parametrize("key", OF_A_LOOP)
def test_every_field_of_a_loop_changes_the_last_key(key):
    name = key.removeprefix("loop.")
    code = {} if name == "command" else {"factory": "a.py:f", "source": ""}
    common = {"task": {"dials": SHARE}, "curriculum": {"windows": 2, "total_steps": 8}}
    first, second = (read_recipe(common | {"loop": code | {name: value}}) for value in OF_A_LOOP[key])
    assert window_keys(first, {})[-1] != window_keys(second, {})[-1]


def test_a_data_file_counts_by_its_content_and_not_by_its_path():
    original = keys({"task.data": "a", "task.data_sha256": "a" * 64})
    moved = keys({"task.data": "b", "task.data_sha256": "a" * 64})
    edited = keys({"task.data": "a", "task.data_sha256": "b" * 64})
    assert original == moved
    assert moved != edited


def test_keys_follow_the_windows_and_not_their_spelling():
    assert keys({"curriculum": {"windows": 3, "total_iterations": 6}}) == keys({})
    same = [a == b for a, b in zip(keys({}), keys({"curriculum.lambdas.1": 0.1}), strict=True)]
    assert same == [True, True, False, False]


@pytest.mark.parametrize(("lr_schedule", "shared"), [("restart", 3), ("hold", 3), ("single", 1)])
def test_a_longer_last_window_changes_the_others_only_under_a_single_decay(lr_schedule, shared):
    short = keys({"training.lr_schedule": lr_schedule, "curriculum.iterations": [2, 2, 2]})
    long = keys({"training.lr_schedule": lr_schedule, "curriculum.iterations": [2, 2, 9]})
    assert len(set(short) & set(long)) == shared


def test_the_runtime_is_in_the_key():
    runtimes = [Runtime(CPU), Runtime(CPU, 2), Runtime(CPU, 1, True), Runtime(torch.device("cuda"))]
    assert len({window_keys(tiny(), runtime.identity())[-1] for runtime in runtimes}) == 4


@pytest.mark.parametrize("key", ["model.factory", "training.optimizer"])
def test_an_edit_to_installed_code_changes_the_key(tmp_path, monkeypatch, key):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "nets_package").mkdir()
    (tmp_path / "nets_package/__init__.py").touch()
    before = keys({key: "nets_package.models:build"})
    (tmp_path / "nets_package/helpers.py").write_text("WIDTH = 3")
    assert keys({key: "nets_package.models:build"})[-1] != before[-1]


CPU_IDENTITY = {"device": "cpu", "threads": 1, "compiled": False, "torch": "2.13.0"}
GPU_IDENTITY = {"device": "cuda", "threads": None, "compiled": True, "torch": "2.13.0+cu130"}


@pytest.mark.skipif(TRAINING_VERSION != 1, reason="a new TRAINING_VERSION changes every key on purpose")
@pytest.mark.parametrize(
    ("overrides", "identity", "salt", "last_key"),
    [
        ({}, CPU_IDENTITY, "", "355c0ecd6258e6c2c985391a4e4e6995"),
        ({}, GPU_IDENTITY, "an owner", "911f064d77cac2b07c6420856e46dfeb"),
        (
            {"model.body": "cnn", "model.stem": "contrast", "model.head": "rank", "task.dtype": "float64", "seed": 3},
            CPU_IDENTITY,
            "",
            "19858680fedfb29657de39dfc161c2a2",
        ),
        (
            {
                "training": {
                    "optimizer": "soap",
                    "optimizer_args": {"precondition_frequency": 5},
                    "keep_optimizer": True,
                    "clip": 1,
                    "lr_schedule": "single",
                    "lr_coupling": 1,
                },
                "curriculum": {"windows": 3, "total_iterations": 30, "advance_at": 0.9},
            },
            CPU_IDENTITY,
            "",
            "07720c493db265e6a5ca35621501dd3f",
        ),
        (
            {
                "model": {"factory": "nets.py:build", "source": "x = 1", "args": {"width": 2}},
                "task": {"factory": "rule.py:build", "source": "y = 2"},
                "training.optimizer": "torch.optim:SGD",
            },
            CPU_IDENTITY,
            "",
            "d59f2b8a47d1f7a28ad00ec7f2640e21",
        ),
        (
            {"task.data": "a.npz", "task.data_sha256": "a" * 64, "model.init": "b", "model.init_sha256": "b" * 64},
            CPU_IDENTITY,
            "",
            "4c535aa706c219876a7e9a55570608fb",
        ),
    ],
)
def test_keys_are_those_that_the_release_3c1c7a7_computed(monkeypatch, overrides, identity, salt, last_key):
    """If this fails, users' stored windows are no longer found. The last key is a hash of all the keys before it."""
    # That release had no USER_CODE_VERSION, and its scores of a user's code are not meant to be found.
    monkeypatch.setattr("sortsweep.store.version.names_user_code", lambda recipe: False)
    recipe, _ = load_recipe({}, overrides)
    assert window_keys(recipe, identity, salt)[-1] == last_key
