"""What MLflow should show, as plain data. This module does not import MLflow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.results import Tree
from sortsweep.search.trial import Job, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.tracking import metric_keys
from sortsweep.utils.formatting import format_count, format_score

GROUP_TAG = "sortsweep.group"
"""The runs of one sweep, or of one final training, have the same value of this tag."""
VIEW_ID_TAG = "sortsweep.id"
PAGE_TAG = "sortsweep.listed"
"""This tag names the page whose table lists the run."""
RANK_TAG = "sortsweep.rank"
"""A complete trial's place in the sweep's ranking. MLflow sorts tags as text, so it has leading zeros."""
CHARTED_TAG = "sortsweep.charted"
"""Whether a trial's rank is within `CHARTED_RANKS`. The UI cannot filter by comparing a tag with a number."""
CHARTED_RANKS = 3
"""The page `charts` shows this many trials, which is as many as its legend has room for."""
STARTED_TAG = "sortsweep.started"
"""When the run was made. Sorted by its own start time, the UI would fold the runs under their parent."""
OVERVIEW_FILE = "windows.png"
"""The pictures of a complete job's windows, side by side."""
SCHEDULE_PARAM = "schedule"
PARENT = "parent"
"""The view id of a sweep's parent run."""
SUMMARY_FILE = "summary.md"
"""The parent's description as an artifact. The UI shows an artifact whole, but only five lines of a description."""
NAME_SEPARATOR = " · "
"""The UI hides metric columns by default, so a finished run has its score in its name, after this separator."""
WORKFLOW = "workflowType=machine_learning"
"""A link without this query opens the UI's GenAI view."""


@dataclass(frozen=True)
class RunView:
    """Everything that one MLflow run should show at one moment."""

    id: str
    """An id that is unique within the group: a job's number, or `PARENT`. It is not MLflow's run id."""
    name: str
    state: str
    """A job's state, or `interrupted`."""
    recipe: Recipe | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    """The short schedule and the values of the searched keys."""
    untrained_key: str | None = None
    """The key of the untrained model in the window store."""
    windows: Sequence[WindowResult] = ()
    reason: str | None = None
    """Why the job failed or was pruned."""
    listed: str = ""
    """The page that lists this run: `trials` or `unfinished`. An extra seed is on neither."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """The scores by which a complete job's trial is ranked. Each is logged as `score/NAME`."""
    note: str = ""
    """Markdown that begins the description. `descriptions.py` says how it links to other runs."""
    pages: Mapping[str, Tree] = field(default_factory=dict)
    """The state of the UI's table on each page of `pages.py`. Only the parent has these."""
    objective: Objective | None = None
    """The objective that the pictures and the description show. A training outside a sweep has none."""
    rank: int | None = None
    """The trial's place in the sweep's ranking, from 1. With None, the run keeps the place that it has."""
    keeps_bad_ending: bool = False
    """Whether a run that MLflow has as failed or interrupted stays so. `state` then only stands in for a lost one."""

    @property
    def short_name(self) -> str:
        """The name without the score."""
        return self.name.partition(NAME_SEPARATOR)[0]

    def objective_for(self, window: WindowResult) -> Objective:
        """The objective by which to show one of this run's windows."""
        return self.objective or Objective.for_metrics(window.metrics)


def job_view(
    trial: Trial, job: Job, *, objective: Objective, interrupted: bool = False, rank: int | None = None
) -> RunView:
    """The run of `job`, which is one of `trial.jobs`. `objective` is the sweep's main one, which ranks the trials.

    The first job stands for the trial, so its run shows the trial's mean score. An extra seed shows its own score.
    Pass `interrupted` when nothing is training, so that an unfinished job is not shown as running.
    """
    state = "interrupted" if interrupted and job.state == "running" else job.state
    scored = Trial([job]) if job.is_extra_seed else trial
    reported = Objective.reported([objective.name])
    return RunView(
        id=str(job.number),
        name=_run_name(job, state, scored, reported),
        state=state,
        recipe=job.recipe,
        params=_params(job),
        untrained_key=job.keys[0] if job.keys else None,
        windows=tuple(job.windows),
        reason=job.reason,
        listed=_page_of(job),
        scores=_scores(scored, objective) if state == "complete" else {},
        objective=reported,
        rank=None if job.is_extra_seed else rank,
    )


def name_with_score(name: str, metrics: Mapping[str, Any], objective: Objective) -> str:
    """The name of a complete run, such as `trial 3 · loss 0.1812`. An accuracy goes without saying."""
    score = format_score(objective.read(metrics)) if objective.metric == "accuracy" else objective.describe(metrics)
    return f"{name}{NAME_SEPARATOR}{score}"


def _params(job: Job) -> dict[str, object]:
    """A job outside a search has no searched keys, and `entries.params_and_tags` chooses its params."""
    proposal = job.proposal
    if not proposal.params:
        return {}
    return {SCHEDULE_PARAM: job.short_schedule, **proposal.shown_params}


def _run_name(job: Job, state: str, scored: Trial, objective: Objective) -> str:
    if state == "running":
        return job.name
    if state != "complete":
        return f"{job.name}{NAME_SEPARATOR}{state} at {len(job.windows)}/{job.recipe.curriculum.count}"
    name = name_with_score(job.name, scored.ranking_metrics, objective)
    seeds = _seed_count(scored)
    if scored.fresh:
        return f"{name} ({format_count(seeds, 'fresh seed')})"
    if seeds > 1:
        return f"{name} ({seeds} seeds)"
    return name


def _scores(trial: Trial, objective: Objective) -> dict[str, float]:
    """The objective's score, the accuracy if the task has one, and the number of seeds."""
    scores: dict[str, float] = {}
    for shown in (Objective("accuracy"), objective):
        score = shown.read(trial.ranking_metrics)
        if score is None and shown == Objective.reported([objective.name]):
            # A seed diverged. Without a new row, the UI would go on ranking the trial by its earlier seeds.
            score = math.nan
        if score is not None:
            scores[metric_keys.score_key(shown.metric)] = score
    scores[metric_keys.SEEDS] = _seed_count(trial)
    return {key.removeprefix("score/"): score for key, score in scores.items()}


def _seed_count(trial: Trial) -> int:
    """The number of seeds that `trial.ranking_metrics` averages over."""
    return len(trial.fresh) if trial.fresh else len(trial.seed_metrics)


def _page_of(job: Job) -> str:
    if job.is_extra_seed:
        return ""
    return "trials" if job.state == "complete" else "unfinished"


def heatmap_path(window: int) -> str:
    """The path of a window's heatmap among its run's artifacts."""
    return f"heatmaps/window_{window:02}.png"
