"""A user's task with datasets."""

import itertools
import multiprocessing
import sys

import numpy as np
import pytest
import torch
from own_tasks import IMPORTS, SHARE, Watcher, own_recipe
from support import tiny, trained

from sortsweep.errors import BadInput
from sortsweep.loop import Paused
from sortsweep.runner.preflight import check_code
from sortsweep.store.windows import MemoryStore, WindowRecord
from sortsweep.trainer import datasets
from sortsweep.trainer.build import build_task
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.scoring import Evaluator
from sortsweep.utils import pacing
from sortsweep.utils.seeding import CPU

NUMBERS = """
class Numbers(torch.utils.data.Dataset):
    def __init__(self, first, count):
        self.first, self.count = first, count
    def __len__(self):
        return self.count
    def __getitem__(self, index):
        return torch.rand(1), self.first + index
class Task:
    train = Numbers(0, 96)
    validation = Numbers(1000, 301)
    test = Numbers(2000, 11)
    difficulty = list(range(96, 0, -1))
    def loss(self, p, t):
        return (p[:, 0] - t / 100).square()
    def metrics(self, p, t):
        return {"count": len(t), "lowest": t.min(), "highest": t.max()}
build = lambda: nn.Linear(1, 1)
"""

PADDED = """
class Task:
    train = validation = test = [(torch.ones(1 + index // 20, 1), index) for index in range(200)]
    difficulty = torch.arange(200)
    def collate(self, items):
        rows = nn.utils.rnn.pad_sequence([row for row, _ in items], batch_first=True)
        return rows, rows * torch.tensor([index for _, index in items])[:, None, None]
    def loss(self, p, t):
        return (p - t).abs()
    def metrics(self, p, t):
        return {"median": t[t > 0].median()}
build = lambda: nn.Linear(1, 1)
"""


@pytest.mark.parametrize("order", ["easy_first", "hard_first", "random"])
def test_a_steps_batch_is_the_paced_one_and_its_augmentation_replays(order):
    recipe = own_recipe(NUMBERS, SHARE, curriculum={"order": order}, seed=3)
    opened = pacing.opening_order(range(96, 0, -1), order, 3)
    batches = list(
        itertools.islice(build_task(recipe.task).training_batches(recipe, {"share": 0.25}, 1, CPU, start=0), 5)
    )
    for step, batch in enumerate(batches):
        assert batch.targets.tolist() == pacing.batch_indices(opened, 0.25, 8, 3, 1, step).tolist()
    assert torch.equal(
        next(build_task(recipe.task).training_batches(recipe, {"share": 0.25}, 1, CPU, start=4)).inputs,
        batches[4].inputs,
    )
    assert not torch.equal(batches[0].inputs, batches[1].inputs)


def test_targets_are_scored_on_whole_datasets_and_windows_on_open_training_examples():
    recipe = own_recipe(NUMBERS, SHARE)
    run = trained(recipe)

    def span(scores):
        return [scores[name] for name in ("count", "lowest", "highest")]

    assert span(run.results[0].metrics) == [301, 1000, 1300]
    assert span(Evaluator(recipe, run.model).test().summary()) == [11, 2000, 2010]
    assert span(run.results[0].window) == [24, 72, 95]
    assert run.results[1].window["highest"] < 96

    maps = WindowRecord.read(run.store, run.keys[1]).picture
    np.testing.assert_allclose(maps.axes["share"], np.linspace(0.25, 1, 9))
    assert maps.scores["lowest"].tolist() == list(range(72, -1, -9))
    assert maps.scores["count"].tolist() == [24] + [9] * 8


@pytest.mark.parametrize("room", [0, 2**20])
def test_rows_that_are_padded_by_batch_are_scored_as_one_split(monkeypatch, room):
    monkeypatch.setattr(datasets, "_MAX_LOADED_BYTES", room)
    recipe = own_recipe(f"{PADDED}# {room}", SHARE)
    values = [index for index in range(1, 200) for _ in range(1 + index // 20)]
    assert trained(recipe).results[-1].metrics["median"] == np.median(values)


@pytest.mark.parametrize(
    ("old", "new", "dials", "cause"),
    [
        ("", "", {"size": {"easy": 1, "target": 2}}, "size: nothing receives this dial"),
        ("range(96, 0, -1)", "range(5)", SHARE, r"shape \(5,\), but `train` has 96"),
        ("list(range(96, 0, -1))", "[np.nan] * 96", SHARE, "nan for example 0"),
        ("Numbers(2000, 11)", "[]", SHARE, "`test` is empty"),
        ("Numbers(2000, 11)", "torch.utils.data.DataLoader([1])", SHARE, "`test` is a DataLoader"),
        ("torch.rand(1), self.first + index", "{'x': 1}", SHARE, r"a pair \(inputs, targets\)"),
        ("torch.rand(1)", "torch.rand(index)", SHARE, "default `collate`"),
    ],
)
def test_wrong_datasets_are_refused_with_the_cause(old, new, dials, cause):
    with pytest.raises(BadInput, match=cause):
        check_code([own_recipe(NUMBERS.replace(old, new), dials)])


def test_datasets_without_dials_are_told_to_name_the_share():
    recipe = tiny({"task.factory": "own.py:Task", "task.source": IMPORTS + NUMBERS})
    with pytest.raises(BadInput, match=r"for datasets \{share"):
        check_code([recipe])


@pytest.mark.parametrize("subset", [False, True])
def test_random_transforms_give_the_same_scores_at_any_chunk_size(monkeypatch, subset):
    source = NUMBERS
    if subset:  # A subset is read through `__getitems__`.
        source = source.replace("Numbers(1000, 301)", "torch.utils.data.Subset(Numbers(1000, 301), range(300))")

    def loss(chunk_size):
        recipe = own_recipe(source, SHARE, evaluation={"batch_size": chunk_size})
        return Evaluator(recipe, lambda inputs: 100 * inputs).validation().averages["loss"]

    in_memory = loss(None)
    monkeypatch.setattr(datasets, "_MAX_LOADED_BYTES", 0)
    assert loss(7) == loss(50) == in_memory


AUGMENTED = """
import collections
class Noisy(torch.utils.data.Dataset):
    rng = np.random.default_rng(0)
    def __len__(self):
        return 64
    def __getitem__(self, index):
        return torch.rand(1) + np.random.rand(), index / 64
class Task:
    train = Noisy()
    validation = test = [(torch.ones(1), 1.0)] * 8
    def collate(self, items, size):
        inputs, targets = torch.utils.data.default_collate(items)
        return inputs + size * torch.randn_like(inputs), targets
    def loss(self, p, t, size):
        return size * (p[:, 0] - t[0]).square()
build = lambda: nn.Sequential(nn.Linear(1, 8), nn.Dropout(), nn.Linear(8, 1))
"""
NEEDS_FORK = pytest.mark.skipif(sys.platform != "linux", reason="workers are used only on Linux")


class WorkerCounter(Watcher):
    most = 0

    def heartbeat(self, steps):
        self.most = max(self.most, len(multiprocessing.active_children()))
        return super().heartbeat(steps)


@NEEDS_FORK
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("changes", "uses_workers"),
    [
        ({}, True),
        ({"np.random.rand()": "self.rng.random()"}, False),
        ({"inputs, targets =": "self.kept = size; inputs, targets =", "size * (p": "self.kept * (p"}, False),
        ({"(inputs), targets": "(inputs), collections.namedtuple('Local', 'y')(targets)"}, False),
    ],
    ids=["plain", "own generator", "kept dial", "batch that cannot be pickled"],
)
def test_the_number_of_workers_changes_no_result(monkeypatch, changes, uses_workers):
    source = AUGMENTED
    for old, new in changes.items():
        assert old in source
        source = source.replace(old, new)
    losses = set()
    for threads, slow_seconds, workers in [(1, np.inf, 0), (1, 0, 1), (3, np.inf, 2)]:
        monkeypatch.setattr(datasets, "_SLOW_BATCH_SECONDS", slow_seconds)
        recipe = own_recipe(f"{source}# {workers}", curriculum={"replay": 0.5})
        counter = WorkerCounter()
        results = CurriculumRun(recipe, Runtime(CPU, threads), MemoryStore(), counter).run()
        losses.add(results[-1].metrics["loss"])
        assert counter.most == workers * uses_workers
        assert not multiprocessing.active_children()
    assert len(losses) == 1


@NEEDS_FORK
def test_a_training_that_workers_have_read_ahead_of_resumes_exactly():
    recipe = own_recipe(AUGMENTED)
    store = MemoryStore()
    with pytest.raises(Paused):
        CurriculumRun(recipe, Runtime(CPU, 2), store, Watcher(6)).run()
    assert not multiprocessing.active_children()
    resumed = CurriculumRun(recipe, Runtime(CPU, 2), store).run()
    assert resumed[-1].metrics == trained(recipe).results[-1].metrics
