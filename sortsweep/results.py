"""The types of what the commands return, and print with `--json`.

Every result is a plain dict at run time. `docs/commands.md` describes the commands themselves.

The docstrings below use these terms:

- A *dial* is a number that sets how hard a task's examples are.
- A *window* is one stage of a curriculum, with a value for each dial.
- The *target* is the window in which each dial has its target value. Trials are ranked by their scores on it.
- A *recipe* is the full configuration of one training, and a *search space* is a recipe with ranges in it.
- *Fresh seeds* are those on which `confirm` retrains the best trials. The search never used them.
- A *control* is a training without a curriculum: its dials are constant.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

Tree = dict[str, Any]
"""A recipe, a search space or a part of one, as the nested dicts that its YAML file would give."""


# Scores and windows, which many results share.


class Scores(TypedDict, total=False):
    """A model's scores on one set of examples. A user's task adds its metrics under their own names.

    A task with named dials has `loss` and its own metrics only. The other tasks have `error`, and most `accuracy`.
    """

    loss: float
    accuracy: float
    """From 0 to 1. For sorting, the fraction of positions whose prediction is nearest to the right vector."""
    error: float
    """The paper's weighted error, where 0 is perfect and 1 is no learning, or the loss that a user's task defines."""


class TargetScores(Scores, total=False):
    """A model's scores on the target's validation set, with its precision limit."""

    precision_limit: float | None
    """The smallest spread sigma that the model still sorts with 90% accuracy, as a fraction of the range of mu.

    The value is None if the model fails even at the largest sigma, or if the task has no mu and sigma.
    """
    precision_saturated: bool
    """Whether the model passed at the smallest sigma that was tried, so that its true limit may be finer."""


class Metrics(TargetScores):
    """A model's scores on the target, with its size and the cost of its training."""

    parameters: int
    """The number of the model's parameters."""
    flops: int
    """The floating-point operations of all its training steps so far. Both costs are 0 if they are not counted."""


class Dialled(TypedDict):
    """A base for the types that hold a window's dials."""

    dials: dict[str, float]


class TestScores(Scores, Dialled, total=False):
    """A model's scores on the test set of one window."""

    accuracy_quantiles: list[float]
    """The 5%, 25%, 50%, 75% and 95% quantiles of the accuracies of single examples."""
    error_quantiles: list[float]
    """The same quantiles of the errors of single examples."""


class PlannedWindow(Dialled):
    """One window of a schedule."""

    iterations: int
    """The window's length. One iteration trains on `training.sequences` examples, or is one step with named dials."""
    lr: float | None
    """The window's peak learning rate, or None if your loop sets its own."""


class TrainedWindow(PlannedWindow):
    """One window of a training, with the scores at its end."""

    number: int
    """The window's position in the schedule, counted from 1."""
    key: str
    """The hash under which the window is stored."""
    steps: int
    """The optimiser steps of this window and all earlier ones."""
    metrics: Metrics
    """The scores on the target."""
    window: Scores
    """The scores on this window's validation set."""
    seconds: float
    """The time that training and scoring this window took."""
    step_seconds: float
    """The part of `seconds` that was spent in training steps."""
    reused: bool
    """Whether the window was read from the store instead of being trained again."""
    has_picture: bool


# The result of `check`.


class Cost(TypedDict):
    """The expected cost of all trials together, before any sharing of windows or pruning."""

    trials: int
    steps: int | None
    """None for a user's task or model under `curriculum.total_flops`, until its code has been run."""
    flops: float | None
    """None for a user's model, whose FLOPs are only known once it has been built."""


class TimeEstimate(TypedDict):
    """The time and disk space that training is expected to take on this machine."""

    device: str
    parallel: int
    """The number of trials that would train at once."""
    flops: float
    hours: float
    """The hours of the whole sweep, with start-up, scoring and logging."""
    training_hours: float
    """The part of those that goes to training steps."""
    disk_bytes: int


class CheckResult(TypedDict):
    """The result of `check`."""

    config: Tree
    """The file, with its defaults filled in."""
    searched: list[str]
    """The dotted keys that have a range."""
    ranges: dict[str, Tree]
    """The range of each searched key."""
    points: int | None
    """The number of points in the search space, or None if a range is continuous."""
    warnings: list[str]
    cost: Cost
    windows: list[PlannedWindow] | None
    """The schedule of a recipe, or None for a file that has ranges, or whose steps are not known."""
    yaml: NotRequired[str]
    """Present with `sweep.ranges: auto`: the file, with those ranges written out."""
    estimate: NotRequired[TimeEstimate]
    """Present with `--estimate`."""


# The results of `tune`, `status` and `best`.


class SeedSummary(TypedDict):
    """The training of one trial on one seed."""

    seed: int
    state: str
    """One of `complete`, `pruned`, `failed` and `running`."""
    metrics: Mapping[str, Any]
    """The keys of `Metrics`. Every value is None unless the training has completed or diverged."""
    mlflow_run_id: str | None


class Fresh(TypedDict):
    """A trial's validation scores on the fresh seeds on which `confirm` retrained it."""

    seeds: int
    """The number of fresh seeds."""
    metrics: Metrics
    """The mean over those seeds."""


class Edge(TypedDict):
    """A range that may be too narrow, because the best trials lie at one of its ends."""

    key: str
    """The dotted key that has the range."""
    end: str
    """Either `lower` or `upper`."""
    range: Tree
    wider: Tree
    """A range to try instead, which extends beyond that end."""


class BestAtBudget(TypedDict):
    """The best of the trials that fit into one budget, and into no smaller one."""

    key: str
    """The searched key that sets the budget, such as `curriculum.total_steps`."""
    budget: float
    trial: int


class TrialSummary(TypedDict):
    """One trial of a sweep."""

    number: int
    name: str
    state: str
    """One of `complete`, `pruned`, `failed` and `running`."""
    reason: str | None
    """Why the trial was pruned or failed."""
    objective: str
    """The objective whose metric the sweep reports, such as `accuracy` or `min:loss`."""
    params: Tree
    """The values of the searched keys."""
    branch: Tree | None
    """None, unless the former sampler `branch` made the trial."""
    metrics: Mapping[str, Any]
    """The keys of `Metrics`, as the mean over the search's seeds. Every value is None until the first window ends."""
    unfinished: bool
    """Whether the trial has neither completed nor diverged, in which case `metrics` are those of its last window."""
    seeds: list[SeedSummary]
    fresh: Fresh | None
    """None unless `confirm` has retrained the trial."""
    mlflow_run_id: str | None
    windows_planned: int
    windows_trained: int
    windows_reused: int
    """The number of windows that were read from the store instead of being trained again."""
    schedule: str
    """The schedule in a few words, such as `λ 3→0.36→0.0001 in 4,000 steps`."""
    uses_curriculum: bool
    """Whether any dial changes during the training. If none does, the trial is a control."""


class RunningTrial(Dialled):
    """A trial that is training, as `Listener.running` receives it. The dials are those of its current window."""

    name: str
    window: int
    """The number of the current window, counted from 1."""
    windows: int
    """The number of windows in the trial's schedule."""
    accuracy: float | None
    """The accuracy on the target after the previous window, or None during the first window."""
    metric: str
    """The name of the metric that the sweep reports."""
    score: float | None
    """The value of that metric, in the same way as `accuracy`."""


class WindowRow(PlannedWindow):
    """One row of `status --windows`: one window of one trial on one seed. See also `TrainedWindow`."""

    trial: int
    seed: int
    state: str
    window: int
    """The window's position in the schedule, counted from 1."""
    steps: int
    window_scores: Scores
    """The scores on this window's validation set. `metrics` has those on the target."""
    seconds: float
    reused: bool
    metrics: Metrics
    params: Tree


class Compute(TypedDict):
    """What a sweep has trained, and what sharing windows and pruning have saved."""

    windows_trained: int
    windows_reused: int
    flops_trained: int
    flops_reused: int
    """The FLOPs that were saved by reading windows from the store."""
    flops_pruned: int
    """The FLOPs that the pruned trials would have needed to finish."""
    step_seconds: float
    """The time spent in training steps, summed over the trained windows."""


class References(TypedDict):
    """The scores with which to compare a sweep's best score."""

    chance: float | None
    """The accuracy of guessing, or None for a user's task."""
    control: float | None
    """The mean test score of the winner's control, or None until the winner is confirmed."""
    published: float | None
    """The accuracy of the paper's Transformer without a curriculum, or None for any other task than the paper's."""


class BriefStatus(TypedDict):
    """One sweep in the list that `status` gives when no sweep is named."""

    name: str
    running: bool
    """Whether a process is working on the sweep at this moment."""
    objectives: list[str]
    target_trials: int
    """The number of trials at which the sweep ends."""
    counts: dict[str, int]
    """The number of trials in each state."""
    best: int | None
    """The number of the best trial, or None while no trial is complete."""
    best_metrics: Metrics | None
    best_fresh: Fresh | None


class Summary(TypedDict):
    """A sweep's answer in sentences, as the terminal, the report and MLflow show it."""

    title: str
    schedule: str
    score: str
    verdict: str
    notes: list[str]


class Status(BriefStatus):
    """The result of `tune`, and of `status` for one sweep."""

    summary: Summary | None
    """None until a trial is complete."""
    folder: str
    confirmed: bool
    """Whether the best trial won on fresh seeds."""
    newer_than_confirmation: list[int]
    """The numbers of the complete trials that the last `confirm` never saw."""
    edges: list[Edge]
    references: References
    final_scale: int
    """The `--scale` that sortsweep suggests for the final training."""
    ranking: list[int]
    """The numbers of the complete trials, best first."""
    front: list[int]
    """The numbers of the trials on the Pareto front of the objectives, best first."""
    best_at_budget: list[BestAtBudget]
    """The best trial at each budget, from the smallest. The list is empty unless the space searches the budget."""
    compute: Compute
    mlflow_experiment_id: str | None
    mlflow_run_id: str | None
    """The id of the sweep's parent run."""
    trials: list[TrialSummary]
    windows: NotRequired[list[WindowRow]]
    """Present with `--windows`."""


class Sweeps(TypedDict):
    """The result of `status` when no sweep is named."""

    sweeps: list[BriefStatus]
    unreadable: dict[str, str]
    """The error message of each sweep that cannot be loaded, by the sweep's name."""


class BestResult(TypedDict):
    """The result of `best`. `metrics`, `unfinished`, `seeds` and `fresh` are as in `TrialSummary`."""

    trial: int
    objective: str
    """The objective that the sweep reports, such as `accuracy` or `min:loss`."""
    confirmed: bool
    """Whether this recipe won on fresh seeds."""
    uses_curriculum: bool
    """Whether any of the recipe's dials changes during the training."""
    verdict: str | None
    """How the sweep's best schedule compares with its best control. None while no trial is complete."""
    metrics: Mapping[str, Any]
    unfinished: bool
    seeds: list[SeedSummary]
    fresh: Fresh | None
    recipe: Tree
    """The trial's recipe, with its schedule as explicit lists."""
    yaml: str
    """The same recipe as the text of a YAML file."""
    file: str | None
    """The path to which the recipe, or its schedule as CSV, was written, if one was given."""


# The result of `confirm`.


class Mean(TypedDict):
    """A mean over seeds."""

    mean: float
    interval: list[float] | None
    """The two ends of Student's 95% confidence interval, or None for fewer than three seeds."""


class Difference(Mean):
    """The mean difference between the scores of two recipes, paired by seed."""

    within_noise: bool
    """Whether the interval contains zero, or there is no interval."""


class OverSeeds(Mean):
    """The results of one recipe on several seeds. `mean` and `interval` are those of `scores`."""

    name: str
    scores: list[float]
    """Each seed's test score, in the metric of the confirmation's `objective`. A seed that diverged scores worst."""
    accuracies: NotRequired[list[float]]
    """The test accuracy of each seed, if the task has one. A seed that diverged counts as chance."""
    validation: float
    """The mean validation score."""
    precision_limits: list[float | None]
    """The precision limit of each seed."""
    diverged: int
    """The number of seeds that diverged."""
    flops: int
    """The FLOPs of one training. Where the seeds differ, this is the largest value."""


class Candidate(OverSeeds):
    """A trial or a baseline that `confirm` trained on fresh seeds."""

    label: str
    """The name of its trainings in MLflow. It is a trial's name only if `confirm` left that trial unchanged."""
    seeds: list[int]
    """The seeds of `scores`."""
    stalled: int
    """The number of seeds that diverged, or got less than half as far as the best seed of either side."""
    difference: Difference | None
    """The best schedule's score minus this candidate's, or None for that schedule itself."""
    recipe: Tree


class RateTried(TypedDict):
    """One training in the search for a side's learning rate."""

    name: str
    validation: float | None
    """The validation score, or None if the training diverged."""


class ScoreAtCost(TypedDict):
    """A mean score over the fresh seeds, with the cost of one training."""

    score: float
    steps: int
    flops: int
    seconds: float


class Saving(TypedDict):
    """The control's cost, divided by the cost at which the schedule reaches the control's score."""

    steps: float | None
    flops: float | None
    """None if FLOPs are not counted."""
    seconds: float | None
    """The factor in the measured time of the training steps."""
    is_bound: bool
    """Whether the shortest training still reached that score, so that the true factors may be larger."""
    curriculum: list[ScoreAtCost]
    """The schedule at its whole length, and at each shorter one that was tried."""
    control: ScoreAtCost


class Confirmation(TypedDict):
    """The result of `confirm`. One that was stored by an earlier version may lack the optional fields."""

    sweep: str
    objective: str
    """The objective in whose metric all scores and differences are given, such as `accuracy` or `min:loss`."""
    split: str
    """`test`, or `validation` if the scores are those of a loop that reports no test scores."""
    scale: float
    """The length of both sides' trainings, as a multiple of that in the search."""
    uses_curriculum: bool
    """Whether the best schedule beat the control on validation. If it did not, `best` gives the control."""
    winner: int
    """The number of the trial that has the best schedule."""
    control_trial: int | None
    """The number of the trial that the control is, or was made from."""
    trials: list[int]
    """The numbers of the retrained trials, best first."""
    chosen_among: NotRequired[list[int]]
    """The numbers of all trials that were complete at the time."""
    seeds: list[int]
    """The fresh seeds on which the best schedule and the control are compared."""
    trainings: NotRequired[int]
    candidates: list[Candidate]
    """The retrained trials, best first, then the `control`, and then the other baselines."""
    saving: Saving | None
    """None unless the best schedule is ahead of the control."""
    curriculum_search: NotRequired[list[RateTried]]
    control_search: list[RateTried]
    control_is_tuned: NotRequired[bool]
    """Whether the control's search found a worse learning rate on each side of its best."""
    verdicts: list[str]
    """The conclusions, as sentences."""


# The results of `train`, `evaluate` and `sort`.


class RuntimeIdentity(TypedDict):
    """The settings outside the recipe that affect a training's numbers, and so are part of each window's key."""

    device: str
    """The type of the device, such as `cpu` or `cuda`."""
    threads: int | None
    """The number of torch's CPU threads, or None on a GPU."""
    compiled: bool
    """Whether the training step runs under `torch.compile`."""
    torch: str
    """The version of torch."""


class Scored(TypedDict):
    """A model's scores on the target."""

    metrics: Metrics
    """The scores on the validation set."""
    test: Scores
    """The scores on the test set."""


class Trained(Scored):
    """A finished training, with the scores after each of its windows."""

    name: str
    windows: list[TrainedWindow]
    runtime: RuntimeIdentity


class TrainResult(Trained):
    """The result of `train`."""

    model: str | None
    """The path of the saved model. It is None for your own loop, which saves what it likes."""
    folder: NotRequired[str]
    """For your own loop: its `run.folder`."""
    sorts: bool
    """Whether the model's task is to sort, so that the command `sort` applies to it."""
    needs_allow_factory: list[str]
    """The commands that would run Python code from the saved model, and so need `--allow-factory`.

    For a model that does not sort, the function `load_model` takes the place of the command `sort`.
    """
    mlflow_run_id: str | None
    mlflow_model_uri: str | None
    """The URI to pass to `mlflow.pyfunc.load_model`."""


class EvaluateResult(Scored):
    """The result of `evaluate`."""

    heatmap: str | None
    """The path of the picture, if one was written."""
    maps: str | None
    """The path of the `.npz` file with the picture's arrays, if one was written."""


class SortResult(TypedDict):
    """The result of `sort`: the path, the shape and the dtype of the array that was written."""

    output: str
    shape: list[int]
    dtype: str


# The results of `report` and `compare`.


class ReportResult(TypedDict):
    """The result of `report`."""

    report: str
    """The path of the report."""
    attached: bool
    """Whether the report was also attached to the sweep's parent run in MLflow."""
    figures: list[str]
    """The paths of the files that `--figures` wrote."""


class Compared(Mean):
    """One trial or training in a comparison. `mean` and `interval` are those of its validation score."""

    name: str
    seeds: int
    """The number of seeds behind the mean."""
    fresh: bool
    """Whether those are the fresh seeds of `confirm`."""
    flops: int
    values: Tree
    """This entry's value for each dotted key in which the compared recipes differ."""


class CompareResult(TypedDict):
    """The result of `compare`."""

    objective: str
    """The objective in whose metric the entries are compared."""
    entries: list[Compared]
    ranking: list[str] | None
    """The names of the entries, best first. None if their tasks differ, since their scores are then not comparable."""
    task_keys: list[str]
    """The dotted keys in which the tasks differ."""
    plot: str
    """The path of the plot."""


# The results of `init`, `clean` and `ui`.


class InitResult(TypedDict):
    """The result of `init`."""

    copied: list[str]
    """The paths of the files that were written."""
    kept: list[str]
    """The paths of the files that already existed, and were left as they were."""


class CleanResult(TypedDict):
    """The result of `clean`."""

    deleted_sweep: str | None
    """The name of the sweep that `--sweep` deleted."""
    windows_freed: int
    windows_kept: int
    bytes_freed: int
    unreadable: dict[str, str]
    """The error message of each sweep that cannot be loaded. Any window that such a sweep may need is kept."""


# The result of `doctor`.


class DoctorResult(TypedDict):
    """The result of `doctor`."""

    ok: bool
    """Whether every check passed."""
    device: str | None
    """The device on which training was checked, or None if it cannot be used."""
    versions: dict[str, str]
    machines: list[Any]
    placements: list[Any]
    checks: list[Any]
    steps: list[Any]
    """Empty unless every check of training passed."""


# The result of `reproduce`.


class Findings(TypedDict):
    """The results of the paper's experiments, and of the comparisons that sortsweep adds to them."""

    scale: str
    """Either `cpu` or `paper`."""
    recipe: Tree
    """The recipe of which each experiment is a variation."""
    by_lambda: list[Any]
    tests: dict[str, dict[str, list[TestScores]]]
    """The scores behind `by_lambda`: under `alone` or `after_curriculum`, then by body, with one entry for each λ."""
    reference: Scored
    """The model that was trained on the target alone, with the RMSE loss."""
    curriculum: dict[str, Metrics]
    """The metrics at the end of the curriculum, by body."""
    ablation: list[OverSeeds]
    """The results with and without the curriculum, for each of the two losses."""
    schedules: list[Any]
    effects: dict[str, Difference]
    """The paired differences in test accuracy, by a description of what is compared."""
    verdicts: list[str]
    """The same differences, as sentences."""


class ReproduceResult(Findings):
    """The result of `reproduce`."""

    figures: dict[str, str]
    """The path of each figure, by the figure's name."""


# Functions for reading results.


def in_ranking_order(status: Status) -> list[TrialSummary]:
    """Return a sweep's trials: first the complete ones, best first, and then the others by number."""
    ranks = {number: rank for rank, number in enumerate(status["ranking"])}
    unranked = len(ranks)
    return sorted(status["trials"], key=lambda trial: (ranks.get(trial["number"], unranked), trial["number"]))


def train_words(status: Status, best_file: str) -> list[str]:
    """Return the words of the command that trains a sweep's winner, as every page suggests it."""
    scaling = ["--scale", str(status["final_scale"]), "--scale-lr"] if status["final_scale"] > 1 else []
    return ["train", best_file, *scaling]


def best_known_metrics(trial: TrialSummary | BestResult) -> tuple[Mapping[str, Any], str]:
    """Return a trial's most reliable metrics, and a label with the number of seeds behind them.

    For a trial that `confirm` has retrained, these are the metrics on the fresh seeds, with a label such as "5 fresh".
    For any other trial they are the search's metrics, with a label such as "2".
    """
    fresh = trial["fresh"]
    if fresh:
        return fresh["metrics"], f"{fresh['seeds']} fresh"
    scored_seeds = [seed for seed in trial["seeds"] if seed["metrics"]["flops"] is not None]
    return trial["metrics"], str(len(scored_seeds))
