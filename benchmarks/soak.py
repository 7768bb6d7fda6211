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

from benchmarks import audit
from benchmarks.common import ROOT, command, run_json

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM)


def soak(runs: Path, kills: int, trials: int, seed: int, longest: float) -> None:
    """A kill comes up to `longest` seconds after the start; the first three early, while the databases are made."""
    rng, mark, stamps, sent = random.Random(seed), audit.new_mark(), {}, Counter[str]()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # if ignored here, a command would start deaf to it
    arguments = ["tune", ROOT / "benchmarks/spaces/soak.yaml", "--trials", trials, "--runs", runs]
    for kill in range(kills):
        delay, chosen = rng.uniform(0.3, longest / 3 if kill < 3 else longest), rng.choice(SIGNALS)
        with subprocess.Popen(
            command(*arguments), env=os.environ | mark, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            start_new_session=True,
        ) as process:  # fmt: skip
            time.sleep(delay)
            assert process.poll() is None, f"the sweep ended before kill {kill + 1}:\n{process.communicate()[0]}"
            # A terminal sends Ctrl-C to the whole group; `kill` goes to the one process.
            (os.killpg if chosen == signal.SIGINT else os.kill)(process.pid, chosen)
            try:
                output = process.communicate(timeout=120)[0]
            finally:
                process.kill()
        assert process.returncode in (130, -chosen), f"status {process.returncode} after {chosen.name}:\n{output}"
        assert not (left := audit.survivors(mark, patience=5)), f"orphans: {left}"
        now = audit.finished_windows(runs)
        assert stamps.items() <= now.items(), "a finished window was trained again"
        stamps = now
        sent[chosen.name] += 1
        print(f"{chosen.name} after {delay:4.1f} s: {len(stamps)} windows stored", flush=True)

    status = run_json(*arguments)
    assert stamps.items() <= audit.finished_windows(runs).items(), "a finished window was trained again"
    assert [trial["state"] for trial in status["trials"]] == ["complete"] * trials
    assert len({str(trial["params"]) for trial in status["trials"]}) == trials
    seeds = {trial["number"]: [seed["seed"] for seed in trial["seeds"]] for trial in status["trials"]}
    assert seeds[status["best"]] == [0, 1] and all(found in ([0], [0, 1]) for found in seeds.values())
    audit.check_mlflow(runs, "soak")
    audit.check_scores(runs, "soak")
    print(f"Passed: {dict(sent)}; {trials} trials, {status['compute']['windows_trained']} windows.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--trials", type=int, default=40, help="enough to outlast the kills")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=float, default=30, help="seconds from a start to its kill, at most")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak(Path(folder), options.kills, options.trials, options.seed, options.longest)


if __name__ == "__main__":
    main()
