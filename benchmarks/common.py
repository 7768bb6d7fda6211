"""Helpers that several benchmarks and tests use. Importing this module also turns MLflow's telemetry off."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from sortsweep.utils.process import QUIET_MLFLOW

ROOT = Path(__file__).parent.parent

# Benchmarks and tests also call MLflow directly, without sortsweep's settings around the call.
os.environ.update(QUIET_MLFLOW | os.environ)


class NoStore:
    """A window store that keeps nothing."""

    def get(self, key: str, kind: str) -> None:
        return None

    def put(self, key: str, kind: str, content: bytes) -> None:
        pass


def command(*arguments: object) -> list[str]:
    """Return the command line that runs sortsweep with these arguments."""
    return [sys.executable, "-m", "sortsweep", *map(str, arguments)]


def run_json(*arguments: object) -> dict[str, Any]:
    """Run a sortsweep command with `--json`, and return its result."""
    process = subprocess.run(command(*arguments, "--json"), capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return json.loads(process.stdout)
