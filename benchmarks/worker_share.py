"""Run lambda.yaml from an empty folder, with nothing compiled.

The benchmark measures its time, its memory and the share of the workers' time that is spent in training steps.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import psutil

from benchmarks.common import ROOT, command, run_json


def memory_bytes(process: psutil.Process) -> int:
    """Return the memory of a process and its descendants. Pages that they share count once."""
    try:
        family = [process, *process.children(recursive=True)]
        return sum(member.memory_full_info().pss for member in family)
    except psutil.Error:  # One of them has just ended.
        return 0


def run_sweep(runs: Path) -> int:
    """Run the sweep, and return its peak memory in bytes, sampled every five seconds."""
    peak_bytes = 0
    command_line = command("tune", ROOT / "search_spaces/lambda.yaml", "--runs", runs)
    with psutil.Popen(command_line, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, memory_bytes(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(5)
    return peak_bytes


def read_worker_start(log: Path) -> tuple[int, float]:
    """Return the number of workers and the time at which they started, from the sweep's log."""
    timestamp, workers = re.findall(r"(?m)^(\S+ \S+) .* Running (\d+) at a time", log.read_text())[0]
    return int(workers), datetime.fromisoformat(timestamp).timestamp()


def measure(runs: Path) -> None:
    start = time.time()
    peak_bytes = run_sweep(runs)
    end = time.time()

    status = run_json("status", "lambda", "--runs", runs)
    workers, workers_start = read_worker_start(runs / "sweeps/lambda/sweep.log")
    share = status["compute"]["step_seconds"] / workers / (end - workers_start)
    trained = run_json("train", runs / "sweeps/lambda/best.yaml", "--runs", runs)
    print(f"lambda.yaml: {status['counts']} in {end - start:.0f} s and {peak_bytes / 1e9:.2f} GB")
    print(f"  in training steps: {share:.0%} of {workers} workers' time")
    print(f"  the best recipe: validation {trained['metrics']['accuracy']:.4f}, test {trained['test']['accuracy']:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, help="a new folder in which to keep the sweep")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as kernel_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = kernel_cache
        measure(options.runs or Path(folder))


if __name__ == "__main__":
    main()
