"""What MLflow should show. Imports no MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sortsweep.config.fields import metric_of
from sortsweep.config.schema import Recipe
from sortsweep.results import Tree
from sortsweep.search import ranking
from sortsweep.search.trial import Job, Trial
from sortsweep.store.windows import WindowResult

GROUP_TAG = "sortsweep.group"
"""Marks the runs of one sweep or one final training."""
PARENT = "parent"
PAGES = ("trials", "charts", "unfinished")


@dataclass(frozen=True)
class RunView:
    id: str
    """Unique within its group."""
    name: str
    state: str
    """A trial's state, or `interrupted`."""
    recipe: Recipe | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    untrained_key: str | None = None
    windows: Sequence[WindowResult] = ()
    reason: str | None = None
    listed: str = ""
    """The page that has it: `trials` or `unfinished`. A further seed is on neither."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """What a complete trial is ranked by."""
    note: str = ""
    """Markdown that begins its description. `<<ID>>` stands for the address of the run with that id."""
    pages: Mapping[str, Tree] = field(default_factory=dict)
    """The parent's: the state of the UI's table on each page."""

    @classmethod
    def of(cls, whole: Trial, trial: Job, interrupted: bool = False, objective: str = "accuracy") -> "RunView":
        """A trial's first job shows the scores of the `whole` trial. A further seed shows its own."""
        scored = Trial([trial]) if trial.is_extra_seed else whole
        state = "interrupted" if interrupted and trial.state == "running" else trial.state
        ending, scores = f"{state} at {len(trial.windows)}/{trial.recipe.curriculum.count}", {}
        if state == "complete":
            metrics, count = scored.ranking_metrics, len(scored.fresh) or len(scored.seed_metrics)
            seeds = f" ({count} fresh seeds)" if scored.fresh else f" ({count} seeds)" if count > 1 else ""
            ending = f"{metrics['accuracy']:.4f}{seeds}"
            known = {name: dict(metrics).get(name) for name in ("accuracy", metric_of(objective))}
            scores = {name: value for name, value in known.items() if isinstance(value, float)} | {"seeds": count}
        name = trial.name if state == "running" else f"{trial.name} · {ending}"
        listed = "" if trial.proposal.repeats is not None else "trials" if state == "complete" else "unfinished"
        untrained, params, branch = next(iter(trial.keys), None), trial.proposal.params, trial.proposal.branch
        return cls(
            str(trial.number),
            name,
            state,
            trial.recipe,
            params,
            untrained,
            tuple(trial.windows),
            trial.reason,
            listed,
            scores,
            "It leaves [trial {trial}](<<{trial}>>) after window {windows}.".format(**branch) if branch else "",
        )


def heatmap_path(window: int) -> str:
    return f"heatmaps/window_{window:02}.png"


def page_key(group: str, page: str) -> str:
    return f"sortsweep-{group}-{page}"


def saved_views(objective: str, searched: Sequence[str]) -> dict[str, Tree]:
    """The UI takes its columns from no address, only from a view that is stored in the experiment."""
    score, params = f"score/{metric_of(objective)}", [f"params.`{key}`" for key in dict.fromkeys(searched)]

    def page(listed: str, *metrics: str) -> Tree:
        columns = [*(f"metrics.`{name}`" for name in dict.fromkeys(metrics)), *params]
        return {
            "searchFilter": f"tags.`sortsweep.listed` = '{listed}'",
            "orderByKey": columns[0],
            "orderByAsc": listed == "trials" and ranking.direction(objective) == "minimize",
            "selectedColumns": columns,
            "columnOrder": ["attributes.`Run Name`", *columns],
        }

    trials = page("trials", score, "score/accuracy", "cost/flops")
    return {
        "trials": trials,
        "charts": trials | {"chartsSearchFilter": "target/accuracy|log10_lambda|window/lr|window/accuracy"},
        "unfinished": page("unfinished", "cost/flops", "target/accuracy"),
    }
