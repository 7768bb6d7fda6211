"""Small loops of a user's, and a way to run one in this process."""

from textwrap import dedent

from sortsweep.config.loading import load_recipe
from sortsweep.loop import Assignment, Observer
from sortsweep.store.windows import FolderStore

DIALS = {"length": {"easy": 2, "target": 16, "values": [2, 4, 16]}}
LENGTHS = [2, 2, 4, 4, 16, 16]
"""The dial at each step of `recipe`."""


def recipe(loop=None, **sections):
    base = {"task": {"dials": DIALS}, "curriculum": {"windows": 3, "total_steps": 6}}
    return base | ({"loop": loop} if loop else {}) | sections


def script(folder, source, *words, launcher=("python",), **loop):
    """Write a script that has `run`, and return the `loop` section that starts it with `words`."""
    header = "import json, os, sys, time\nimport sortsweep\nrun = sortsweep.current_run()\n"
    (folder / "train.py").write_text(header + dedent(source))
    return {"command": [*launcher, "train.py", *words], "folder": str(folder), **loop}


def function(folder, body, parameters="run", **loop):
    """Write a function with this body, and return its `loop` section."""
    lines = "".join(f"    {line}\n" for line in dedent(body).splitlines())
    (folder / "loop.py").write_text(f"import json, os, sys, time\ndef train({parameters}):\n{lines}")
    return {"factory": f"{folder / 'loop.py'}:train", **loop}


class Recording(Observer):
    def __init__(self):
        self.windows = []
        self.tests = []

    def report(self, window, tests=()):
        self.windows.append(window)
        self.tests += tests

    @property
    def losses(self):
        return [window.metrics.get("loss") for window in self.windows]


def follow(folder, written, observer=None, **assigned):
    """Run a recipe's loop as a sweep's worker does, and return the observer."""
    loaded, _ = load_recipe(written)
    observer = observer or Recording()
    assignment = Assignment("cpu", 1, "owner", "salt", folder / "job", needed_scores=["loss"], **assigned)
    loaded.preset.loop_class()(loaded, assignment, FolderStore(folder / "windows"), observer).run()
    return observer
