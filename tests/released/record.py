"""Record what a release does, for the tests beside this file. Run this script with that release first on the path:

    git worktree add ../release 3c1c7a7
    PYTHONPATH=../release python tests/released/record.py 3c1c7a7 /srv/example

The first argument is the release, which must be in `RELEASES`. The second is an empty folder. MLflow stores that
folder's path, so choose one that says nothing about you, and delete it afterwards.
The script writes three files into the release's folder:

- `runs.tar.xz`: a runs folder with sweeps and a trained model.
- `stored.json`: what the release's functions returned for that runs folder.
- `scores.json`: the scores of small seeded trainings.

Since older releases run this script, it may import only what all of them have.
"""

import argparse
import io
import json
import signal
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

import sortsweep
from sortsweep.listener import Listener

HERE = Path(__file__).parent

RELEASES = ["68a7518", "3c1c7a7", "fb40ac1"]
"""The commits of the recorded releases, oldest first."""

BASE = {
    "task": {"length": 4, "dim": 3},
    "model": {"width": 8, "layers": 1, "heads": 2, "ff_width": 8},
    "training": {"lr": 0.01, "batch_size": 16, "sequences": 64},
    "curriculum": {"lambdas": [1, 1e-4], "iterations": 6},
    "evaluation": {"validation": 500, "test": 500, "per_pixel": 1},
}
CONTRAST = {"model.stem": "contrast", "model.norm": "pre", "training.eps": 1e-8, "training.clip": 1}
RANKER = CONTRAST | {"model.head": "rank"}

# A small model's first gradient leaves most of SOAP's larger eigenbases open, so that rounding chooses them, and
# rounding differs between CPUs. Sides of at most 3 have no such freedom.
PORTABLE_SOAP = {"training.optimizer": "soap", "training.optimizer_args": {"max_precondition_dim": 3}}
SCORE_RULE = "def build(length, dim):\n    return lambda vectors: vectors.norm(dim=-1)\n"

TRAININGS = {
    "the paper's Transformer": {},
    "the paper's CNN, with RMSE": {"model.body": "cnn", "training.loss": "rmse"},
    "the control, on fresh data": {"curriculum.control": True, "training.reuse_data": False},
    "a generated schedule": {"curriculum": {"windows": 3, "curve": 2, "total_iterations": 15, "tilt": 2}, "seed": 1},
    "pointer, with coupled rates": CONTRAST | {"model.head": "pointer", "training.lr_coupling": 0.7},
    "rank, in float64": RANKER | {"task.dtype": "float64", "curriculum.lrs": [0.01, 1e-4]},
}
TRAININGS_SINCE_3C1C7A7 = {
    "SOAP, kept under a held rate": PORTABLE_SOAP
    | {"training.eps": 1e-8, "training.keep_optimizer": True, "training.lr_schedule": "hold"},
    "AdamW under one linear decay": {
        "training.optimizer": "adamw",
        "training.weight_decay": 0.1,
        "training.betas": [0.8, 0.95],
        "training.lr_schedule": "single",
        "training.decay": "linear",
        "training.warmup": 0.25,
    },
    "a library's optimiser": {"training.optimizer": "torch.optim:SGD", "training.optimizer_args": {"momentum": 0.9}},
    "a score rule": {"task.factory": "rule.py:build", "task.source": SCORE_RULE},
    "an adaptive schedule": {
        "curriculum": {"windows": 3, "total_iterations": 18, "last_share": 0.5, "advance_at": 0.1}
    },
}

RATES = [0.02, 0.021, 0.022, 1e-9]
FINISHED = RANKER | {
    "training.lr": {"values": [*RATES, 0.03]},
    "curriculum.iterations": 30,
    "sweep": {"name": "finished", "pruning": "asha", "start_from": [{"training.lr": lr} for lr in RATES]},
}
INTERRUPTED_IN_FIRST_TRIAL = RANKER | {"curriculum.iterations": [2, 500], "sweep.name": "interrupted"}
INTERRUPTED_IN_SECOND_TRIAL = RANKER | {
    "training.optimizer": "soap",
    "training.keep_optimizer": True,
    "training.lr": {"values": [0.01, 0.02]},
    "curriculum.iterations": [2, 200],
    "sweep": {"name": "interrupted", "sampler": "grid", "parallel": 1},
}
BRANCHED = RANKER | {
    "training.lr": {"min": 0.005, "max": 0.02, "log": True},
    "sweep": {"name": "branched", "sampler": "branch", "seeds": 2, "parallel": 1},
}
ARRAY = np.random.default_rng(0).normal(size=(5, 4, 3)).astype("float32")


def is_at_least(release, other):
    return RELEASES.index(release) >= RELEASES.index(other)


def read(release, name):
    """Return the content of one of a release's JSON files."""
    return json.loads((HERE / release / f"{name}.json").read_text())


def unpack_runs(release, folder):
    """Extract a release's runs folder into `folder`, and return its path."""
    with tarfile.open(HERE / release / "runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "runs"


# Seeded scores


def trainings(release):
    """Return the overrides of `BASE` that the release can train, by name."""
    if is_at_least(release, "3c1c7a7"):
        return TRAININGS | TRAININGS_SINCE_3C1C7A7
    return TRAININGS


def scores(overrides, runs):
    result = sortsweep.train(BASE, overrides, device="cpu", runs=runs)
    by_window = [
        [window["metrics"]["accuracy"], window["metrics"]["error"], window["window"]["error"]]
        for window in result["windows"]
    ]
    return {"windows": by_window, "test": result["test"], "flops": result["metrics"]["flops"]}


# The results of the functions


def training_results(runs):
    return {
        "confirm": sortsweep.confirm("finished", top=1, seeds=2, runs=runs),
        "train": sortsweep.train(BASE, name="model", device="cpu", runs=runs),
    }


def reading_results(release, runs, scratch):
    """Call the functions on the recorded runs folder. None of them has anything left to train."""
    model = runs / "trained/model"
    np.save(scratch / "in.npy", ARRAY)
    results = {
        "status of a sweep": sortsweep.status("finished", runs=runs),
        "best": sortsweep.best("finished", runs=runs),
        "evaluate": sortsweep.evaluate(model, output=scratch / "maps.png"),
        "sort": sortsweep.sort(model, scratch / "in.npy", scratch / "out.npy"),
    }
    if is_at_least(release, "3c1c7a7"):
        results["status of the interrupted sweep"] = sortsweep.status("interrupted", runs=runs)
        results["status of the branched sweep"] = sortsweep.status("branched", windows=True, runs=runs)
        results["compare"] = sortsweep.compare("finished", "branched:1", "model", output=scratch / "a.png", runs=runs)
    return results


# A user's code

OWN_CODE = """
import torch
from torch import nn


class Sums:
    def draw(self, count, generator, split, length):
        numbers = torch.randn(count, 3, generator=generator) * length
        return numbers, numbers.sum(1, keepdim=True)

    def loss(self, predictions, targets):
        return (predictions - targets).square()


class SumsOverLambda(Sums):
    def __init__(self, length, dim):
        pass

    def draw(self, lam, count, generator):
        return super().draw(count, generator, "train", 1 / lam)

    def forward(self, model, inputs):
        return 2 * model(inputs)


def linear(*sizes):
    return nn.Linear(3, 1)
"""
NAMED_DIALS = {
    "task": {"factory": "own.py:Sums", "source": OWN_CODE, "dials": {"length": {"easy": 1, "target": 4}}},
    "model": {"factory": "own.py:linear", "source": OWN_CODE},
    "training": {"lr": {"values": [0.02, 0.05]}},
    "curriculum": {"windows": 2, "total_steps": 20},
    "evaluation": BASE["evaluation"],
    "sweep": {"sampler": "grid"},
}
OVER_LAMBDA = NAMED_DIALS | {
    "task": {"factory": "own.py:SumsOverLambda", "source": OWN_CODE, "sigma_min": 0.25, "sigma_max": 1},
    "training": {"lr": {"values": [0.02, 0.05]}, "batch_size": 16, "sequences": 32},
    "curriculum": {"windows": 2, "total_iterations": 10},
}
ROWS = ARRAY[0]
OFFSETS = np.linspace(0, 1, 300, dtype="float32")


def notebook_model():
    """A model that uses a large global, which a release stores beside its sweeps."""
    model = torch.nn.Linear(3, 1)
    torch.nn.init.constant_(model.bias, float(OFFSETS.mean()))
    return model


def own_code_results(runs):
    """Search and train with each kind of a user's code, under that kind's name."""
    results = {}
    kinds = {
        "dials": (NAMED_DIALS, {}),
        "lambda": (OVER_LAMBDA, {}),
        "notebook": (NAMED_DIALS | {"model": {}}, {"model": notebook_model}),
    }
    for name, (space, objects) in kinds.items():
        sortsweep.tune(space, name=name, runs=runs, **objects)
        if name != "notebook":
            sortsweep.confirm(name, top=1, seeds=2, runs=runs)
        best = sortsweep.best(name, runs=runs)
        trained = sortsweep.train(best["recipe"], name=name, device="cpu", runs=runs)
        prediction = sortsweep.load_model(trained["model"], allow_factory=True).predict(ROWS)
        results[name] = {"status": sortsweep.status(name, runs=runs), "best": best, "prediction": prediction.tolist()}
    return results


# The runs folder


class Interrupter(Listener):
    """Presses Ctrl-C once, when the share `after` of the sweep is done."""

    def __init__(self, after):
        self.after = after
        self.pressed = False

    def progress(self, label, done, leaders=()):
        if done > self.after and not self.pressed:
            self.pressed = True
            signal.raise_signal(signal.SIGINT)


def run_sweeps(release, runs):
    for trials in (3, 4):
        sortsweep.tune(BASE, FINISHED, trials=trials, runs=runs)
    if is_at_least(release, "3c1c7a7"):
        sortsweep.tune(BASE, BRANCHED, trials=2, runs=runs)
        with suppress(KeyboardInterrupt):
            sortsweep.tune(BASE, INTERRUPTED_IN_SECOND_TRIAL, runs=runs, listener=Interrupter(after=0.55))
    else:
        with suppress(KeyboardInterrupt):
            sortsweep.tune(BASE, INTERRUPTED_IN_FIRST_TRIAL, runs=runs, listener=Interrupter(after=0.1))
    if not any(runs.glob("windows/*/*.partial")):
        raise SystemExit("The sweep was not interrupted within a window. Record again, in the foreground.")


def pack(runs, archive_path):
    """Archive the runs folder without its owner's name.

    The heatmaps in MLflow's artifacts are archived as empty files. They would be most of the archive, and sortsweep
    never reads them.
    """
    with tarfile.open(archive_path, "w:xz") as archive:
        for path in [runs, *sorted(runs.rglob("*"))]:
            member = archive.gettarinfo(path, path.relative_to(runs.parent))
            member.uid, member.gid = 0, 0
            member.uname, member.gname = "", ""
            is_heatmap = path.parent.name in ("images", "heatmaps")
            content = path.read_bytes() if path.is_file() and not is_heatmap else b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_json(path, content):
    """Write one top-level entry a line, which keeps the file short and its diffs readable."""
    entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    path.write_text("{\n" + ",\n".join(entries) + "\n}\n")


def record(release, runs, scratch):
    destination = HERE / release
    destination.mkdir(exist_ok=True)

    run_sweeps(release, runs)
    results = training_results(runs) | reading_results(release, runs, scratch)
    if is_at_least(release, "fb40ac1"):
        results["own code"] = own_code_results(runs)
    pack(runs, destination / "runs.tar.xz")

    kept = ("status of", "best", "confirm", "train", "evaluate", "compare", "own code")
    stored = {name: result for name, result in results.items() if name.startswith(kept)}
    stored["sorted"] = np.load(scratch / "out.npy").tolist()
    write_json(destination / "stored.json", json.loads(json.dumps(stored).replace(str(scratch), ".")))

    seeded = {name: scores(overrides, scratch) for name, overrides in trainings(release).items()}
    write_json(destination / "scores.json", seeded)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", choices=RELEASES)
    parser.add_argument("folder", type=Path, help="an empty folder, in which the runs folder is made")
    options = parser.parse_args()
    print(f"Recording {Path(sortsweep.__file__).parent} as the release {options.release}")
    with tempfile.TemporaryDirectory() as scratch:
        record(options.release, options.folder / "runs", Path(scratch))


if __name__ == "__main__":
    main()
