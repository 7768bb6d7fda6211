import random

import pytest
from support import tiny

from sortsweep.config.validation import is_section, known_keys
from sortsweep.store.keys import window_keys
from sortsweep.tasks.seeding import CPU
from sortsweep.training.runtime import Runtime, choose_runtime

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
    "curriculum.control": [False, True],
    "evaluation.validation": [10, 20],
    "evaluation.per_pixel": [1, 2],
    "evaluation.seed": [0, 1],
}
LISTED = {
    "curriculum.lambdas": [[1, 0.1, 1e-4], [1, 0.2, 1e-4]],
    "curriculum.iterations": [1, 2],
    "curriculum.lrs": [[1, 1, 1], [1, 2, 1]],
    "curriculum.planned": [[2, 2, 2], [2, 2, 3]],
}
CODE = ("model.factory", "model.source", "model.args", "model.files")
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
    assert fields - {"evaluation.test", "task.data", "task.data_sha256", "model.init"} == set(VALUES) | set(LISTED)
    rng = random.Random(0)
    for _ in range(5):
        base = {key: rng.choice(values) for key, values in VALUES.items()} | {"model.init": "a"}
        for key, (a, b) in VALUES.items():
            where = base | NEEDS.get(key, {})
            if key.startswith("model.") and key not in CODE:
                where = {name: value for name, value in where.items() if name not in CODE}
            assert keys(where | {key: a})[-1] != keys(where | {key: b})[-1], key
    first, moved, other = (keys({"task.data": name, "task.data_sha256": c * 64}) for name, c in ("aa", "ba", "ab"))
    assert first == moved != other
    for key, (a, b) in LISTED.items():
        assert keys({key: a})[-1] != keys({key: b})[-1], key


def test_keys_follow_the_windows_and_not_their_spelling():
    assert keys({"curriculum": {"windows": 3, "total_iterations": 6}}) == keys({})
    same = [a == b for a, b in zip(keys({}), keys({"curriculum.lambdas.1": 0.1}), strict=True)]
    assert same == [True, True, False, False]


@pytest.mark.parametrize(("lr_schedule", "shared"), [("restart", 3), ("hold", 3), ("single", 1)])
def test_a_longer_last_window_changes_the_others_only_under_a_single_decay(lr_schedule, shared):
    short, long = (keys({"training.lr_schedule": lr_schedule, "curriculum.iterations": [2, 2, n]}) for n in (2, 9))
    assert len(set(short) & set(long)) == shared


def test_the_runtime_is_in_the_key():
    runtimes = [Runtime(CPU), Runtime(CPU, 2), Runtime(CPU, 1, True), Runtime(type(CPU)("cuda"))]
    assert len({window_keys(tiny(), runtime.identity())[-1] for runtime in runtimes}) == 4


@pytest.mark.parametrize("key", ["model.factory", "training.optimizer"])
def test_an_edit_to_installed_code_changes_the_key(tmp_path, monkeypatch, key):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "nets_package").mkdir()
    (tmp_path / "nets_package/__init__.py").touch()
    before = keys({key: "nets_package.models:build"})
    (tmp_path / "nets_package/helpers.py").write_text("WIDTH = 3")
    assert keys({key: "nets_package.models:build"})[-1] != before[-1]
