"""Calling sortsweep from Python leaves the caller's process as it was."""

import subprocess
import sys

import pytest
from support import TINY

PROGRAM = f"""
import os, signal, torch, optuna, sortsweep

def state():
    handlers = [signal.getsignal(number) for number in signal.Signals]
    return dict(os.environ), handlers, os.getcwd(), torch.get_num_threads(), optuna.logging.get_verbosity()

for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
    del os.environ[name]
os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "7"
torch.set_num_threads(3)
before = state()
sortsweep.tune({TINY})
assert state() == before
sortsweep.report("sweep")
model = sortsweep.train(sortsweep.best("sweep")["recipe"])["model"]
sortsweep.evaluate(model)
sortsweep.check({TINY}, estimate=True)
sortsweep.clean("sweep")
assert state() == before
"""


@pytest.mark.thorough
def test_calls_from_python_leave_the_process_as_it_was(runs):
    # The program uses the default runs folder, `./runs`.
    runs.rename(runs.with_name("runs"))
    command = [sys.executable, "-c", PROGRAM]
    process = subprocess.run(command, cwd=runs.parent, capture_output=True, text=True, timeout=400, check=False)
    assert process.returncode == 0, process.stderr
