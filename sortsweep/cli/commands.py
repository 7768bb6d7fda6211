"""The commands. Each calls one job and prints its summary; jobs are imported only when called."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import sortsweep
from sortsweep.cli import messages
from sortsweep.cli.options import (
    RUNS,
    Address,
    AllowFactory,
    AnySweep,
    Device,
    Json,
    Model,
    NoReuse,
    Output,
    RetryFailed,
    Runs,
    Sets,
    Sweep,
    TrackingUri,
)
from sortsweep.cli.terminal import Terminal
from sortsweep.errors import BadInput
from sortsweep.results import UiResult
from sortsweep.utils.formatting import format_path

app = typer.Typer(
    help="Find a training curriculum for networks that learn to sort continuous vectors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _terminal(context: typer.Context, as_json: bool) -> Terminal:
    terminal = context.obj["terminal"] = Terminal()
    terminal.as_json = as_json
    return terminal


def _version(asked: bool) -> None:
    if asked:
        print(f"sortsweep {sortsweep.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(context: typer.Context, folder: Annotated[Path, typer.Argument()] = Path(), as_json: Json = False) -> None:
    """Copy the shipped search spaces and recipes into a folder."""
    terminal = _terminal(context, as_json)
    result = sortsweep.init(folder)
    terminal.result(result, messages.init(result, folder))


@app.command()
def check(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A search space or a recipe.")],
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and print the expected hours.")
    ] = False,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Validate a file, and show what it searches and costs."""
    terminal = _terminal(context, as_json)
    result = sortsweep.check(file, sets, estimate=estimate)
    terminal.result(result, messages.check(result, file))


@app.command()
def doctor(context: typer.Context, device: Device = None, address: Address = None, as_json: Json = False) -> None:
    """Check that this machine is ready, and time a step."""
    terminal = _terminal(context, as_json)
    result = sortsweep.doctor(device=device, address=address, listener=terminal)
    terminal.result(result, messages.doctor(result))
    raise typer.Exit(0 if result["ok"] else 1)


@app.command()
def tune(
    context: typer.Context,
    space: Annotated[Path, typer.Argument(help="A search space.")],
    trials: Annotated[int | None, typer.Option(min=1, help="Trials in all, those already run included.")] = None,
    name: Annotated[str | None, typer.Option(help="The sweep's name. Default: the file's.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="2h", help="Save and stop after this long.")] = None,
    from_sweep: Annotated[str | None, typer.Option("--from", metavar="SWEEP", help="Start from its results.")] = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    retry_failed: RetryFailed = False,
    no_reuse: NoReuse = False,
    sets: Sets = None,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Run, resume or extend a sweep."""
    terminal = _terminal(context, as_json)
    result = sortsweep.tune(
        space, sets, trials=trials, name=name, timeout=timeout, address=address, tracking_uri=tracking_uri,
        retry_failed=retry_failed, reuse=not no_reuse, runs=runs, listener=terminal, from_sweep=from_sweep,
    )  # fmt: skip
    terminal.result(result, messages.tune(result, runs))


@app.command()
def status(
    context: typer.Context,
    sweep: AnySweep = None,
    windows: Annotated[bool, typer.Option("--windows", help="One row for each trial and window.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Show a sweep's leaderboard; without a name, the sweeps."""
    from sortsweep.reports.csv_export import to_csv

    terminal = _terminal(context, as_json)
    if as_csv and as_json:
        raise BadInput("--csv and --json cannot both be the output. Keep one")
    if as_csv:
        terminal.write(to_csv(sortsweep.status(sweep, windows=windows, runs=runs)))
    elif sweep is None:
        terminal.result(listed := sortsweep.status(windows=windows, runs=runs), messages.sweeps(listed))
    else:
        result = sortsweep.status(sweep, windows=windows, runs=runs)
        terminal.result(result, messages.windows(result) if windows else messages.status(result))


@app.command()
def ui(
    context: typer.Context,
    sweep: AnySweep = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="If it is busy, the next free one is used.")] = 5000,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Serve MLflow's UI, with links to a sweep (by default the newest)."""
    from sortsweep.api.ui import ui as browse

    terminal = _terminal(context, as_json)

    def ready(result: UiResult) -> None:
        terminal.result(result, messages.ui(result, port))
        terminal.as_json = False  # the one document has been printed

    terminal.say("Starting MLflow's UI...")
    browse(ready, sweep, port=port, runs=runs, listener=terminal)


@app.command()
def confirm(
    context: typer.Context,
    sweep: Sweep,
    top: Annotated[int, typer.Option(min=1, help="How many leaders to retrain.")] = 3,
    seeds: Annotated[int, typer.Option(min=1, help="Fresh seeds for each candidate.")] = 5,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    retry_failed: RetryFailed = False,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Retrain the leaders on fresh seeds, beside the control and the paper's schedule."""
    terminal = _terminal(context, as_json)
    result = sortsweep.confirm(
        sweep, top=top, seeds=seeds, address=address, tracking_uri=tracking_uri, retry_failed=retry_failed,
        runs=runs, listener=terminal,
    )  # fmt: skip
    terminal.result(result, messages.confirm(result, runs))


@app.command()
def report(
    context: typer.Context,
    sweep: Sweep,
    output: Output = None,
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each plot, and its data.")] = None,
    figure_format: Annotated[str, typer.Option("--format", metavar="pdf|svg|png", help="Of those plots.")] = "pdf",
    tracking_uri: TrackingUri = None,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Write a sweep's report as one HTML page, or as a PDF."""
    terminal = _terminal(context, as_json)
    result = sortsweep.report(
        sweep, terminal.output(output), figures=figures, figure_format=figure_format, tracking_uri=tracking_uri,
        runs=runs, listener=terminal,
    )  # fmt: skip
    terminal.result(result, [f"Wrote {format_path(path)}" for path in [result["report"], *result["figures"]]])


@app.command()
def compare(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(help="Sweeps, trials as SWEEP:N, or final trainings.")],
    output: Output = None,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Put sweeps, trials or trainings side by side, with a plot."""
    terminal = _terminal(context, as_json)
    result = sortsweep.compare(*names, output=terminal.output(output), runs=runs)
    terminal.result(result, messages.compare(result))


@app.command()
def best(
    context: typer.Context,
    sweep: Sweep,
    output: Output = None,
    trial: Annotated[int | None, typer.Option(help="Take this trial instead.")] = None,
    max_flops: Annotated[float | None, typer.Option(help="The best trial within this cost.")] = None,
    min_accuracy: Annotated[float | None, typer.Option(help="The cheapest trial with this accuracy.")] = None,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Print or write the best finished trial as a recipe."""
    terminal = _terminal(context, as_json)
    output = terminal.output(output)
    result = sortsweep.best(sweep, output, trial=trial, max_flops=max_flops, min_accuracy=min_accuracy, runs=runs)
    terminal.result(result, messages.best(result, runs))


@app.command()
def train(
    context: typer.Context,
    recipe: Annotated[Path, typer.Argument(help="A recipe: a file without ranges.")],
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="Start from this saved model's weights.")] = None,
    scale: Annotated[float, typer.Option(help="Multiply the iterations by this.")] = 1,
    scale_lr: Annotated[bool, typer.Option("--scale-lr", help="Also lower the rates to suit --scale.")] = False,
    device: Device = None,
    threads: Annotated[int | None, typer.Option(help="Default: 1, as in a trial.")] = None,
    name: Annotated[str | None, typer.Option(help="The training's name. Default: the file's.")] = None,
    tracking_uri: TrackingUri = None,
    no_reuse: NoReuse = False,
    sets: Sets = None,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Train a recipe, score it on the test set, and save the model."""
    terminal = _terminal(context, as_json)
    result = sortsweep.train(
        recipe, sets, init=init, scale=scale, scale_lr=scale_lr, device=device, threads=threads, name=name,
        tracking_uri=tracking_uri, reuse=not no_reuse, runs=runs, listener=terminal,
    )  # fmt: skip
    terminal.result(result, messages.train(result))


@app.command()
def evaluate(
    context: typer.Context,
    model: Model,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Score it on these recorded sequences.")] = None,
    output: Output = None,
    device: Device = None,
    allow_factory: AllowFactory = False,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Score a saved model and draw its maps; --set task.KEY=V changes the task."""
    terminal = _terminal(context, as_json)
    result = sortsweep.evaluate(
        model, sets, data=data, output=terminal.output(output), device=device, allow_factory=allow_factory
    )
    terminal.result(result, messages.evaluate(result))


@app.command()
def sort(
    context: typer.Context,
    model: Model,
    array: Annotated[Path, typer.Argument(help="A .npy array of shape (b, n, d) or (n, d).")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npy file to write.")],
    device: Device = None,
    allow_factory: AllowFactory = False,
    as_json: Json = False,
) -> None:
    """Write a model's prediction for an array."""
    terminal = _terminal(context, as_json)
    result = sortsweep.sort(
        model, array, terminal.output(output) or output, device=device, allow_factory=allow_factory, listener=terminal
    )
    terminal.result(result, [f"Wrote {output}: {result['dtype']}, {tuple(result['shape'])}."])


@app.command()
def reproduce(
    context: typer.Context,
    scale: Annotated[str, typer.Option(metavar="cpu|paper", help="Small models, or the paper's own (GPUs).")] = "cpu",
    address: Address = None,
    tracking_uri: TrackingUri = None,
    retry_failed: RetryFailed = False,
    sets: Sets = None,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Run the paper's experiments and an ablation, and draw the figures."""
    terminal = _terminal(context, as_json)
    result = sortsweep.reproduce(
        scale, sets, address=address, tracking_uri=tracking_uri, retry_failed=retry_failed, runs=runs, listener=terminal
    )
    terminal.result(result, messages.reproduce(result))


@app.command()
def clean(
    context: typer.Context,
    sweep: Annotated[str | None, typer.Option(metavar="NAME", help="Delete this sweep instead.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Delete without asking.")] = False,
    runs: Runs = RUNS,
    as_json: Json = False,
) -> None:
    """Free stored weights, except those of best and unfinished trials."""
    terminal = _terminal(context, as_json)
    if sweep is not None and not yes:
        found = sortsweep.status(sweep, runs=runs)  # with --yes, a damaged sweep can be deleted too
        terminal.say(
            f"Delete the sweep {found['name']}, its {len(found['trials'])} trials and their MLflow runs? [y/N]"
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise BadInput("nothing was deleted. Answer y, or pass --yes")
    result = sortsweep.clean(sweep, runs=runs)
    terminal.result(result, messages.clean(result))
