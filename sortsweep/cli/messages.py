"""What each command prints when it is done: the result, then what to do next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sortsweep import results
from sortsweep.cli.tables import UNFINISHED, leaderboard, table
from sortsweep.runner.preflight import describe_cost
from sortsweep.utils.folders import DEFAULT_RUNS
from sortsweep.utils.formatting import (
    format_command,
    format_duration,
    format_interval,
    format_path,
    format_precision_limit,
    format_value,
    summary_lines,
)


def _next(runs: Path | None, *commands: list[str]) -> list[str]:
    return ["", "Next:", *(f"  {format_command(*command, runs=runs or DEFAULT_RUNS)}" for command in commands)]


def _scores(metrics: Mapping[str, Any]) -> str:
    limit = "".join(f", {name} {metrics[name]:.4g}" for name in results.own_metrics(metrics))
    limit += f", precision limit {format_precision_limit(metrics)}" if metrics.get("precision_limit") else ""
    saturated = " (saturated)" if metrics.get("precision_saturated") else ""
    return f"accuracy {metrics['accuracy']:.4f}, error {metrics['error']:.4f}{limit}{saturated}"


def _best_of(sweep: results.BriefStatus) -> str | None:
    if fresh := sweep["best_fresh"]:
        return f"{fresh['metrics']['accuracy']:.4f} (trial {sweep['best']}, confirmed)"
    return sweep["best_metrics"] and f"{sweep['best_metrics']['accuracy']:.4f} (trial {sweep['best']})"


def _believed(trial: results.TrialSummary | results.BestResult) -> str:
    metrics, seeds = results.believed(trial)
    if trial["unfinished"]:
        return "it is unfinished, and has no final score"
    return f"{_scores(metrics)}, on {seeds} seed{'s' * (seeds.split()[0] != '1')}"


def sweeps(result: results.Sweeps) -> list[Any]:
    rows = [
        [
            sweep["name"],
            f"{sum(sweep['counts'].values()) - sweep['counts']['running']}/{sweep['target_trials']}",
            "running" if sweep["running"] else "",
            _best_of(sweep),
        ]
        for sweep in result["sweeps"]
    ]
    listed = [table(["sweep", "trials", "", "best accuracy"], rows)] if rows else []
    return [*listed, *_unreadable(result["unreadable"])] or ["No sweeps yet. Run `sortsweep tune`."]


def status(result: results.Status, most: int | None = None) -> list[Any]:
    counts = ", ".join(f"{count} {state}" for state, count in result["counts"].items() if count) or "no trials yet"
    shown = results.in_ranking_order(result)[:most]
    parts = [
        leaderboard(shown, interrupted=not result["running"]),
        *[f"{UNFINISHED} Unfinished: its score after the windows that it ran."] * any(t["unfinished"] for t in shown),
        "",
        f"Sweep {result['name']}: {counts if result['running'] else counts.replace('running', 'paused')}.",
    ]
    spent = result["compute"]
    if total := spent["flops_trained"] + spent["flops_reused"] + spent["flops_pruned"]:
        parts.append(
            f"Trained {spent['windows_trained']} windows ({spent['flops_trained']:.2g} FLOPs) and reused "
            f"{spent['windows_reused']}. Sharing saved {spent['flops_reused'] / total:.0%} of the compute"
            + (f", pruning {spent['flops_pruned'] / total:.0%}." if spent["flops_pruned"] else ".")
        )
    if len(result["objectives"]) > 1:
        parts.append(
            f"Pareto front: trials {format_value(result['front'])}. `best --max-flops` and `--min-accuracy` pick from it."
        )
    return [*parts, "", *summary_lines(result["summary"])]


def windows(result: results.Status) -> list[Any]:
    rows = [
        [
            w["trial"],
            w["seed"],
            w["window"],
            w["lambda"],
            w["steps"],
            w["lr"],
            w["window_accuracy"],
            w["metrics"]["accuracy"],
        ]
        for w in result["windows"]
    ]
    return [
        table(["trial", "seed", "window", "λ", "ends at step", "peak rate", "accuracy on it", "on the target"], rows)
    ]


def tune(result: results.Status, runs: Path) -> list[Any]:
    name, best_file = result["name"], format_path(f"{result['folder']}/best.yaml")
    if result["best"] is None:
        return [*status(result, most=10), *_next(runs, ["ui"])]
    longer = ["--scale", str(result["final_scale"]), "--scale-lr"] if result["final_scale"] > 1 else []
    commands = [["ui"], ["confirm", name], ["report", name], ["train", best_file, *longer]]
    return [*status(result, most=10), *_next(runs, *commands)]


def best(result: results.BestResult, runs: Path) -> list[Any]:
    if (file := result["file"]) is None:
        return [result["yaml"].rstrip()]
    line = (
        f"Wrote trial {result['trial']}{', the confirmed winner,' if result['confirmed'] else ''} to {result['file']}"
    )
    return [f"{line}: {_believed(result)}.", *(_next(runs, ["train", file]) if Path(file).is_file() else [])]


def _scored(result: results.Scored) -> list[str]:
    return [f"Validation: {_scores(result['metrics'])}", f"Test:       {_scores(result['test'])}"]


def _unreadable(sweeps: dict[str, str]) -> list[str]:
    return [f"warning: {name} is left out: {cause}" for name, cause in sweeps.items()]


def evaluate(result: results.EvaluateResult) -> list[Any]:
    paths = filter(None, [result["heatmap"], result["maps"]])
    return [*_scored(result), f"Maps:       {', '.join(map(format_path, paths))}"]


def train(result: results.TrainResult) -> list[Any]:
    model = format_path(result["model"])
    logged = [f"In MLflow:  {result['mlflow_model_uri']}"] if result["mlflow_model_uri"] else []
    uses = [["evaluate", model], ["sort", model, "in.npy", "-o", "out.npy"]]
    commands = _next(None, *(use + ["--allow-factory"] * (use[0] in result["needs_allow_factory"]) for use in uses))
    return [*_scored(result), f"Model:      {model}", *logged, *commands]


def check(result: results.CheckResult, file: Path) -> list[Any]:
    parts: list[Any] = [f"warning: {warning}" for warning in result["warnings"]]
    if result["searched"]:
        sweep, points = (
            result["config"]["sweep"],
            f"{result['points']:,}" if result["points"] else "unlimited",
        )
        parts += [
            f"{file} is a valid search space with {points} points.",
            table(["searched", "range"], result["ranges"].items()),
            f"{result['cost']['trials']} trials by {sweep['sampler']} for {format_value(sweep['objective'])}: "
            f"about {describe_cost(result['cost'])}.",
        ]
    else:
        rows = [[number, *window.values()] for number, window in enumerate(result["windows"] or [], 1)]
        parts += [
            f"{file} is a valid recipe: {describe_cost(result['cost'])}.",
            table(["window", "λ", "iterations", "peak rate"], rows),
        ]
    if estimate := result.get("estimate"):
        parts.append(
            f"On this machine ({estimate['device']}, {estimate['parallel']} at a time): "
            f"{estimate['flops']:.2g} FLOPs in about {estimate['hours']:.3g} hours "
            f"({format_duration(estimate['hours'] * 3600)}), before sharing, pruning and compiling. "
            f"It stores about {estimate['disk_bytes'] / 1e6:,.0f} MB."
        )
    return parts


def doctor(result: results.DoctorResult) -> list[Any]:
    from sortsweep.training.checkup import show_check, show_time

    lines = [", ".join(f"{name} {version}" for name, version in result["versions"].items())]
    for machine in result["machines"]:
        gpus = ", ".join(f"{gpu['name']} ({gpu['memory'] / 2**30:.0f} GiB)" for gpu in machine["gpus"]) or "no GPU"
        lines.append(f"{machine['host']}: {machine['cores']} cores, {machine['memory'] / 2**30:.0f} GiB, {gpus}")
    for found in result["placements"]:
        where = f"{found['gpus']:g} GPU each" if found["gpus"] else "on the CPU"
        lines.append(f"Trials of the {found['model']} model: room for {found['slots']}, {where}")
    verdict = f"Ready to train on {result['device']}." if result["ok"] else "Not ready."
    return [*lines, "", *map(show_check, result["checks"]), "", *map(show_time, result["steps"]), verdict]


def confirm(result: results.Confirmation, runs: Path) -> list[Any]:
    rows = [
        [
            c["name"],
            f"{c['validation']:.4f}",
            f"{c['mean']:.4f}",
            format_interval(c["interval"]),
            " ".join(f"{a:.4f}" for a in c["accuracies"]),
        ]
        for c in result["candidates"]
    ]
    return [
        table(["candidate", "validation", "test mean", "95% interval", "test, by seed"], rows),
        "",
        *result["verdicts"],
        *_next(runs, ["best", result["sweep"], "-o", "best.yaml"], ["report", result["sweep"]]),
    ]


def compare(result: results.CompareResult) -> list[Any]:
    entries = result["entries"]
    rows = [
        ["accuracy", *(f"{entry['mean']:.4f}" for entry in entries)],
        ["95% interval", *(format_interval(entry["interval"]) for entry in entries)],
        ["seeds", *(f"{entry['seeds']}{' fresh' * entry['fresh']}" for entry in entries)],
        ["FLOPs", *(f"{entry['flops']:.2g}" for entry in entries)],
        *([key, *(entry["values"][key] for entry in entries)] for key in entries[0]["values"]),
    ]
    verdict = f"Not ranked: they are scored on different tasks ({', '.join(result['task_keys'])})."
    if result["ranking"]:
        verdict = f"By validation accuracy: {', '.join(result['ranking'])}."
    return [
        table(["", *(entry["name"] for entry in entries)], rows),
        "",
        verdict,
        f"Wrote {format_path(result['plot'])}",
    ]


def reproduce(result: results.ReproduceResult) -> list[Any]:
    by_lambda = [
        [r["body"], r["lambda"], f"{r['alone']:.3f}", f"{r['after_curriculum']:.3f}", r["published"]]
        for r in result["by_lambda"]
    ]
    ablation = [[r["name"], f"{r['mean']:.4f}", format_interval(r["interval"])] for r in result["ablation"]]
    schedules = [
        [f"{r['steps']:,}", r["schedule"], r["lr"], f"{r['mean']:.4f}", format_interval(r["interval"])]
        for r in result["schedules"]
    ]
    return [
        table(
            ["model", "λ", "no curriculum", "after the curriculum", "published, no curriculum (interpolated)"],
            by_lambda,
        ),
        "",
        f"The reference run (the target alone, RMSE): test accuracy {result['reference']['test']['accuracy']:.3f}.",
        "",
        table(["ablation", "test accuracy", "95% interval"], ablation),
        "",
        *([table(["steps", "schedule", "rate", "test accuracy", "95% interval"], schedules), ""] if schedules else []),
        *result["verdicts"],
        "",
        *(f"Wrote {format_path(path)}" for path in result["figures"].values()),
    ]


def clean(result: results.CleanResult) -> list[Any]:
    freed = f"Freed {result['bytes_freed'] / 1e6:.1f} MB"
    if result["deleted_sweep"]:
        return [
            f"Deleted the sweep {result['deleted_sweep']} "
            f"and {result['windows_freed']} windows that were its alone. {freed}.",
            *_unreadable(result["unreadable"]),
        ]
    return [
        f"{freed}: the weights of {result['windows_freed']} windows. "
        f"Kept {result['windows_kept']} for best and unfinished trials.",
        *_unreadable(result["unreadable"]),
    ]


def ui(result: results.UiResult, wanted_port: int) -> list[Any]:
    titles = {
        "trials": "Trials, best first",
        "charts": "Their curves, window by window",
        "unfinished": "Pruned, failed and running trials",
        "answer": "The winner, and how to train it",
        "heatmaps": "The best trial's heatmaps",
        "slider": "The same on a slider: search for `heatmap`",
    }
    lines = [f"Port {wanted_port} is busy."] if result.get("port", wanted_port) != wanted_port else []
    lines.append(f"MLflow: {result['url']}" + ("  (Ctrl-C stops it)" if result["serving"] else ""))
    if result["sweep"]:
        lines += [
            "",
            f"Sweep {result['sweep']}",
            *(f"{titles[name]}:\n  {link}" for name, link in result["links"].items()),
        ]
    return lines


def init(result: results.InitResult, folder: Path) -> list[Any]:
    lines = [f"Wrote {path}" for path in result["copied"]] + [f"Kept  {path}" for path in result["kept"]]
    return [*lines, *_next(None, ["tune", str(folder / "search_spaces/lambda.yaml")])]
