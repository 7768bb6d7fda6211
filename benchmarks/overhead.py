"""Time a sweep of short trials from an empty folder, beside a plain Optuna script that trains the same."""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.common import ROOT, command
from sortsweep import Schedule
from sortsweep.config.loading import load_space

SPACE = ROOT / "search_spaces/parity.yaml"
OVERRIDES = {
    # A trial then has five windows on average, and takes about half a second.
    "curriculum.windows.max": 8,
    "curriculum.total_steps": 600,
    "sweep.sampler": "tpe",
    "sweep.resources.gpus": 0,
}
LOOP_SPACE = ROOT / "benchmarks/spaces/parity_loop.yaml"
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Measurement:
    """What one command printed and cost."""

    result: dict[str, Any]
    wall_seconds: float
    cpu_seconds: Counter[str]
    """The CPU time of the command and of its descendants, by the name of the process."""


def measure(command_line: list[str]) -> Measurement:
    """Run a command that prints JSON.

    The operating system adds up the CPU time only of children that were waited for, which Ray's workers are not.
    So the processes are sampled, and the last quarter of a second of each may be missed.
    """
    samples: dict[psutil.Process, tuple[str, float]] = {}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        with psutil.Popen(command_line, stdout=output, stderr=messages, cwd=ROOT) as process:
            while process.poll() is None:
                samples |= sample_family(process)
                with suppress(psutil.TimeoutExpired):
                    process.wait(_SAMPLE_SECONDS)
        wall_seconds = time.perf_counter() - start
        output.seek(0)
        messages.seek(0)
        if process.returncode:
            raise RuntimeError(messages.read())
        result = json.load(output)

    cpu_seconds: Counter[str] = Counter()
    for name, seconds in samples.values():
        cpu_seconds[name] += seconds
    return Measurement(result, wall_seconds, cpu_seconds)


def sample_family(command_process: psutil.Process) -> dict[psutil.Process, tuple[str, float]]:
    """Return the name and the CPU seconds so far of a process and of each of its descendants."""
    family = [command_process]
    with suppress(psutil.Error):  # A process may end at any moment.
        family += command_process.children(recursive=True)
    samples = {}
    for member in family:
        with suppress(psutil.Error):
            times = member.cpu_times()
            name = "the command" if member is command_process else member.name()
            samples[member] = (name, times.user + times.system)
    return samples


def run_sortsweep(folder: Path, trials: int) -> Measurement:
    options = [f"--set={key}={value}" for key, value in OVERRIDES.items()]
    return measure(command("tune", SPACE, *options, "--trials", trials, "--runs", folder, "--json"))


def run_plain(folder: Path, points: list[dict[str, Any]]) -> Measurement:
    sweep = json.dumps({"space": str(SPACE), "overrides": OVERRIDES, "points": points})
    folder.mkdir()
    (folder / "sweep.json").write_text(sweep)
    return measure([sys.executable, "-m", "benchmarks.plain", str(folder)])


def run_sortsweep_loop(folder: Path, trials: int) -> Measurement:
    return measure(command("tune", LOOP_SPACE, "--trials", trials, "--runs", folder, "--json"))


def run_plain_loop(folder: Path, points: list[dict[str, Any]]) -> Measurement:
    space = load_space(LOOP_SPACE)
    laid_out = []
    for point in points:
        recipe = space.recipe_at(point)
        laid_out.append({"params": point, "seed": recipe.seed, "windows": list(map(asdict, Schedule(recipe).windows))})
    folder.mkdir()
    (folder / "sweep.json").write_text(json.dumps(laid_out))
    return measure([sys.executable, "-m", "benchmarks.plain_loop", str(folder)])


CASES = {"task": (run_sortsweep, run_plain), "loop": (run_sortsweep_loop, run_plain_loop)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40, help="the number of trials")
    parser.add_argument("--case", choices=CASES, default="task", help="what trains: sortsweep's trainer, or a loop")
    options = parser.parse_args()
    run_ours, run_theirs = CASES[options.case]

    with tempfile.TemporaryDirectory() as folder:
        ours = run_ours(Path(folder, "sortsweep"), options.trials)
        trials = ours.result["trials"]
        plain = run_theirs(Path(folder, "plain"), [trial["params"] for trial in trials])
    scores = [trial["metrics"]["margin"] for trial in trials]
    assert scores == plain.result["scores"], "the two contenders did not train the same"

    print(f"{len(trials)} trials with {plain.result['windows']} windows, which take {plain.result['seconds']:.1f} s")
    for name, measured in (("sortsweep", ours), ("plain Optuna", plain)):
        ratio = measured.wall_seconds / plain.wall_seconds
        print(f"{name}: {measured.wall_seconds:.1f} s, {ratio:.2f}x, and {measured.cpu_seconds.total():.1f} s of CPU")
        print("  " + ", ".join(f"{process} {seconds:.1f}" for process, seconds in measured.cpu_seconds.most_common(6)))


if __name__ == "__main__":
    main()
