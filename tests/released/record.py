"""Record what a release does, for the tests beside this file. Run this script with that release first on the path:

    git worktree add ../release 3c1c7a7
    PYTHONPATH=../release python tests/released/record.py 3c1c7a7 /srv/example

The first argument is the release, which must be in `RELEASES`. The second is an empty folder. MLflow stores that
folder's path, so choose one that says nothing about you. The script writes four files into the release's folder:

- `runs.tar.xz`: a runs folder with sweeps and a trained model.
- `stored.json`: what the release's functions returned for that runs folder.
- `scores.json`: the scores of small seeded trainings.
- `surface.json`: commands, flags, file keys, functions, public names and JSON fields.

Since older releases run this script, it may import only what all of them have.
"""

import argparse
import ast
import importlib
import inspect
import io
import json
import signal
import tarfile
import tempfile
import typing
from contextlib import suppress
from pathlib import Path

import numpy as np
import typer

import sortsweep
from sortsweep.cli.commands import app
from sortsweep.config.validation import known_keys
from sortsweep.listener import Listener

HERE = Path(__file__).parent

RELEASES = ["68a7518", "3c1c7a7"]
"""The commits of the recorded releases, oldest first."""

PUBLIC_MODULES = ["sortsweep.errors", "sortsweep.listener", "sortsweep.results"]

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
SHRUNK = {
    "model": {"width": 4, "layers": 1, "heads": 1, "ff_width": 4},
    "training": {"batch_size": 8, "sequences": 8},
    "curriculum.iterations": 1,
    "curriculum.windows": 2,
    "evaluation": BASE["evaluation"],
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


# The public surface


def fields(value, prefix=""):
    """Return the dotted path of every field in a JSON document."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            paths |= {prefix + key} | fields(item, f"{prefix}{key}.")
    elif isinstance(value, list):
        for item in value:
            paths |= fields(item, prefix)
    return paths


def parameters(function):
    """Return the name, kind and default of each parameter, as they read back from JSON."""
    rows = []
    for parameter in inspect.signature(function).parameters.values():
        default = "required" if parameter.default is parameter.empty else parameter.default
        rows.append([parameter.name, parameter.kind.name, default])
    return json.loads(json.dumps(rows))


def surface():
    commands = typer.main.get_command(app).commands
    return {
        "commands": {name: {option.name: option.opts for option in commands[name].params} for name in commands},
        "keys": list(known_keys()),
        "functions": {name: parameters(getattr(sortsweep, name)) for name in sortsweep.__all__},
    }


def outline(value):
    """Return what a caller can rely on in a public function, class or result type."""
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    if typing.is_typeddict(value):
        return {"fields": list(value.__annotations__), "required": sorted(value.__required_keys__)}
    if not inspect.isclass(value):
        return {}
    members = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return {
        "bases": [base.__name__ for base in value.__mro__[1:]],
        "methods": {name: parameters(member) for name, member in members.items() if inspect.isfunction(member)},
        "constants": {name: member for name, member in members.items() if isinstance(member, int | str)},
    }


def public_names(module_name):
    """Return the outline of each public name that the module defines. Names that it only imports are left out."""
    module = importlib.import_module(module_name)
    names = []
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign):
            names += [target.id for target in statement.targets]
    return {name: outline(getattr(module, name)) for name in names if not name.startswith("_")}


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
        "init": sortsweep.init(scratch),
        "check": sortsweep.check(BASE, estimate=True),
        "check a space": sortsweep.check(BASE, FINISHED),
        "status": sortsweep.status(runs=runs),
        "status of a sweep": sortsweep.status("finished", runs=runs),
        "tune": sortsweep.tune(BASE, FINISHED, trials=4, runs=runs),
        "best": sortsweep.best("finished", runs=runs),
        "report": sortsweep.report("finished", runs=runs),
        "evaluate": sortsweep.evaluate(model, output=scratch / "maps.png"),
        "sort": sortsweep.sort(model, scratch / "in.npy", scratch / "out.npy"),
    }
    if is_at_least(release, "3c1c7a7"):
        results["status of the interrupted sweep"] = sortsweep.status("interrupted", runs=runs)
        results["status of the branched sweep"] = sortsweep.status("branched", windows=True, runs=runs)
        results["compare"] = sortsweep.compare("finished", "branched:1", "model", output=scratch / "a.png", runs=runs)
    return results


def other_results(release, runs):
    """Call the functions that need no recorded runs folder. `clean` deletes windows in `runs`."""
    results = {
        "reproduce": sortsweep.reproduce("cpu", SHRUNK, runs=runs),
        "clean": sortsweep.clean(runs=runs),
    }
    if is_at_least(release, "3c1c7a7"):
        results["doctor"] = sortsweep.doctor(device="cpu")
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
    pack(runs, destination / "runs.tar.xz")

    kept = ("status of", "best", "confirm", "train", "evaluate", "compare")
    stored = {name: result for name, result in results.items() if name.startswith(kept)}
    stored["sorted"] = np.load(scratch / "out.npy").tolist()
    write_json(destination / "stored.json", json.loads(json.dumps(stored).replace(str(scratch), ".")))

    results |= other_results(release, scratch)
    public = surface()
    public["fields"] = {name: sorted(fields(result)) for name, result in results.items()}
    if is_at_least(release, "3c1c7a7"):
        public["modules"] = {name: public_names(name) for name in PUBLIC_MODULES}
    write_json(destination / "surface.json", public)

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
