"""The commands and their `--help`. Each calls the function of the same name in `sortsweep` and prints the result.

The package imports such a function on first use, so `--help` and `check` do not wait for torch, Ray or MLflow.
A command's docstring is its help, and the list of commands shows the first sentence.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

import sortsweep
from sortsweep.cli import messages
from sortsweep.cli.terminal import Terminal
from sortsweep.errors import BadInput
from sortsweep.utils.folders import DEFAULT_RUNS

_RUNS = Path(DEFAULT_RUNS)
_SWEEP_HELP = "The sweep's name, or its search space file."

# The arguments and options that several commands share.
Sweep = Annotated[str, typer.Argument(help=_SWEEP_HELP)]
Model = Annotated[Path, typer.Argument(help="A model that `train` saved: its file or its folder.")]
Runs = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds sweeps, models and MLflow's database.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in --set model.width=64. Can be repeated."),
]
Address = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Use this Ray cluster. Default: $RAY_ADDRESS, or else this machine."),
]
TrackingUri = Annotated[
    str | None,
    typer.Option(
        metavar="URI", help="Log to this MLflow server. Default: $MLFLOW_TRACKING_URI, or else the runs folder."
    ),
]
Device = Annotated[
    str | None,
    typer.Option(metavar="DEVICE", help="Run on auto, cpu, cuda or cuda:N. Default: CUDA if it is available."),
]
NoReuse = Annotated[bool, typer.Option("--no-reuse", help="Do not reuse windows that other trainings have stored.")]
RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run the trainings that failed again.")]
AllowFactory = Annotated[
    bool,
    typer.Option("--allow-factory", help="Run the Python code that is saved in the model. Only do so if you trust it."),
]

app = typer.Typer(
    help=(
        "Find a training curriculum for any PyTorch task, and test it against training without one.\n\n"
        "A task has dials, which are numbers that set how hard its examples are. A curriculum is a list of windows, "
        "and each window trains for some steps at one setting of the dials. A sweep searches for the best curriculum, "
        "and each point that it tries is a trial.\n\n"
        'Bring your own task and model, or use the built-in task of the paper "Learning to Sort in Continuous '
        'Spaces". Its one dial is λ, and a smaller λ is harder.\n\n'
        "Start with `sortsweep init`, then run `tune`, `confirm` and `train`. "
        "`sortsweep COMMAND --help` explains a command."
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _open_terminal(context: typer.Context, as_json: bool) -> Terminal:
    """Create the command's terminal, and leave it in the context so that `main` can show an error on it."""
    terminal = Terminal(as_json=as_json)
    context.obj["terminal"] = terminal
    return terminal


def _print_version(requested: bool) -> None:
    if requested:
        print(f"sortsweep {sortsweep.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Declare the options that come before a command's name."""


@app.command()
def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="The folder to copy them into.")] = Path(),
    as_json: Json = False,
) -> None:
    """Copy the example search spaces and recipes into a folder.

    A recipe describes one training. A search space is a recipe in which some values are ranges. Files that already
    exist are kept.

    Next, run `sortsweep tune search_spaces/lambda.yaml`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.init(folder)
    terminal.show_result(result, messages.init(result, folder))


@app.command()
def check(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The YAML file of a search space or a recipe.")],
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and estimate the hours and the disk space needed.")
    ] = False,
    sets: Sets = None,
    as_json: Json = False,
) -> None:
    """Validate a search space or a recipe, and show its cost.

    For a search space, this lists the searched keys and their ranges. For a recipe, it lists the windows.

    Next, pass a search space to `sortsweep tune`, or a recipe to `sortsweep train`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.check(file, sets, estimate=estimate)
    terminal.show_result(result, messages.check(result, file))


@app.command()
def doctor(context: typer.Context, device: Device = None, address: Address = None, as_json: Json = False) -> None:
    """Check that this machine or a cluster is ready to train.

    This lists the hardware and the library versions, runs a few short checks, and times a training step. The exit
    status is 1 if a check fails.

    Next, run `sortsweep tune`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.doctor(device=device, address=address, listener=terminal)
    terminal.show_result(result, messages.doctor(result))
    raise typer.Exit(0 if result["ok"] else 1)


@app.command()
def tune(
    context: typer.Context,
    space: Annotated[Path, typer.Argument(help="The YAML file of a search space.")],
    trials: Annotated[
        int | None,
        typer.Option(min=1, help="The total number of trials, including those already run. Default: sweep.trials."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The sweep's name. Default: sweep.name, or else the file's name.")
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Save and stop after this long, such as 30m or 2h.")
    ] = None,
    from_sweep: Annotated[
        str | None, typer.Option("--from", metavar="SWEEP", help="Warm-start the search from this earlier sweep.")
    ] = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    retry_failed: RetryFailed = False,
    no_reuse: NoReuse = False,
    sets: Sets = None,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Search for the best curriculum in a search space.

    This runs a sweep, and writes its best trial as a recipe. Run the same command again to resume an interrupted
    sweep, or with a larger --trials to extend a finished one.

    Next, browse the trials with `sortsweep ui`, and check the winner with `sortsweep confirm`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.tune(
        space,
        sets,
        trials=trials,
        name=name,
        timeout=timeout,
        from_sweep=from_sweep,
        address=address,
        tracking_uri=tracking_uri,
        retry_failed=retry_failed,
        reuse=not no_reuse,
        runs=runs,
        listener=terminal,
    )
    terminal.show_result(result, messages.tune(result, runs))


@app.command()
def status(
    context: typer.Context,
    sweep: Annotated[str | None, typer.Argument(help=f"{_SWEEP_HELP} Leave it out to list all sweeps.")] = None,
    windows: Annotated[bool, typer.Option("--windows", help="Show one row for each window of each trial.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the rows as CSV.")] = False,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Show a sweep's leaderboard, or list all sweeps.

    This also works while the sweep is running.

    Next, see the plots with `sortsweep report`, or get the winner's recipe with `sortsweep best`.
    """
    from sortsweep.reports.csv_export import to_csv

    terminal = _open_terminal(context, as_json)
    if as_csv and as_json:
        raise BadInput("--csv and --json cannot be used together. Pass only one of them")
    if as_csv:
        terminal.write(to_csv(sortsweep.status(sweep, windows=windows, runs=runs)))
    elif sweep is None:
        all_sweeps = sortsweep.status(windows=windows, runs=runs)
        terminal.show_result(all_sweeps, messages.sweeps(all_sweeps))
    else:
        result = sortsweep.status(sweep, windows=windows, runs=runs)
        terminal.show_result(result, messages.windows(result) if windows else messages.status(result))


@app.command()
def ui(
    context: typer.Context,
    sweep: Annotated[str | None, typer.Argument(help=f"{_SWEEP_HELP} Default: the newest sweep.")] = None,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port to serve on. If it is busy, the next free one is used.")
    ] = 5000,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Browse a sweep in MLflow's UI.

    This serves the UI on this machine until you press Ctrl-C, and prints links to the sweep's trials, curves and
    pictures.

    Next, open one of the links in a browser.
    """
    from sortsweep.api.ui import UiResult
    from sortsweep.api.ui import ui as serve_ui

    terminal = _open_terminal(context, as_json)

    def show_links(result: UiResult) -> None:
        terminal.show_result(result, messages.ui(result, port))
        # --json promises one document, so the Ctrl-C or error that ends the server must not print a second.
        terminal.as_json = False

    terminal.say("Starting MLflow's UI...")
    serve_ui(show_links, sweep, port=port, runs=runs, listener=terminal)


@app.command()
def confirm(
    context: typer.Context,
    sweep: Sweep,
    top: Annotated[int, typer.Option(min=1, help="Among how many of the best schedules to choose.")] = 3,
    seeds: Annotated[int, typer.Option(min=1, help="The fresh seeds on which the two sides are compared.")] = 5,
    all_seeds: Annotated[
        bool, typer.Option("--all-seeds", help="Give the other schedules and the plain baselines every seed too.")
    ] = False,
    scale: Annotated[float, typer.Option(help="Compare the sides at this multiple of their length.")] = 1,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Set how the jobs run, as in --set sweep.parallel=2. Can be repeated."
        ),
    ] = None,
    address: Address = None,
    tracking_uri: TrackingUri = None,
    retry_failed: RetryFailed = False,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Test whether a curriculum beats none, and what it saves.

    The best schedule and the best training without a curriculum (the control) get the same budget and the same search
    for a learning rate. Then they are compared on fresh seeds. Run the same command again to resume.

    Next, write the winner's recipe with `sortsweep best`, or see the plots with `sortsweep report`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.confirm(
        sweep,
        overrides,
        top=top,
        seeds=seeds,
        all_seeds=all_seeds,
        scale=scale,
        address=address,
        tracking_uri=tracking_uri,
        retry_failed=retry_failed,
        runs=runs,
        listener=terminal,
    )
    terminal.show_result(result, messages.confirm(result, runs))


@app.command()
def report(
    context: typer.Context,
    sweep: Sweep,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The .html or .pdf file to write. Default: report.html in the sweep's folder.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write each plot into this folder, with its data as CSV.")
    ] = None,
    figure_format: Annotated[
        str, typer.Option("--format", metavar="pdf|svg|png", help="The file format of the plots in --figures.")
    ] = "pdf",
    tracking_uri: Annotated[
        str | None,
        typer.Option(
            metavar="URI",
            help="The sweep's MLflow server, with its password if it needs one. Default: where the sweep was logged.",
        ),
    ] = None,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Write a sweep's report as one HTML page or as a PDF.

    The report shows the best schedule, its score and plots of the search. It is also attached to the sweep in MLflow.

    Next, open the file in a browser.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.report(
        sweep,
        terminal.resolve_output(output),
        figures=figures,
        figure_format=figure_format,
        tracking_uri=tracking_uri,
        runs=runs,
        listener=terminal,
    )
    terminal.show_result(result, messages.report(result))


@app.command()
def compare(
    context: typer.Context,
    names: Annotated[
        list[str],
        typer.Argument(
            help="Two or more names. Each is a sweep (for its best trial), SWEEP:N (for its trial N), "
            "or a training that `train` ran."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The .png, .pdf or .svg file for the plot. Default: compare.png in the runs folder.",
        ),
    ] = None,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Compare sweeps, trials or trainings side by side.

    This prints their validation scores and the keys in which they differ, and plots the score against compute. The
    score is the objective of the first sweep that you name.

    Next, get a trial's recipe with `sortsweep best SWEEP --trial N`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.compare(*names, output=terminal.resolve_output(output), runs=runs)
    terminal.show_result(result, messages.compare(result))


@app.command()
def best(
    context: typer.Context,
    sweep: Sweep,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .yaml or .json file for the recipe, or a .csv file for each step's dials and rate. "
            "Default: print the recipe.",
        ),
    ] = None,
    curriculum: Annotated[
        bool | None, typer.Option(help="Take the best schedule, or the best control, whichever of them won.")
    ] = None,
    trial: Annotated[int | None, typer.Option(help="Take the trial with this number instead of the best.")] = None,
    max_flops: Annotated[
        float | None, typer.Option(help="Take the best trial that trains in at most this many FLOPs.")
    ] = None,
    min_accuracy: Annotated[
        float | None,
        typer.Option(help="Take the cheapest trial that reaches this validation accuracy, if the task has one."),
    ] = None,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Print or write a sweep's best trial as a recipe.

    That may be one without a curriculum. After `sortsweep confirm`, it is the side that won on fresh seeds.

    Next, pass the recipe's file to `sortsweep train`, or to `sortsweep.Schedule.load` for a training loop of your own.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.best(
        sweep,
        terminal.resolve_output(output),
        curriculum=curriculum,
        trial=trial,
        max_flops=max_flops,
        min_accuracy=min_accuracy,
        runs=runs,
    )
    terminal.show_result(result, messages.best(result, runs))


@app.command()
def train(
    context: typer.Context,
    recipe: Annotated[Path, typer.Argument(help="The YAML file of a recipe. It must have no ranges.")],
    init: Annotated[Path | None, typer.Option(metavar="MODEL", help="Start from this saved model's weights.")] = None,
    scale: Annotated[float, typer.Option(help="Multiply each window's length by this factor.")] = 1,
    scale_lr: Annotated[
        bool, typer.Option("--scale-lr", help="Adjust the learning rates to --scale: a longer run gets lower ones.")
    ] = False,
    device: Device = None,
    threads: Annotated[int | None, typer.Option(help="The number of CPU threads. Default: 1, as in a trial.")] = None,
    name: Annotated[str | None, typer.Option(help="The training's name. Default: the file's name.")] = None,
    tracking_uri: TrackingUri = None,
    no_reuse: NoReuse = False,
    sets: Sets = None,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Train a recipe, test the model and save it.

    Windows that a sweep has already trained are reused. Run the same command again to resume.

    Next, score the model with `sortsweep evaluate`, or open it in Python with `sortsweep.load_model`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.train(
        recipe,
        sets,
        init=init,
        scale=scale,
        scale_lr=scale_lr,
        device=device,
        threads=threads,
        name=name,
        tracking_uri=tracking_uri,
        reuse=not no_reuse,
        runs=runs,
        listener=terminal,
    )
    terminal.show_result(result, messages.train(result))


@app.command()
def evaluate(
    context: typer.Context,
    model: Model,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score a sorting model on the sequences in this .npz file.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The .png, .pdf or .svg file for the picture. Default: a .png beside the model.",
        ),
    ] = None,
    device: Device = None,
    allow_factory: AllowFactory = False,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a task or evaluation key, as in --set evaluation.test=500. Can be repeated.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a saved model, and draw its score over the dials.

    The model is scored on the task that it was trained on, unless you pass --set or --data. The picture's arrays are
    written beside it as a .npz file.

    Next, open the model in Python with `sortsweep.load_model`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.evaluate(
        model,
        sets,
        data=data,
        output=terminal.resolve_output(output),
        device=device,
        allow_factory=allow_factory,
        listener=terminal,
    )
    terminal.show_result(result, messages.evaluate(result))


@app.command()
def sort(
    context: typer.Context,
    model: Model,
    array: Annotated[
        Path, typer.Argument(help="A .npy file with an array of shape (batch, length, dim) or (length, dim).")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .npy file to write.")],
    device: Device = None,
    allow_factory: AllowFactory = False,
    as_json: Json = False,
) -> None:
    """Sort a .npy file with a model of the sorting task.

    The model sorts along the direction that it was trained on. A model with the `rank` head returns the input vectors
    themselves, and the other heads return approximations of them.

    Next, read the result with `numpy.load`.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.sort(
        model,
        array,
        terminal.resolve_output(output),
        device=device,
        allow_factory=allow_factory,
        listener=terminal,
    )
    terminal.show_result(result, messages.sort(result, output))


@app.command()
def reproduce(
    context: typer.Context,
    scale: Annotated[
        str,
        typer.Option(
            metavar="cpu|paper", help="`cpu` trains small models. `paper` trains the paper's models, and needs GPUs."
        ),
    ] = "cpu",
    address: Address = None,
    tracking_uri: TrackingUri = None,
    retry_failed: RetryFailed = False,
    sets: Sets = None,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Run the paper's experiments and draw its figures.

    The paper is "Learning to Sort in Continuous Spaces". This draws its figures 2, 4, 5 and 6, and adds an ablation of
    the curriculum and the loss. --set changes the recipe that every experiment is based on. Run the same command again
    to resume.

    Next, open the figures, which are under reproduce/ in the runs folder.
    """
    terminal = _open_terminal(context, as_json)
    result = sortsweep.reproduce(
        scale,
        sets,
        address=address,
        tracking_uri=tracking_uri,
        retry_failed=retry_failed,
        runs=runs,
        listener=terminal,
    )
    terminal.show_result(result, messages.reproduce(result))


@app.command()
def clean(
    context: typer.Context,
    sweep: Annotated[
        str | None, typer.Option(metavar="NAME", help="Delete this whole sweep, with its trials and MLflow runs.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before deleting the sweep.")] = False,
    runs: Runs = _RUNS,
    as_json: Json = False,
) -> None:
    """Free disk space, or delete a sweep.

    Without --sweep, this deletes stored weights, except those of each sweep's best trials and of unfinished trainings.
    Scores, pictures and saved models are kept.

    Next, `sortsweep status` lists the sweeps that remain.
    """
    terminal = _open_terminal(context, as_json)
    if sweep is not None and not yes:
        _ask_before_deleting(sweep, runs, terminal)
    result = sortsweep.clean(sweep, runs=runs)
    terminal.show_result(result, messages.clean(result))


def _ask_before_deleting(sweep: str, runs: Path, terminal: Terminal) -> None:
    """Raise an error unless the user agrees. Asking reads the sweep, so only --yes can delete a damaged one."""
    terminal.say(messages.deletion_question(sortsweep.status(sweep, runs=runs)))
    answer = sys.stdin.readline().strip().lower()
    if answer not in ("y", "yes"):
        raise BadInput("nothing was deleted. To delete the sweep, answer y or pass --yes")
