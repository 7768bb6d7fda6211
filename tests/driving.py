"""Helpers that build search spaces, and that run sortsweep's commands as a user runs them."""

import os
import subprocess
import time

import numpy as np
from support import ROOT, TINY

from benchmarks.common import command
from sortsweep.config.loading import load_space
from sortsweep.config.yaml_io import to_yaml

RATES = {"training.lr": {"min": 1e-3, "max": 0.1, "log": True}}
ONE_WORKER = {"sweep.parallel": 1}
"""A worker takes longer to start than a tiny sweep takes to train, so trials share one unless a test needs several."""


def space(overrides):
    """Return the tiny recipe with `overrides`, which may hold ranges, as a mapping."""
    return load_space(TINY, overrides).to_dict()


def serial_space(overrides):
    """Return `space(overrides)`, with all of its trials on one worker."""
    return space(ONE_WORKER | overrides)


def space_file(path, overrides):
    """Write `space(overrides)` to `path`, as a sweep that is named after the file."""
    path.write_text(to_yaml(space({"sweep.name": path.stem} | overrides)), encoding="utf-8")
    return path


def faulty(folder, **args):
    """Return the overrides that select the model of `faulty.py`. `args` go to its `build`."""
    return {"model": {"factory": f"{ROOT / 'tests/faulty.py'}:build", "args": {"folder": str(folder), **args}}}


def start(*arguments, env=None, prefix=(), **options):
    """Start a sortsweep command. `prefix` is a command that wraps it, and `options` go to `Popen`."""
    return subprocess.Popen(
        [*prefix, *command(*arguments)],
        env=os.environ | (env or {}),
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        **options,
    )


def finish(process, status=0, answer=""):
    """Type `answer`, check that the command ends with `status` and no traceback, and return its stdout and stderr."""
    try:
        out, err = process.communicate(answer, timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def cli(*arguments, status=0, answer="", **options):
    """Run a sortsweep command to its end, and return its stdout and stderr."""
    return finish(start(*arguments, **options), status, answer)


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.05)


def states(status):
    return [trial["state"] for trial in status["trials"]]


NETS_SOURCE = """
from pathlib import Path
import numpy as np
from torch import nn
from blocks import Block
def build(n, d):
    model = Block(d)
    model.found = [int(np.load("table.npy")), int(np.load(Path(__file__).parent / "data" / "more.npy"))]
    return model
"""
BLOCKS_SOURCE = """\
from torch import nn
from parts.sizes import WIDTH
def Block(d): return nn.Sequential(nn.Linear(d, WIDTH), nn.Linear(WIDTH, d))
"""


def project(folder, width=5):
    """Write a user's factory with modules and data beside it, and return the overrides that select it."""
    sources = {
        "nets.py": NETS_SOURCE,
        "blocks.py": BLOCKS_SOURCE,
        "parts/__init__.py": "",
        "parts/sizes.py": f"WIDTH = {width}",
    }
    for name, text in sources.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text)
    (folder / "data").mkdir(exist_ok=True)
    np.save(folder / "table.npy", 7)
    np.save(folder / "data/more.npy", 8)
    return {"model": {"factory": f"{folder / 'nets.py'}:build"}}
