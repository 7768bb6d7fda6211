"""Record what a release does, for the tests beside this file. Run it with that release first on the path:

    git worktree add ../release 68a7518
    PYTHONPATH=../release python tests/released/record.py /srv/example

The argument is an empty folder. MLflow stores its path, so choose one that says nothing about you.
"""

import inspect
import json
import signal
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import typer

import sortsweep
from sortsweep.cli.commands import app
from sortsweep.config.validation import known_keys
from sortsweep.listener import Listener

HERE = Path(__file__).parent
BASE = {
    "task": {"length": 4, "dim": 3},
    "model": {"width": 8, "layers": 1, "heads": 2, "ff_width": 8},
    "training": {"lr": 0.01, "batch_size": 16, "sequences": 64},
    "curriculum": {"lambdas": [1, 1e-4], "iterations": 6},
    "evaluation": {"validation": 500, "test": 500, "per_pixel": 1},
}
OURS = {"model.stem": "contrast", "model.norm": "pre", "training.eps": 1e-8, "training.clip": 1}
TRAININGS = {
    "the paper's Transformer": {},
    "the paper's CNN, with RMSE": {"model.body": "cnn", "training.loss": "rmse"},
    "the control, on fresh data": {"curriculum.control": True, "training.reuse_data": False},
    "a generated schedule": {"curriculum": {"windows": 3, "curve": 2, "total_iterations": 15, "tilt": 2}, "seed": 1},
    "pointer, with coupled rates": OURS | {"model.head": "pointer", "training.lr_coupling": 0.7},
    "rank, in float64": OURS | {"model.head": "rank", "task.dtype": "float64", "curriculum.lrs": [0.01, 1e-4]},
}
RANKER = OURS | {"model.head": "rank"}
RATES = [0.02, 0.021, 0.022, 1e-9]
FINISHED = RANKER | {
    "training.lr": {"values": [*RATES, 0.03]},
    "curriculum.iterations": 30,
    "sweep": {"name": "finished", "pruning": "asha", "start_from": [{"training.lr": lr} for lr in RATES]},
}
INTERRUPTED = RANKER | {"curriculum.iterations": [2, 500], "sweep.name": "interrupted"}
SHRUNK = {
    "model": {"width": 4, "layers": 1, "heads": 1, "ff_width": 4},
    "training": {"batch_size": 8, "sequences": 8},
    "curriculum.iterations": 1,
    "curriculum.windows": 2,
    "evaluation": BASE["evaluation"],
}
ARRAY = np.random.default_rng(0).normal(size=(5, 4, 3)).astype("float32")


def scores(overrides, runs):
    result = sortsweep.train(BASE, overrides, device="cpu", runs=runs)
    by_window = [[w["metrics"]["accuracy"], w["metrics"]["error"], w["window"]["error"]] for w in result["windows"]]
    return {"windows": by_window, "test": result["test"], "flops": result["metrics"]["flops"]}


def fields(value, prefix=""):
    """The path of every field in a JSON document."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in {prefix + key} | fields(item, f"{prefix}{key}.")}
    return {found for item in value for found in fields(item, prefix)} if isinstance(value, list) else set()


def surface():
    commands = typer.main.get_command(app).commands
    return {
        "commands": {name: {p.name: p.opts for p in command.params} for name, command in commands.items()},
        "keys": list(known_keys()),
        "functions": {
            name: [
                [p.name, p.kind.name, "required" if p.default is p.empty else p.default]
                for p in inspect.signature(getattr(sortsweep, name)).parameters.values()
            ]
            for name in sortsweep.__all__
        },
    }


def results(runs, scratch):
    """Every function's result on the recorded runs folder. None of them has anything left to train."""
    model = runs / "trained/model"
    np.save(scratch / "in.npy", ARRAY)
    return {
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


def training_results(runs):
    return {
        "confirm": sortsweep.confirm("finished", top=1, seeds=2, runs=runs),
        "train": sortsweep.train(BASE, name="model", device="cpu", runs=runs),
    }


class Interrupter(Listener):
    sent = False

    def progress(self, label, done, leaders=()):
        if done > 0.1 and not self.sent:
            self.sent = True
            signal.raise_signal(signal.SIGINT)


def pack(runs):
    """To stay small, without the heatmaps that the confirmation logged, which sortsweep never reads."""
    logged = json.loads((runs / "sweeps/finished/confirm/mlflow.json").read_text())["runs"].values()

    def chosen(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        pictures = member.name.endswith(("/images", "/heatmaps")) and any(run in member.name for run in logged)
        return None if pictures else member

    with tarfile.open(HERE / "runs.tar.xz", "w:xz") as archive:
        archive.add(runs, "runs", filter=chosen)


def main(folder):
    runs = folder / "runs"
    with tempfile.TemporaryDirectory() as scratch:
        for trials in (3, 4):
            sortsweep.tune(BASE, FINISHED, trials=trials, runs=runs)
        with suppress(KeyboardInterrupt):
            sortsweep.tune(BASE, INTERRUPTED, runs=runs, listener=Interrupter())
        found = training_results(runs) | results(runs, Path(scratch))
        pack(runs)
        stored = {name: found[name] for name in ("status of a sweep", "best", "confirm", "train", "evaluate")}
        stored["sorted"] = np.load(Path(scratch) / "out.npy").tolist()
        found |= {"reproduce": sortsweep.reproduce("cpu", SHRUNK, runs=scratch), "clean": sortsweep.clean(runs=scratch)}
        recorded = {
            "scores": {name: scores(overrides, scratch) for name, overrides in TRAININGS.items()},
            "surface": surface() | {"fields": {name: sorted(fields(result)) for name, result in found.items()}},
            "stored": json.loads(json.dumps(stored).replace(scratch, ".")),
        }
    for name, content in recorded.items():
        entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (HERE / f"{name}.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
