"""The tables of docs/results.md. Each file is tuned, confirmed on five seeds, and trained for other hidden directions.

python -m benchmarks.results recipes/fast.yaml benchmarks/spaces/linear.yaml
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import run_json
from sortsweep.config.words import show_interval

DIRECTIONS = (1, 2, 3, 4)


def measure(file: Path, runs: Path) -> None:
    status = run_json("tune", file, "--runs", runs)
    name, best = status["name"], Path(status["folder"]) / "best.yaml"
    for found in run_json("confirm", name, "--top", 1, "--runs", runs)["candidates"]:
        limits = found["precision_limits"]
        print(
            f"{name}, {found['name']}: {found['mean']:.4f} ({show_interval(found['interval'])}), lowest "
            f"{min(found['accuracies']):.4f}, worst limit {None if None in limits else max(limits)}, "
            f"{found['flops']:.2g} FLOPs"
        )

    def train(direction: int) -> dict:
        changes = ["--set", f"task.direction={direction}", "--set", f"seed={10 + direction}"]
        return run_json("train", best, *changes, "--name", f"{name}-{direction}", "--runs", runs)

    with ThreadPoolExecutor(2) as pool:
        for direction, trained in zip(DIRECTIONS, pool.map(train, DIRECTIONS), strict=True):
            print(
                f"{name}, direction {direction}: {trained['test']['accuracy']:.4f}, limit "
                f"{trained['metrics']['precision_limit']}, {sum(w['seconds'] for w in trained['windows']):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    options = parser.parse_args()
    for file in options.files:
        measure(file, options.runs)
