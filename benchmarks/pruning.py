"""Replay the pruning rules on the full curves of unpruned sweeps, trial by trial in the order in which they ran.

    python -m benchmarks.pruning                      replay benchmarks/curves.json
    python -m benchmarks.pruning --record SWEEP...    first add these sweeps' curves to that file

Each cell of the table has the share of FLOPs saved and the best final accuracy lost.
"""

import argparse
import json
import statistics
from collections.abc import Sequence

from benchmarks.common import ROOT
from sortsweep.search.pruning import RULES, Curve, Rule
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder

CURVES_FILE = ROOT / "benchmarks/curves.json"
RecordedTrial = Sequence[Sequence[float]]
"""A pair for the end of each window: the GFLOPs so far and the accuracy."""


def record(names: list[str], runs: str) -> None:
    """Add the curves of these sweeps' complete trials to `CURVES_FILE`."""
    sweeps = json.loads(CURVES_FILE.read_text()) if CURVES_FILE.exists() else {}
    for name in names:
        trials = SweepFolder.find(RunsFolder.at(runs), name).trials()
        sweeps[name] = [_recorded(trial) for trial in trials if trial.state == "complete"]
    one_trial_per_line = json.dumps(sweeps, separators=(",", ":")).replace("]],", "]],\n")
    CURVES_FILE.write_text(one_trial_per_line + "\n")


def _recorded(trial: Trial) -> RecordedTrial:
    return [[round(window.metrics["flops"] / 1e9, 3), round(window.metrics["accuracy"], 5)] for window in trial.windows]


def replay(rule: Rule, trials: Sequence[RecordedTrial], equal_flops: bool = False) -> tuple[float, float]:
    """Return the share of FLOPs that `rule` saves, and how much of the best final accuracy it loses.

    Trials are compared at equal shares of their own budgets, or with `equal_flops` at equal FLOPs.
    """
    final_flops = [trial[-1][0] for trial in trials]
    final_scores = [trial[-1][1] for trial in trials]
    typical_flops = statistics.median(final_flops)
    curves: list[Curve] = []
    used_flops = 0.0
    for trial in trials:
        flops, scores = zip(*trial, strict=True)
        budget = typical_flops if equal_flops else flops[-1]
        spent = [value / budget for value in flops]
        # With two workers the previous trial is still running, so the rule does not see it.
        windows = _windows_run(rule, spent, scores, others=curves[:-1])
        curves.append(Curve(spent[:windows], scores[:windows], complete=windows == len(trial)))
        used_flops += flops[windows - 1]
    best_kept = max(curve.scores[-1] for curve in curves if curve.complete)
    return 1 - used_flops / sum(final_flops), max(final_scores) - best_kept


def _windows_run(rule: Rule, spent: Sequence[float], scores: Sequence[float], others: Sequence[Curve]) -> int:
    """Return how many windows a trial runs before `rule` stops it or it is complete."""
    for windows in range(1, len(scores)):
        if rule(Curve(spent[:windows], scores[:windows], complete=False), others):
            return windows
    return len(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--record", nargs="+", metavar="SWEEP", help="unpruned sweeps whose curves to add first")
    parser.add_argument("--runs", default=DEFAULT_RUNS, help="the runs folder that holds those sweeps")
    options = parser.parse_args()
    if options.record:
        record(options.record, options.runs)

    sweeps = json.loads(CURVES_FILE.read_text())
    print(f"| Rule | Compared at | {' | '.join(sweeps)} |")
    for name, rule in RULES.items():
        for compared_at, equal_flops in (("equal shares", False), ("equal FLOPs", True)):
            results = [replay(rule, trials, equal_flops) for trials in sweeps.values()]
            cells = [f"{saved:.0%}, {lost:.4f}" for saved, lost in results]
            print(f"| `{name}` | {compared_at} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
