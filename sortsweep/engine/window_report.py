"""The result that a worker reports to Tune after each window, and the columns that Tune's table takes from it.

Users name their dials and metrics, and Tune acts on some keys of a result: `done` ends a Tune trial, for example. So a
dial or a metric whose name is taken is reported as `dials.NAME` or `metrics.NAME`.
"""

from collections.abc import Sequence
from typing import Any

from ray import tune

from sortsweep.results import TestScores
from sortsweep.store.windows import WindowResult
from sortsweep.utils import private_apis
from sortsweep.utils.formatting import column_names

_TAKEN_KEYS = {
    "window",
    "lr",
    "steps",
    "record",
    "tests",
    # Tune acts on these keys if a result has them.
    "_metric",
    "done",
    "episodes_this_iter",
    "experiment_tag",
    "__duplicate__",
    "should_checkpoint",
    "timesteps_this_iter",
    *private_apis.tune_result_keys(),
}


def window_report(window: WindowResult, tests: Sequence[TestScores] = ()) -> dict[str, Any]:
    """The driver records `record` and `tests`. The other keys are for Tune's table and the user's callbacks."""
    dial_keys, metric_keys = _keys_for(list(window.dials), list(window.metrics))
    report: dict[str, Any] = {"window": window.number, "lr": window.lr, "steps": window.steps, "record": window}
    report |= {dial_keys[name]: value for name, value in window.dials.items()}
    report |= {metric_keys[name]: score for name, score in window.metrics.items()}
    if tests:
        report["tests"] = list(tests)
    return report


def _keys_for(dials: Sequence[str], metrics: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the key of each dial, and the key of each metric."""
    dial_keys = column_names(dials, "dials.", _is_taken)
    metric_keys = column_names(metrics, "metrics.", lambda name: _is_taken(name) or name in dial_keys.values())
    return dial_keys, metric_keys


def _is_taken(name: str) -> bool:
    # Tune reads `config/seed` as the entry `seed` of `config`.
    return name.partition("/")[0] in _TAKEN_KEYS


class TrialTable(tune.CLIReporter):
    """Tune's status table, with each Tune trial's searched keys, window, dials and `metrics`."""

    def __init__(self, searched_keys: Sequence[str], metrics: Sequence[str]) -> None:
        super().__init__(
            metric_columns=["window"], parameter_columns=list(searched_keys) or ["job"], max_report_frequency=60
        )
        self.shown_metrics = metrics
        self.has_columns = False

    def report(self, trials: list[Any], done: bool, *sys_info: Any) -> None:
        # The dials are known only once there is a job.
        if trials and not self.has_columns:
            dials = [dial.name for dial in trials[0].config["job"].recipe.task.all_dials()]
            dial_keys, metric_keys = _keys_for(dials, self.shown_metrics)
            for key in [*dial_keys.values(), *metric_keys.values()]:
                self.add_metric_column(key)
            self.has_columns = True
        super().report(trials, done, *sys_info)
