"""The tables and charts of a sweep, as the saved views that MLflow's UI opens."""

import base64
import json
import zlib
from collections.abc import Sequence

from sortsweep.config.dials import Dial
from sortsweep.config.objective import Objective
from sortsweep.results import Tree
from sortsweep.tracking import metric_keys
from sortsweep.tracking.view import CHARTED_TAG, PAGE_TAG, PARENT, RANK_TAG, SCHEDULE_PARAM, STARTED_TAG, VIEW_ID_TAG

PAGES = {
    "live": "live curves",
    "trials": "trials, best first",
    "charts": "best curves",
    "unfinished": "unfinished trials",
}
"""The tables of runs that `sortsweep ui` links to, each with its name in the UI's menu of saved views."""

_CHART_HEIGHT = 400
# MLflow 3.10 has room for only 5,000 characters in a saved view, which these two limits keep to.
_CHARTED_DIALS = 4
_SEARCHED_COLUMNS = 10
_UI_DEFAULTS = {
    "runsExpanded": {},
    "runsPinned": [],
    "runsHidden": [],
    "runsVisibilityMap": {},
    "runsHiddenMode": "FIRST_10_RUNS",
    "groupsExpanded": {},
    "hideEmptyCharts": True,
    "autoRefreshEnabled": True,
}
"""The UI of MLflow 3.10 replaces its whole state with a page's, and crashes if that lacks its defaults."""
_NAME_COLUMN = "attributes.`Run Name`"
_COLUMN_WIDTHS = {
    _NAME_COLUMN: 270,
    # The UI writes every digit of a metric and cuts off the last ones, which would hide the order of magnitude.
    f"metrics.`{metric_keys.FLOPS}`": 150,
    f"params.`{SCHEDULE_PARAM}`": 340,
}


def page_key(group: str, page: str) -> str:
    """The key under which the experiment stores a page, and by which a link opens it."""
    return f"sortsweep-{group}-{page}"


def saved_view(name: str, created_at: int, state: Tree) -> str:
    """A page's state as the text of an experiment's tag. With a name, it is in the UI's menu of saved views."""
    packed = "deflate;" + base64.b64encode(zlib.compress(json.dumps(state).encode())).decode()
    menu_entry = {"name": name, "createdAt": created_at, "state": packed}
    # A UI without that menu, such as that of MLflow 3.10, reads the state's keys from the top level.
    older_state = {key: value for key, value in state.items() if key not in ("columnOrder", "columnWidths")}
    return json.dumps(menu_entry | _UI_DEFAULTS | older_state, separators=(",", ":"))


def sweep_pages(
    objective: Objective, searched_keys: Sequence[str], dials: Sequence[Dial], cost_key: str = metric_keys.FLOPS
) -> dict[str, Tree]:
    """The state of the UI's table on each of the `PAGES`. `objective` is the sweep's main one.

    `cost_key` is the metric that the tables show as the cost, and that the charts are drawn over.
    A link cannot choose the table's columns. The UI takes them only from a state that is stored in the experiment.
    """
    dial_names = [dial.name for dial in dials]
    # The UI ignores a column or a chart that no run has.
    curve_metrics = [Objective.reported([objective.name]).metric, "accuracy"]
    score_metrics = [objective.metric, "accuracy"]
    target_keys = [metric_keys.metric_key("target", metric) for metric in curve_metrics]

    params = [SCHEDULE_PARAM, *searched_keys[:_SEARCHED_COLUMNS]]
    trials = _table_state(
        f"tags.`{PAGE_TAG}` = 'trials'",
        order_by=f"tags.`{RANK_TAG}`",
        ascending=True,
        metrics=[*map(metric_keys.score_key, score_metrics), cost_key],
        params=params,
    )
    unfinished = _table_state(
        f"tags.`{PAGE_TAG}` = 'unfinished'",
        order_by=f"metrics.`{cost_key}`",
        ascending=False,
        metrics=[cost_key, *target_keys],
        params=params,
    )
    newest_jobs = _table_state(
        f"tags.`{VIEW_ID_TAG}` != '{PARENT}'",
        order_by=f"tags.`{STARTED_TAG}`",
        ascending=False,
        metrics=target_keys,
        params=params,
    )
    charted_dials = dials[:_CHARTED_DIALS]
    chart_keys = [
        *target_keys,
        *(
            metric_keys.log_dial_key(dial.name) if dial.log else metric_keys.dial_key(dial.name)
            for dial in charted_dials
        ),
        metric_keys.RATE,
        *(metric_keys.window_score_key(metric, dial_names) for metric in curve_metrics),
    ]
    charts = _charts_state(list(dict.fromkeys(chart_keys)), cost_key)
    # The UI draws the last row's curve on top, so the winner comes last.
    leaders = trials | {"searchFilter": f"tags.`{CHARTED_TAG}` = 'true'", "orderByAsc": False}
    return {"live": newest_jobs | charts, "trials": trials, "charts": leaders | charts, "unfinished": unfinished}


def _table_state(
    search_filter: str, *, order_by: str, ascending: bool, metrics: Sequence[str], params: Sequence[str]
) -> Tree:
    """A table of runs. A name that is given twice gets one column."""
    columns = [f"metrics.`{name}`" for name in dict.fromkeys(metrics)]
    columns += [f"params.`{key}`" for key in dict.fromkeys(params)]
    return {
        "searchFilter": search_filter,
        "orderByKey": order_by,
        "orderByAsc": ascending,
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, *columns],
        "columnWidths": _COLUMN_WIDTHS,
    }


def _charts_state(keys: Sequence[str], cost_key: str) -> Tree:
    """One wide chart for each metric, in this order.

    The charts are over the cost. The UI would call the window's number "Step", and windows differ in length.
    """
    section = {"uuid": "curves", "name": "One seed; names give means", "display": True, "isReordered": True}
    section |= {"columns": 1, "cardHeight": _CHART_HEIGHT}
    x_axis = {"xAxisKey": "metric", "selectedXAxisMetricKey": cost_key, "lineSmoothness": 0}
    chart = {"type": "LINE", "metricSectionId": "curves", "deleted": False, "isGenerated": False, "displayPoints": True}
    return {
        "compareRunSections": [section],
        "isAccordionReordered": True,
        "compareRunCharts": [{"uuid": key, "metricKey": key, **chart, **x_axis} for key in keys],
        "globalLineChartConfig": x_axis,
        # The filter is a regular expression. A key's only special character is a dot, which matches itself.
        "chartsSearchFilter": "|".join(keys),
    }
