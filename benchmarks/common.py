"""What several benchmarks need. Imports nothing heavy."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from sortsweep.utils.process import QUIET_MLFLOW

ROOT = Path(__file__).parent.parent
os.environ.update(QUIET_MLFLOW | os.environ)  # benchmarks and tests also call MLflow themselves


class NoStore:
    """A window store that keeps nothing."""

    def get(self, key: str, kind: str) -> None:
        return None

    def put(self, key: str, kind: str, content: bytes) -> None:
        pass


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "sortsweep", *map(str, arguments)]


def run_json(*arguments: object) -> dict[str, Any]:
    """A sortsweep command's result."""
    done = subprocess.run(command(*arguments, "--json"), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)
