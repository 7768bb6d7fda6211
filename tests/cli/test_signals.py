"""A stop signal ends a command cleanly, even where Python or a library would swallow it."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal
from sortsweep.cli.main import app, main

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.{sent})

@app.command()
def finaliser():
    Finalised()

@app.command()
def wrapped():
    try:
        signal.raise_signal(signal.{sent})
    except BaseException:
        raise ImportError("initialization failed") from None

@app.command()
def generated():
    exec("signal.raise_signal(signal.{sent})")  # Dataclasses and named tuples are built with `exec`.

main()
"""


@pytest.mark.parametrize("sent", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("place", ["finaliser", "wrapped", "generated"])
def test_a_signal_interrupts_wherever_it_lands(sent, place, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM.format(sent=sent))
    command = [sys.executable, "-m", "program", place]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert process.returncode == 130
    assert process.stderr == "Interrupted.\n"
