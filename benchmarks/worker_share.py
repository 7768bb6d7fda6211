"""lambda.yaml from an empty folder: its wall time, its memory, and the share of worker time spent in training steps."""

import argparse
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from benchmarks.common import ROOT, command, run_json


def memory(process: psutil.Process) -> int:
    """Of the process and its descendants; pages that they share count once."""
    with suppress(psutil.Error):
        return sum(member.memory_full_info().pss for member in [process, *process.children(recursive=True)])
    return 0


def measure(runs: Path) -> None:
    start, peak = time.time(), 0
    with psutil.Popen(
        command("tune", ROOT / "search_spaces/lambda.yaml", "--runs", runs), stdout=subprocess.DEVNULL
    ) as tune:
        while tune.poll() is None:
            peak = max(peak, memory(tune))
            with suppress(psutil.TimeoutExpired):
                tune.wait(5)
    end, status = time.time(), run_json("status", "lambda", "--runs", runs)
    log = (runs / "sweeps/lambda/sweep.log").read_text()
    workers = int(re.findall(r"Running (\d+) at a time", log)[0])
    first = datetime.fromisoformat(re.findall(r"(?m)^(\S+ \S+) .* Running \d+ at a time", log)[0]).timestamp()
    trained = run_json("train", runs / "sweeps/lambda/best.yaml", "--runs", runs)
    print(f"lambda.yaml: {status['counts']} in {end - start:.0f} s and {peak / 1e9:.2f} GB")
    share = status["compute"]["step_seconds"] / workers / (end - first)
    print(f"  in training steps: {share:.0%} of {workers} workers' time")
    print(f"  the best recipe: validation {trained['metrics']['accuracy']:.4f}, test {trained['test']['accuracy']:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, help="a new folder in which to keep the sweep")
    with tempfile.TemporaryDirectory() as folder:
        measure(parser.parse_args().runs or Path(folder))
