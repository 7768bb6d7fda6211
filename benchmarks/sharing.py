"""Time schedule_tree.yaml from an empty folder, with sortsweep and with the stock tools of benchmarks/stock.py."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.common import ROOT, run_json

TOOLS = ("sortsweep", "tune", "optuna")
DISTINCT_WINDOWS = 67
"""The trials of the space have 135 windows in all, of which this many differ."""


def run_sortsweep(runs: str) -> float:
    """Run the sweep with sortsweep, and return the best accuracy."""
    space = ROOT / "search_spaces/schedule_tree.yaml"
    status = run_json("tune", space, "--set", "sweep.resources.gpus=0", "--runs", runs)
    assert status["compute"]["windows_trained"] == DISTINCT_WINDOWS
    return status["best_metrics"]["accuracy"]


def run_stock(tool: str, runs: str) -> float:
    """Run the sweep with a stock tool, and return the best accuracy."""
    process = subprocess.run([sys.executable, "-m", "benchmarks.stock", tool, runs], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return float(process.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="how often to run each tool")
    options = parser.parse_args()

    times: dict[str, list[float]] = {tool: [] for tool in TOOLS}
    best_scores = set()
    for repeat in range(1, options.repeats + 1):
        for tool in TOOLS:
            with tempfile.TemporaryDirectory() as runs:
                start = time.perf_counter()
                best_scores.add(run_sortsweep(runs) if tool == "sortsweep" else run_stock(tool, runs))
                times[tool].append(time.perf_counter() - start)
            print(f"  {tool}, run {repeat}: {times[tool][-1]:.1f} s", flush=True)
    assert len(best_scores) == 1, f"the tools found different best scores: {best_scores}"

    for tool, seconds in times.items():
        median = statistics.median(seconds)
        ratio = median / statistics.median(times["sortsweep"])
        print(f"{tool}: {median:.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), {ratio:.2f}x")


if __name__ == "__main__":
    main()
