"""What each command prints when it is done: the result, then what to run next.

Each public function is named after its command, and turns that command's result into lines of text and tables.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from sortsweep import results
from sortsweep.config.objective import Objective
from sortsweep.config.schema import recipe_class, section_class
from sortsweep.reports.tables import (
    UNFINISHED_MARK,
    dial_cells,
    dial_headers,
    final_score,
    has_diverged,
    leaderboard,
    score_names,
    table,
)
from sortsweep.runner.preflight import describe_cost
from sortsweep.utils.folders import DEFAULT_RUNS, StrPath
from sortsweep.utils.formatting import (
    format_command,
    format_count,
    format_duration,
    format_interval,
    format_path,
    format_precision_limit,
    format_score,
    format_value,
    summary_lines,
)

if TYPE_CHECKING:
    from sortsweep.api.ui import UiResult

Lines = list[str | Table]

_TRIALS_SHOWN_BY_TUNE = 10
_GIB = 2**30
_LINK_TITLES = {
    "live": "The curves of the newest trainings, as they grow",
    "trials": "The complete trials, best first",
    "charts": "The best trials' curves, with the winner's on top",
    "unfinished": "The pruned, failed and running trials",
    "answer": "The winner, and how to train it",
    "heatmaps": "The best trial's pictures, window by window",
    "slider": "Those pictures on a slider (search for `heatmap`, and open its card in full screen)",
}


def init(result: results.InitResult, folder: Path) -> Lines:
    lines: Lines = []
    for path in result["copied"]:
        lines.append(f"Wrote {path}")
    for path in result["kept"]:
        lines.append(f"Kept  {path} (it already exists)")
    return lines + _next_steps([["tune", str(folder / "search_spaces/lambda.yaml")]])


def check(result: results.CheckResult, file: Path) -> Lines:
    lines: Lines = []
    for warning in result["warnings"]:
        lines.append(f"warning: {warning}")

    cost = describe_cost(result["cost"])
    if result["searched"]:
        sweep = result["config"]["sweep"]
        points = f"{result['points']:,}" if result["points"] else "infinitely many"
        lines.append(f"{file} is a valid search space with {points} points.")
        lines.append(table(["searched key", "range"], result["ranges"].items()))
        lines.append(
            f"The {sweep['sampler']} sampler will optimise {format_value(sweep['objective'])} "
            f"over {format_count(result['cost']['trials'], 'trial')}, which will take about {cost}."
        )
        if "yaml" in result:
            lines += ["", f"# To edit the ranges, save this beside {file}.", result["yaml"]]
    elif result["windows"] is None:
        lines.append(f"{file} is a valid recipe of at most {cost}. Add --estimate to count its steps.")
    else:
        planned = result["windows"]
        rows = []
        for number, window in enumerate(planned, start=1):
            rows.append([number, *dial_cells(window), window["iterations"], window["lr"]])
        unit = section_class(recipe_class(result["config"]), "curriculum").lengths_key
        lines.append(f"{file} is a valid recipe. Training it takes {cost}.")
        lines.append(table(["window", *dial_headers(planned), unit, "peak lr"], rows))

    estimate = result.get("estimate")
    if estimate:
        lines.append(
            f"On this machine ({estimate['device']}, {estimate['parallel']} at a time), "
            f"{estimate['flops']:.2g} FLOPs take about {estimate['hours']:.3g} hours "
            f"({format_duration(estimate['hours'] * 3600)}), with start-up and scoring. "
            "This ignores shared windows, pruning and compile time. "
            f"The results need about {estimate['disk_bytes'] / 1e6:,.0f} MB of disk space."
        )
    return lines


def doctor(result: results.DoctorResult) -> Lines:
    from sortsweep.sorting.checkup import show_check, show_time  # This imports torch, which `check` must not.

    lines: Lines = [", ".join(f"{name} {version}" for name, version in result["versions"].items())]
    for machine in result["machines"]:
        gpus = ", ".join(f"{gpu['name']} ({gpu['memory'] / _GIB:.0f} GiB)" for gpu in machine["gpus"])
        memory = f"{machine['memory'] / _GIB:.0f} GiB of memory"
        lines.append(f"{machine['host']}: {format_count(machine['cores'], 'core')}, {memory}, {gpus or 'no GPU'}")
    for placement in result["placements"]:
        where = f"with {placement['gpus']:g} GPU each" if placement["gpus"] else "on the CPU"
        lines.append(f"Trials of the {placement['model']} model run {placement['slots']} at a time, {where}.")

    lines.append("")
    for checked in result["checks"]:
        lines.append(show_check(checked))
    lines.append("")
    for step_time in result["steps"]:
        lines.append(show_time(step_time))

    if result["ok"]:
        lines.append(f"Ready to train on {result['device']}.")
    else:
        lines.append("Not ready to train. Fix the problems above, then run `sortsweep doctor` again.")
    return lines


def tune(result: results.Status, runs: Path) -> Lines:
    commands = [["ui"]]
    if result["best"] is not None:
        commands.append(["confirm", result["name"]])
        commands.append(["report", result["name"]])
        commands.append(results.train_words(result, format_path(f"{result['folder']}/best.yaml")))
    return status(result, max_trials=_TRIALS_SHOWN_BY_TUNE) + _next_steps(commands, runs)


def status(result: results.Status, max_trials: int | None = None) -> Lines:
    trials = results.in_ranking_order(result)[:max_trials]
    objective = Objective.reported(result["objectives"])
    lines: Lines = [leaderboard(trials, objective, interrupted=not result["running"])]
    if any(trial["unfinished"] for trial in trials):
        lines.append(f"{UNFINISHED_MARK} This trial is unfinished. Its score is from the last window that it finished.")

    lines.append("")
    lines.append(f"Sweep {result['name']}: {_trial_counts(result)}.")
    compute = result["compute"]
    planned_flops = compute["flops_trained"] + compute["flops_reused"] + compute["flops_pruned"]
    if planned_flops:
        trained = format_count(compute["windows_trained"], "window")
        sentences = [
            f"It trained {trained} ({compute['flops_trained']:.2g} FLOPs) and reused {compute['windows_reused']}."
        ]
        for cause, flops in [("Sharing windows", compute["flops_reused"]), ("Pruning", compute["flops_pruned"])]:
            if flops:
                sentences.append(f"{cause} saved {flops / planned_flops:.0%} of the compute.")
        lines.append(" ".join(sentences))
    if len(result["objectives"]) > 1:
        has_accuracy = "accuracy" in (result["best_metrics"] or {})
        other_option = "--min-accuracy" if has_accuracy else "--trial"
        lines.append(
            f"The Pareto front is trials {format_value(result['front'])}. "
            f"To pick one, run `sortsweep best` with --max-flops or {other_option}."
        )

    lines.append("")
    lines.extend(summary_lines(result["summary"]))
    return lines


def _trial_counts(result: results.Status) -> str:
    """The number of trials in each state, as in `3 complete, 1 pruned`."""
    parts = []
    for state, count in result["counts"].items():
        if state == "running" and not result["running"]:
            state = "paused"
        if count:
            parts.append(f"{count} {state}")
    return ", ".join(parts) or "no trials yet"


def windows(result: results.Status) -> Lines:
    """The output of `status --windows`."""
    objective = Objective.reported(result["objectives"])
    score_headers = [f"window {objective.metric}", f"target {objective.metric}"]
    headers = ["trial", "seed", "window", *dial_headers(result["windows"]), "last step", "peak lr", *score_headers]
    rows = [
        [
            window["trial"],
            window["seed"],
            window["window"],
            *dial_cells(window),
            window["steps"],
            window["lr"],
            format_score(objective.read(window["window_scores"])),
            format_score(objective.read(window["metrics"])),
        ]
        for window in result["windows"]
    ]
    return [table(headers, rows)]


def sweeps(result: results.Sweeps) -> Lines:
    """The output of `status` without a sweep's name."""
    metrics = {Objective.reported(sweep["objectives"]).metric for sweep in result["sweeps"]}
    rows = []
    for sweep in result["sweeps"]:
        ended = sum(sweep["counts"].values()) - sweep["counts"]["running"]
        state = "running" if sweep["running"] else ""
        score = _best_score(sweep, with_metric=len(metrics) > 1)
        rows.append([sweep["name"], f"{ended}/{sweep['target_trials']}", state, score])

    lines: Lines = []
    if rows:
        score_header = f"best {metrics.pop()}" if len(metrics) == 1 else "best score"
        lines.append(table(["sweep", "trials", "", score_header], rows))
    lines.extend(_unreadable_warnings(result["unreadable"]))
    if not lines:
        lines.append("There are no sweeps yet. Start one with `sortsweep tune`.")
    return lines


def _best_score(sweep: results.BriefStatus, with_metric: bool) -> str:
    """A text such as `loss 0.1800 (trial 3, confirmed)`. It is empty until a trial is complete."""
    if sweep["best_fresh"]:
        metrics = sweep["best_fresh"]["metrics"]
        source = f"trial {sweep['best']}, confirmed"
    elif sweep["best_metrics"]:
        metrics = sweep["best_metrics"]
        source = f"trial {sweep['best']}"
    else:
        return ""
    objective = Objective.reported(sweep["objectives"])
    score = f"{final_score(objective.read(metrics))} ({source})"
    return f"{objective.metric} {score}" if with_metric else score


def ui(result: "UiResult", requested_port: int) -> Lines:
    lines: Lines = []
    port = result.get("port", requested_port)
    if port != requested_port:
        lines.append(f"Port {requested_port} is busy, so the UI uses port {port}.")
    if result["serving"]:
        lines.append(f"MLflow's UI is at {result['url']} (press Ctrl-C to stop it)")
    else:
        lines.append(f"MLflow's UI is at {result['url']}")
    if result["sweep"]:
        lines.append("")
        lines.append(f"Sweep {result['sweep']}")
        for name, link in result["links"].items():
            lines.append(f"{_LINK_TITLES[name]}:\n  {link}")
    return lines


def confirm(result: results.Confirmation, runs: Path) -> Lines:
    metric = Objective(result["objective"]).metric
    split = result["split"]
    headers = ["candidate", f"validation\n{metric}", f"{split}\n{metric}", "95% interval", "each seed"]
    rows = [
        [
            candidate["name"] + (f" ({candidate['diverged']} diverged)" if candidate["diverged"] else ""),
            final_score(candidate["validation"]),
            final_score(candidate["mean"]),
            _interval(candidate),
            " ".join(final_score(score) for score in candidate["scores"]),
        ]
        for candidate in result["candidates"]
    ]
    if split == "validation":  # The third column would repeat the second.
        headers, *rows = [[*row[:2], *row[3:]] for row in [headers, *rows]]
    lines: Lines = [table(headers, rows), ""]
    lines.extend(result["verdicts"])
    commands = [["best", result["sweep"], "-o", "best.yaml"], ["report", result["sweep"]]]
    return lines + _next_steps(commands, runs)


def report(result: results.ReportResult) -> Lines:
    lines: Lines = [f"Wrote {format_path(result['report'])}"]
    for path in result["figures"]:
        lines.append(f"Wrote {format_path(path)}")
    return lines


def compare(result: results.CompareResult) -> Lines:
    entries = result["entries"]
    metric = Objective(result["objective"]).metric
    seeds = [f"{entry['seeds']} fresh" if entry["fresh"] else str(entry["seeds"]) for entry in entries]
    rows = [
        [f"validation {metric}", *(final_score(entry["mean"]) for entry in entries)],
        ["95% interval", *(_interval(entry) for entry in entries)],
        ["seeds", *seeds],
        ["FLOPs", *(f"{entry['flops']:.2g}" for entry in entries)],
    ]
    for key in entries[0]["values"]:
        rows.append([key, *(entry["values"][key] for entry in entries)])

    lines: Lines = [table(["", *(entry["name"] for entry in entries)], rows), ""]
    if result["ranking"]:
        lines.append(f"Ranked by validation {metric}, best first: {', '.join(result['ranking'])}.")
    else:
        task_keys = ", ".join(result["task_keys"])
        lines.append(f"The trainings are not ranked, because they are scored on different tasks ({task_keys}).")
    lines.append(f"Wrote {format_path(result['plot'])}")
    return lines


def best(result: results.BestResult, runs: Path) -> Lines:
    file = result["file"]
    if file is None:
        return [result["yaml"].rstrip()]

    subject = f"trial {result['trial']}"
    if result["confirmed"]:
        subject = "the side that `confirm` chose"
    is_schedule = Path(file).suffix.lower() == ".csv"
    lines: Lines = [] if result["uses_curriculum"] else ["This recipe uses no curriculum: its dials are constant."]
    lines.append(f"Wrote the {'schedule' if is_schedule else 'recipe'} of {subject} to {file}")
    if result["unfinished"]:
        lines.append("This trial is unfinished, so it has no final score.")
    else:
        metrics, seeds = results.best_known_metrics(result)
        noun = "seed" if seeds in ("1", "1 fresh") else "seeds"
        objective = Objective(result["objective"])
        if has_diverged(objective.read(metrics)):
            lines.append("A training of this trial diverged, so it has no final score.")
        else:
            lines.append(f"On {seeds} {noun}, it has validation {_format_scores(metrics, objective)}.")
    if result["verdict"]:
        lines.append(f"Verdict: {result['verdict']}")
    if Path(file).is_file() and not is_schedule:  # `train` could not read the recipe back from a pipe.
        lines.extend(_next_steps([["train", file]], runs))
    return lines


def train(result: results.TrainResult) -> Lines:
    lines = _score_lines(result)
    if result["model"] is None:
        return [*lines, f"Folder:     {format_path(result['folder'])}"]
    model = format_path(result["model"])
    lines.append(f"Model:      {model}")
    if result["mlflow_model_uri"]:
        lines.append(f"In MLflow:  {result['mlflow_model_uri']}")

    commands = [["evaluate", model]]
    if result["sorts"]:
        commands.append(["sort", model, "in.npy", "-o", "out.npy"])
    for command in commands:
        if command[0] in result["needs_allow_factory"]:
            command.append("--allow-factory")
    lines.extend(_next_steps(commands))
    if not result["sorts"]:
        permission = ", allow_factory=True" if "load_model" in result["needs_allow_factory"] else ""
        lines.extend(["Or, in Python:", f"  model = sortsweep.load_model({model!r}{permission})"])
    return lines


def evaluate(result: results.EvaluateResult) -> Lines:
    lines = _score_lines(result)
    if result["heatmap"]:
        lines.append(f"Picture:    {format_path(result['heatmap'])}")
    if result["maps"]:
        lines.append(f"Arrays:     {format_path(result['maps'])}")
    return lines


def sort(result: results.SortResult, output: Path) -> Lines:
    return [f"Wrote a {result['dtype']} array of shape {tuple(result['shape'])} to {output}"]


def reproduce(result: results.ReproduceResult) -> Lines:
    lambda_headers = ["model", "λ", "no curriculum", "after the curriculum", "published"]
    lambda_rows = [
        [row["body"], row["lambda"], f"{row['alone']:.3f}", f"{row['after_curriculum']:.3f}", row["published"]]
        for row in result["by_lambda"]
    ]
    lines: Lines = [
        "Test accuracy on each window. The published values are without a curriculum, and interpolated.",
        table(lambda_headers, lambda_rows),
        "",
    ]

    reference_accuracy = result["reference"]["test"]["accuracy"]
    lines.append(f"The reference run (no curriculum, RMSE loss) has a test accuracy of {reference_accuracy:.3f}.")
    lines.append("")

    ablation_rows = [
        [row["name"], f"{row['mean']:.4f}", format_interval(row["interval"])] for row in result["ablation"]
    ]
    lines.append(table(["ablation", "test accuracy", "95% interval"], ablation_rows))
    lines.append("")

    if result["schedules"]:
        schedule_rows = [
            [f"{row['steps']:,}", row["schedule"], row["lr"], f"{row['mean']:.4f}", format_interval(row["interval"])]
            for row in result["schedules"]
        ]
        lines.append(table(["steps", "schedule", "learning rate", "test accuracy", "95% interval"], schedule_rows))
        lines.append("")

    lines.extend(result["verdicts"])
    lines.append("")
    for path in result["figures"].values():
        lines.append(f"Wrote {format_path(path)}")
    return lines


def clean(result: results.CleanResult) -> Lines:
    freed = f"{result['bytes_freed'] / 1e6:.1f} MB"
    deleted_windows = format_count(result["windows_freed"], "window")
    lines: Lines = []
    if result["deleted_sweep"]:
        lines.append(
            f"Deleted the sweep {result['deleted_sweep']} and {deleted_windows} that nothing else uses. "
            f"This freed {freed}."
        )
    else:
        lines.append(f"Deleted the weights of {deleted_windows}. This freed {freed}.")
        lines.append(
            f"Kept the weights of {format_count(result['windows_kept'], 'window')} for best and unfinished trials."
        )
    return lines + _unreadable_warnings(result["unreadable"])


def deletion_question(sweep: results.Status) -> str:
    """What `clean --sweep` asks before it deletes anything."""
    trials = format_count(len(sweep["trials"]), "trial")
    return f"Delete the sweep {sweep['name']}, with its {trials} and its MLflow runs? [y/N]"


def _next_steps(commands: Sequence[Sequence[str]], runs: StrPath = DEFAULT_RUNS) -> Lines:
    """Commands that the user can paste. Each gets `--runs` unless `runs` is the default."""
    lines: Lines = ["", "Next:"]
    for command in commands:
        lines.append(f"  {format_command(*command, runs=runs)}")
    return lines


def _interval(mean: results.Mean) -> str:
    return "" if has_diverged(mean["mean"]) else format_interval(mean["interval"])


def _score_lines(result: results.Scored) -> Lines:
    objective = Objective.for_metrics(result["metrics"])
    lines: Lines = [f"Validation: {_format_scores(result['metrics'], objective)}"]
    if result["test"]:
        lines.append(f"Test:       {_format_scores(result['test'], objective)}")
    return lines


def _format_scores(metrics: Mapping[str, Any], objective: Objective) -> str:
    parts = [f"{name} {format_score(metrics.get(name))}" for name in score_names(objective, [metrics])]
    if metrics.get("precision_limit"):
        parts.append(f"precision limit {format_precision_limit(metrics)}")
    text = ", ".join(parts)
    if metrics.get("precision_saturated"):
        text += " (saturated)"
    return text


def _unreadable_warnings(causes: Mapping[str, str]) -> Lines:
    return [f"warning: skipped {name}, which cannot be read: {cause}" for name, cause in causes.items()]
