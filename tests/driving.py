"""Spaces for sweeps, and commands run as a user runs them."""

import os
import subprocess
import time

import numpy as np
from support import ROOT, TINY

from benchmarks.common import command
from sortsweep.config.loading import load_space
from sortsweep.config.yaml_io import to_yaml

RATES = {"training.lr": {"min": 1e-3, "max": 0.1, "log": True}}


def space(overrides):
    """The tiny recipe with ranges in it, as a mapping."""
    return load_space(TINY, overrides).to_dict()


def space_file(path, overrides):
    path.write_text(to_yaml(space({"sweep.name": path.stem} | overrides)), encoding="utf-8")
    return path


def faulty(folder, **args):
    return {"model": {"factory": f"{ROOT / 'tests/faulty.py'}:build", "args": {"folder": str(folder), **args}}}


def start(*arguments, env=None, prefix=(), **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(
        [*prefix, *command(*arguments)], env=os.environ | (env or {}), text=True, **pipes, **options
    )


def finish(process, status=0, answer=""):
    """(stdout, stderr)."""
    try:
        out, err = process.communicate(answer, timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, err
    assert "Traceback" not in err
    return out, err


def cli(*arguments, status=0, answer="", **options):
    return finish(start(*arguments, **options), status, answer)


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def states(status):
    return [trial["state"] for trial in status["trials"]]


NETS = """
from pathlib import Path
import numpy as np
from torch import nn
from blocks import Block
def build(n, d):
    model = Block(d)
    model.found = [int(np.load("table.npy")), int(np.load(Path(__file__).parent / "data" / "more.npy"))]
    return model
"""
BLOCKS = "from torch import nn\nfrom parts.sizes import WIDTH\n"
BLOCKS += "def Block(d): return nn.Sequential(nn.Linear(d, WIDTH), nn.Linear(WIDTH, d))\n"


def project(folder, width=5):
    """A factory with modules and data beside it."""
    for name, text in {
        "nets.py": NETS,
        "blocks.py": BLOCKS,
        "parts/__init__.py": "",
        "parts/sizes.py": f"WIDTH = {width}",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text)
    (folder / "data").mkdir(exist_ok=True)
    np.save(folder / "table.npy", 7)
    np.save(folder / "data/more.npy", 8)
    return {"model": {"factory": f"{folder / 'nets.py'}:build"}}
