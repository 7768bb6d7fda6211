"""Replay pruning rules on the full curves of unpruned sweeps, trial by trial in the order in which they ran.

python -m benchmarks.pruning                      replay benchmarks/curves.json
python -m benchmarks.pruning --record SWEEP...    first put these sweeps' curves into it
"""

import argparse
import json
import statistics
from collections.abc import Sequence

from benchmarks.common import ROOT
from sortsweep.search.pruning import RULES, Curve, Rule
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder

CURVES = ROOT / "benchmarks/curves.json"
Recorded = Sequence[Sequence[Sequence[float]]]
"""For each trial, (GFLOPs so far, accuracy) at each window's end."""


def record(names: list[str], runs: str) -> None:
    sweeps = json.loads(CURVES.read_text()) if CURVES.exists() else {}
    for name in names:
        trials = SweepFolder.find(RunsFolder.at(runs), name).trials()
        sweeps[name] = [
            [[round(w.metrics["flops"] / 1e9, 3), round(w.metrics["accuracy"], 5)] for w in trial.windows]
            for trial in trials
            if trial.state == "complete"
        ]
    CURVES.write_text(json.dumps(sweeps, separators=(",", ":")).replace("]],", "]],\n") + "\n")


def replay(rule: Rule, trials: Recorded, equal_flops: bool = False) -> tuple[float, float]:
    """(the share of FLOPs saved, the best final accuracy lost). The trial before is still running, and unseen."""
    typical, seen, used = statistics.median(trial[-1][0] for trial in trials), list[Curve](), 0.0
    for trial in trials:
        flops, scores = zip(*trial, strict=True)
        spent = [value / (typical if equal_flops else flops[-1]) for value in flops]
        stops = (k for k in range(1, len(trial)) if rule(Curve(spent[:k], scores[:k], False), seen[:-1]))
        end = next(stops, len(trial))
        seen.append(Curve(spent[:end], scores[:end], end == len(trial)))
        used += flops[end - 1]
    kept = max(curve.scores[-1] for curve in seen if curve.complete)
    return 1 - used / sum(trial[-1][0] for trial in trials), max(trial[-1][1] for trial in trials) - kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--record", nargs="+", metavar="SWEEP")
    parser.add_argument("--runs", default=DEFAULT_RUNS)
    options = parser.parse_args()
    if options.record:
        record(options.record, options.runs)
    sweeps = json.loads(CURVES.read_text())
    print(f"| Rule | Compared at | {' | '.join(sweeps)} |")
    for name, rule in RULES.items():
        for axis, equal_flops in (("equal shares", False), ("equal FLOPs", True)):
            results = (replay(rule, trials, equal_flops) for trials in sweeps.values())
            print(f"| `{name}` | {axis} | {' | '.join(f'{saved:.0%}, {lost:.4f}' for saved, lost in results)} |")


if __name__ == "__main__":
    main()
