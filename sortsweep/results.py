"""What the commands return, and print with `--json`. `docs/commands.md` explains the fields."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

Tree = dict[str, Any]
"""A recipe, a space or a part of one, as a file spells it."""


class Scores(TypedDict):
    accuracy: float
    error: float


class TargetScores(Scores):
    precision_limit: float | None
    precision_saturated: bool


class Metrics(TargetScores):
    parameters: int
    flops: int


Lambda = TypedDict("Lambda", {"lambda": float})


class TestScores(Scores, Lambda):
    accuracy_quantiles: list[float]
    error_quantiles: list[float]


class PlannedWindow(Lambda):
    iterations: int
    lr: float


class TrainedWindow(PlannedWindow):
    number: int
    key: str
    steps: int
    metrics: Metrics
    window: Scores
    seconds: float
    step_seconds: float
    reused: bool


class Cost(TypedDict):
    trials: int
    steps: int
    flops: float | None


class TimeEstimate(TypedDict):
    device: str
    parallel: int
    flops: float
    hours: float
    disk_bytes: int


class CheckResult(TypedDict):
    config: Tree
    searched: list[str]
    ranges: dict[str, Tree]
    points: int | None
    warnings: list[str]
    cost: Cost
    windows: list[PlannedWindow] | None
    estimate: NotRequired[TimeEstimate]


class SeedSummary(TypedDict):
    seed: int
    state: str
    metrics: Mapping[str, Any]
    mlflow_run_id: str | None


class Fresh(TypedDict):
    """What `confirm` found on the validation set."""

    seeds: int
    metrics: Metrics


class Edge(TypedDict):
    key: str
    end: str
    range: Tree
    wider: Tree


class Branch(TypedDict):
    trial: int
    windows: int
    """It has so many of that trial's."""
    moves: dict[str, float]


class TrialSummary(TypedDict):
    number: int
    name: str
    state: str
    reason: str | None
    params: Tree
    branch: Branch | None
    metrics: Mapping[str, Any]
    """`Metrics`, the mean over its seeds; before the first window's end, each is None."""
    unfinished: bool
    seeds: list[SeedSummary]
    fresh: Fresh | None
    mlflow_run_id: str | None
    windows_planned: int
    windows_trained: int
    windows_reused: int


class RunningTrial(Lambda):
    name: str
    window: int
    windows: int
    accuracy: float | None
    """On the target, after the window before."""


class WindowRow(PlannedWindow):
    trial: int
    seed: int
    state: str
    window: int
    steps: int
    window_accuracy: float
    window_error: float
    seconds: float
    reused: bool
    metrics: Metrics
    params: Tree


class Compute(TypedDict):
    windows_trained: int
    windows_reused: int
    flops_trained: int
    flops_reused: int
    flops_pruned: int
    step_seconds: float


class References(TypedDict):
    chance: float | None
    control: float | None
    published: float | None


class BriefStatus(TypedDict):
    name: str
    running: bool
    target_trials: int
    counts: dict[str, int]
    best: int | None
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
    summary: Summary | None
    """None until a trial is complete."""
    folder: str
    objectives: list[str]
    confirmed: bool
    newer_than_confirmation: list[int]
    edges: list[Edge]
    references: References
    final_scale: int
    ranking: list[int]
    front: list[int]
    compute: Compute
    mlflow_experiment_id: str | None
    mlflow_run_id: str | None
    trials: list[TrialSummary]
    windows: NotRequired[list[WindowRow]]


class Sweeps(TypedDict):
    sweeps: list[BriefStatus]
    unreadable: dict[str, str]


class BestResult(TypedDict):
    trial: int
    confirmed: bool
    metrics: Mapping[str, Any]
    unfinished: bool
    seeds: list[SeedSummary]
    fresh: Fresh | None
    recipe: Tree
    yaml: str
    file: str | None


class Mean(TypedDict):
    mean: float
    interval: list[float] | None


class Difference(Mean):
    within_noise: bool


class OverSeeds(Mean):
    name: str
    accuracies: list[float]
    validation: float
    precision_limits: list[float | None]
    diverged: int
    flops: int


class Candidate(OverSeeds):
    difference: Difference | None
    recipe: Tree


class ControlTried(TypedDict):
    name: str
    validation: float | None


class Confirmation(TypedDict):
    sweep: str
    winner: int
    trials: list[int]
    chosen_among: NotRequired[list[int]]
    """The trials that were complete. Version 0.1 did not record them."""
    seeds: list[int]
    candidates: list[Candidate]
    control_search: list[ControlTried]
    verdicts: list[str]


class RuntimeIdentity(TypedDict):
    device: str
    threads: int | None
    compiled: bool
    torch: str


class Scored(TypedDict):
    metrics: Metrics
    test: Scores


class Trained(Scored):
    name: str
    windows: list[TrainedWindow]
    runtime: RuntimeIdentity


class TrainResult(Trained):
    model: str
    needs_allow_factory: list[str]
    """The commands that would run code from the saved model."""
    mlflow_run_id: str | None
    mlflow_model_uri: str | None


class EvaluateResult(Scored):
    heatmap: str | None
    maps: str | None


class SortResult(TypedDict):
    output: str
    shape: list[int]
    dtype: str


class ReportResult(TypedDict):
    report: str
    attached: bool
    figures: list[str]


class Compared(Mean):
    name: str
    seeds: int
    fresh: bool
    flops: int
    values: Tree
    """Of the keys that differ."""


class CompareResult(TypedDict):
    entries: list[Compared]
    ranking: list[str] | None
    """None where the tasks differ."""
    task_keys: list[str]
    plot: str


class InitResult(TypedDict):
    copied: list[str]
    kept: list[str]


class CleanResult(TypedDict):
    deleted_sweep: str | None
    windows_freed: int
    windows_kept: int
    bytes_freed: int
    unreadable: dict[str, str]


class UiResult(TypedDict):
    url: str
    sweep: str | None
    links: dict[str, str]
    serving: bool
    port: NotRequired[int]


class Gpu(TypedDict):
    name: str
    memory: int


class Machine(TypedDict):
    """What a node's own probe found."""

    host: str
    cores: int
    memory: int
    gpus: list[Gpu]
    fault: str | None
    """Why torch cannot use the GPUs that it counts."""
    versions: dict[str, str]


class Placed(TypedDict):
    model: str
    device: str
    cpus: float
    gpus: float
    slots: int


class Check(TypedDict):
    name: str
    ok: bool
    finding: str


class StepTime(TypedDict):
    model: str
    eager_seconds: float
    captured_seconds: float | None


class DoctorResult(TypedDict):
    ok: bool
    device: str | None
    versions: dict[str, str]
    machines: list[Machine]
    placements: list[Placed]
    checks: list[Check]
    steps: list[StepTime]


class LambdaRow(Lambda):
    body: str
    alone: float
    after_curriculum: float
    published: float | None


class RateTried(TypedDict):
    lr: float
    validation: float


class ScheduleRow(OverSeeds):
    schedule: str
    steps: int
    lr: float
    rate_search: list[RateTried]
    recipe: Tree


class Findings(TypedDict):
    scale: str
    recipe: Tree
    by_lambda: list[LambdaRow]
    tests: dict[str, dict[str, list[TestScores]]]
    reference: Scored
    curriculum: dict[str, Metrics]
    ablation: list[OverSeeds]
    schedules: list[ScheduleRow]
    effects: dict[str, Difference]
    verdicts: list[str]


class ReproduceResult(Findings):
    figures: dict[str, str]


def in_ranking_order(status: Status) -> list[TrialSummary]:
    """The complete trials, best first, then the others by number."""
    place = {number: index for index, number in enumerate(status["ranking"])}
    return sorted(status["trials"], key=lambda trial: (place.get(trial["number"], len(place)), trial["number"]))


def believed(trial: TrialSummary | BestResult) -> tuple[Mapping[str, Any], str]:
    """Its best known metrics, and what they rest on."""
    if trial["fresh"]:
        return trial["fresh"]["metrics"], f"{trial['fresh']['seeds']} fresh"
    return trial["metrics"], str(sum(seed["metrics"]["accuracy"] is not None for seed in trial["seeds"]))


def own_metrics(metrics: Mapping[str, Any]) -> list[str]:
    """The names of those that a user's task adds."""
    return [name for name in metrics if name not in Metrics.__annotations__]
