"""Fine-tune distilgpt2 with `sortsweep train` and with a plain script, and compare their time and disk space.

Each runs in a new process on one thread, scores the same validation and test sets, and saves the model. This needs
`transformers`, and downloads the model.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import ROOT, command

TASK = ROOT / "benchmarks/spaces/gpt2.py"
WINDOWS = 3


def seconds_of(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--examples", type=int, default=32, help="the size of the validation set, and of the test set")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    # The first load downloads the model, and brings it and the libraries into the disk's cache.
    seconds_of([sys.executable, "-c", "from benchmarks.spaces.gpt2 import build; build()"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        recipe = {
            "task": {
                "factory": f"{TASK}:Tokens",
                "args": {"examples": options.examples},
                "dials": {"share": {"easy": 0.3, "target": 1}},
            },
            "model": {"factory": f"{TASK}:build"},
            "training": {"optimizer": "adamw", "lr": 5e-5, "batch_size": options.batch_size},
            "curriculum": {"windows": WINDOWS, "total_steps": options.steps},
        }
        (folder / "gpt2.yaml").write_text(json.dumps(recipe))
        script = [sys.executable, "-m", "benchmarks.plain_fine_tuning", str(folder / "gpt2.yaml"), options.device]
        plain_seconds = seconds_of(script)
        model_size = (folder / "plain.safetensors").stat().st_size
        seconds = seconds_of(
            command("train", folder / "gpt2.yaml", "--runs", folder / "runs", "--device", options.device)
        )
        size = size_of(folder / "runs")

    print(f"distilgpt2, {options.steps} steps of {options.batch_size} in {WINDOWS} windows, on {options.device}:")
    print(f"  plain script: {plain_seconds:.1f} s, {model_size / 1e6:.0f} MB")
    print(f"  sortsweep: {seconds:.1f} s, {size / 1e6:.0f} MB")
    print(f"  {seconds / plain_seconds:.2f}x the time, and {size / model_size:.2f}x the model's size")


if __name__ == "__main__":
    main()
