"""The wall time of schedule_tree.yaml from an empty folder, beside the stock tools of benchmarks/stock.py."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.common import ROOT, run_json


def ours(runs: str) -> float:
    status = run_json(
        "tune", ROOT / "search_spaces/schedule_tree.yaml", "--set", "sweep.resources.gpus=0", "--runs", runs
    )
    assert status["compute"]["windows_trained"] == 67
    return status["best_metrics"]["accuracy"]


def stock(tool: str, runs: str) -> float:
    done = subprocess.run([sys.executable, "-m", "benchmarks.stock", tool, runs], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    times: dict[str, list[float]] = {"sortsweep": [], "tune": [], "optuna": []}
    scores = set()
    for name in [*times] * parser.parse_args().repeats:
        with tempfile.TemporaryDirectory() as runs:
            start = time.perf_counter()
            scores.add(ours(runs) if name == "sortsweep" else stock(name, runs))
            times[name].append(time.perf_counter() - start)
        print(f"  {name}, run {len(times[name])}: {times[name][-1]:.1f} s", flush=True)
    assert len(scores) == 1, f"the tools found different best scores: {scores}"
    for name, seconds in times.items():
        ratio = statistics.median(seconds) / statistics.median(times["sortsweep"])
        print(f"{name}: {statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), {ratio:.2f}x")


if __name__ == "__main__":
    main()
