"""Kill a sweep at random moments, run the same command again each time, and check that nothing was lost."""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import audit
from benchmarks.common import ROOT, command, run_json
from sortsweep.config.identity import training_identity
from sortsweep.search.sweep_folder import SweepFolder

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)
EARLY_KILLS = 3
"""The first kills come sooner than the others, so that they hit while the databases are being created."""


def soak(runs: Path, kills: int, trials: int, seed: int, longest: float) -> None:
    """Kill the sweep `kills` times, each at most `longest` seconds after its start. Then finish it and check it."""
    rng = random.Random(seed)
    mark = audit.new_mark()
    arguments = ["tune", ROOT / "benchmarks/spaces/soak.yaml", "--trials", trials, "--runs", runs]
    # If this process ignored SIGINT, as a background job does, the commands that it starts would ignore it too.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    stored_windows: dict[str, tuple[int, int]] = {}
    signals_sent: Counter[str] = Counter()
    for kill_number in range(1, kills + 1):
        latest = longest / 3 if kill_number <= EARLY_KILLS else longest
        delay = rng.uniform(0.3, latest)
        kill_signal = rng.choice(SIGNALS)
        start_and_kill(command(*arguments), mark, delay, kill_signal, kill_number)

        orphans = audit.survivors(mark, patience=5)
        assert not orphans, f"orphans: {orphans}"
        windows_after_kill = audit.finished_windows(runs)
        assert stored_windows.items() <= windows_after_kill.items(), "a finished window was trained again"
        stored_windows = windows_after_kill
        signals_sent[kill_signal.name] += 1
        print(f"{kill_signal.name} after {delay:4.1f} s: {len(stored_windows)} windows stored", flush=True)

    status = run_json(*arguments)
    assert stored_windows.items() <= audit.finished_windows(runs).items(), "a finished window was trained again"
    check_trials(status, trials)
    audit.check_mlflow(runs, "soak")
    audit.check_scores(runs, "soak")
    print(f"Passed: {dict(signals_sent)}; {trials} trials, {status['compute']['windows_trained']} windows.")


def start_and_kill(
    command_line: list[str], mark: dict[str, str], delay: float, kill_signal: signal.Signals, kill_number: int
) -> None:
    """Start the command, send it the signal after `delay` seconds, and check its exit status."""
    with subprocess.Popen(
        command_line,
        env=os.environ | mark,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        time.sleep(delay)
        assert process.poll() is None, f"the sweep ended before kill {kill_number}:\n{process.communicate()[0]}"
        if kill_signal == signal.SIGINT:
            os.killpg(process.pid, kill_signal)  # A terminal sends Ctrl-C to the whole process group.
        else:
            os.kill(process.pid, kill_signal)
        try:
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode in (130, -kill_signal), f"status {process.returncode} after {kill_signal.name}:\n{output}"


def check_trials(status: dict[str, Any], trials: int) -> None:
    """Check that all trials are complete and distinct, that no seed ran twice, and that the winner has both seeds."""
    assert [trial["state"] for trial in status["trials"]] == ["complete"] * trials
    # Controls have no params for their schedules, and may differ only in their rates.
    points = [str(trial["params"]) for trial in status["trials"] if trial["uses_curriculum"]]
    assert len(set(points)) == len(points)
    recipes = [trial.recipe for trial in SweepFolder(Path(status["folder"])).trials()]
    assert len(set(map(training_identity, recipes))) == trials
    seeds_by_trial = {trial["number"]: [seed["seed"] for seed in trial["seeds"]] for trial in status["trials"]}
    assert seeds_by_trial[status["best"]] == [0, 1]
    assert all(seeds in ([0], [0, 1]) for seeds in seeds_by_trial.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="how often to kill the sweep")
    parser.add_argument("--trials", type=int, default=40, help="the sweep's trials, which must outlast the kills")
    parser.add_argument("--seed", type=int, default=0, help="the seed that chooses the moments and the signals")
    parser.add_argument("--longest", type=float, default=30, help="the most seconds from a start to its kill")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak(Path(folder), kills=options.kills, trials=options.trials, seed=options.seed, longest=options.longest)


if __name__ == "__main__":
    main()
