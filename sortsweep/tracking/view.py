"""What MLflow should show, as plain data. This module does not import MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sortsweep.config.fields import metric_of
from sortsweep.config.schema import Recipe
from sortsweep.results import Tree
from sortsweep.search import ranking
from sortsweep.search.trial import Job, Trial
from sortsweep.store.windows import WindowResult

GROUP_TAG = "sortsweep.group"
"""The runs of one sweep, or of one final training, have the same value of this tag."""
PAGE_TAG = "sortsweep.listed"
"""This tag names the page whose table lists the run."""
PARENT = "parent"
"""The view id of a sweep's parent run."""
PAGES = ("trials", "charts", "unfinished")
"""The tables of runs that `sortsweep ui` links to."""
NAME_SEPARATOR = " · "
"""The UI hides metric columns by default, so a finished run has its score in its name, after this separator."""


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
    """The values of the searched keys."""
    untrained_key: str | None = None
    """The key of the untrained model in the window store."""
    windows: Sequence[WindowResult] = ()
    reason: str | None = None
    """Why the job failed or was pruned."""
    listed: str = ""
    """The page that lists this run: `trials` or `unfinished`. An extra seed is on neither."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """The scores by which a complete job's trial is ranked."""
    note: str = ""
    """Markdown that begins the description. `<<ID>>` stands for the address of the run whose view has that id."""
    pages: Mapping[str, Tree] = field(default_factory=dict)
    """The state of the UI's table on each of the `PAGES`. Only the parent has these."""

    @property
    def short_name(self) -> str:
        """The name without the score."""
        return self.name.partition(NAME_SEPARATOR)[0]


def job_view(trial: Trial, job: Job, *, objective: str = "accuracy", interrupted: bool = False) -> RunView:
    """The run of `job`, which is one of `trial.jobs`.

    The first job stands for the trial, so its run shows the trial's mean score. An extra seed shows its own score.
    Pass `interrupted` when nothing is training, so that an unfinished job is not shown as running.
    """
    state = "interrupted" if interrupted and job.state == "running" else job.state
    scored = Trial([job]) if job.is_extra_seed else trial
    return RunView(
        id=str(job.number),
        name=_run_name(job, state, scored),
        state=state,
        recipe=job.recipe,
        params=job.proposal.params,
        untrained_key=job.keys[0] if job.keys else None,
        windows=tuple(job.windows),
        reason=job.reason,
        listed=_page_of(job),
        scores=_scores(scored, objective) if state == "complete" else {},
        note=_branch_note(job),
    )


def _run_name(job: Job, state: str, scored: Trial) -> str:
    if state == "running":
        return job.name
    if state != "complete":
        return f"{job.name}{NAME_SEPARATOR}{state} at {len(job.windows)}/{job.recipe.curriculum.count}"
    name = f"{job.name}{NAME_SEPARATOR}{scored.ranking_metrics['accuracy']:.4f}"
    seeds = _seed_count(scored)
    if scored.fresh:
        return f"{name} ({seeds} fresh seeds)"
    if seeds > 1:
        return f"{name} ({seeds} seeds)"
    return name


def _scores(trial: Trial, objective: str) -> dict[str, float]:
    metrics = dict(trial.ranking_metrics)
    scores: dict[str, float] = {}
    for name in ("accuracy", metric_of(objective)):
        value = metrics.get(name)
        if isinstance(value, float):
            scores[name] = value
    scores["seeds"] = _seed_count(trial)
    return scores


def _seed_count(trial: Trial) -> int:
    """The number of seeds that `trial.ranking_metrics` averages over."""
    return len(trial.fresh) if trial.fresh else len(trial.seed_metrics)


def _page_of(job: Job) -> str:
    if job.is_extra_seed:
        return ""
    return "trials" if job.state == "complete" else "unfinished"


def _branch_note(job: Job) -> str:
    branch = job.proposal.branch
    if not branch:
        return ""
    return f"It branches from [trial {branch['trial']}](<<{branch['trial']}>>) after window {branch['windows']}."


def heatmap_path(window: int) -> str:
    """The path of a window's heatmap among its run's artifacts."""
    return f"heatmaps/window_{window:02}.png"


def page_key(group: str, page: str) -> str:
    """The key under which the experiment stores a page, and by which a link opens it."""
    return f"sortsweep-{group}-{page}"


def sweep_pages(objective: str, searched_keys: Sequence[str]) -> dict[str, Tree]:
    """The state of the UI's table on each of the `PAGES`.

    A link cannot choose the table's columns. The UI takes them only from a state that is stored in the experiment.
    """
    trials = _table_state(
        listed="trials",
        metrics=[f"score/{metric_of(objective)}", "score/accuracy", "cost/flops"],
        params=searched_keys,
        ascending=ranking.direction(objective) == "minimize",
    )
    unfinished = _table_state(
        listed="unfinished", metrics=["cost/flops", "target/accuracy"], params=searched_keys, ascending=False
    )
    charts = trials | {"chartsSearchFilter": "target/accuracy|log10_lambda|window/lr|window/accuracy"}
    return {"trials": trials, "charts": charts, "unfinished": unfinished}


def _table_state(*, listed: str, metrics: Sequence[str], params: Sequence[str], ascending: bool) -> Tree:
    """A table that is sorted by its first metric. A name that is given twice gets one column."""
    columns = [f"metrics.`{name}`" for name in dict.fromkeys(metrics)]
    columns += [f"params.`{key}`" for key in dict.fromkeys(params)]
    return {
        "searchFilter": f"tags.`{PAGE_TAG}` = '{listed}'",
        "orderByKey": columns[0],
        "orderByAsc": ascending,
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", *columns],
    }
