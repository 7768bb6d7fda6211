"""Small recipes and a store in memory. Imports nothing beyond what training needs."""

from benchmarks.common import ROOT as ROOT
from sortsweep.config.loading import load_recipe
from sortsweep.listener import Listener
from sortsweep.store.windows import MemoryStore, WindowResult
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import choose_runtime

TINY = {
    "task": {"length": 4, "dim": 3},
    "model": {"stem": "contrast", "head": "rank", "norm": "pre", "width": 8, "layers": 1, "heads": 2, "ff_width": 8},
    "training": {"lr": 0.01, "batch_size": 16, "sequences": 64, "reuse_data": False, "eps": 1e-8, "clip": 1},
    "curriculum": {"lambdas": [1, 0.01, 1e-4], "iterations": 2},
    "evaluation": {"validation": 200, "test": 200, "per_pixel": 1},
}
ARCHITECTURES = [
    {"model.stem": stem, "model.body": body, "model.head": head, "model.norm": norm}
    for stem, norm in (("mlp", "post"), ("contrast", "pre"))
    for body in ("transformer", "cnn")
    for head in ("vectors", "pointer", "rank")
]


def tiny(overrides=None):
    return load_recipe(TINY, overrides)[0]


def named(overrides):
    return "-".join(map(str, overrides.values()))


def trained(recipe, store=None, device="cpu", **options):
    run = CurriculumRun(recipe, choose_runtime(recipe, device, 1), MemoryStore() if store is None else store, **options)
    run.run()
    return run


def fresh_metrics(recipe):
    return trained(recipe).results[-1].metrics


class Heard(Listener):
    def __init__(self):
        self.text = ""

    def say(self, message):
        self.text += f"{message}\n"

    warn = say


def window(accuracy, flops=1):
    metrics = {"accuracy": accuracy, "error": 0.5, "precision_limit": None, "precision_saturated": False}
    return WindowResult(1, "", {"lambda": 1}, 1, 1, 1, metrics | {"parameters": 1, "flops": flops}, {}, 0, 0, False)
