"""The paper's figures 2 and 6: error and accuracy by lambda."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sortsweep.reports.plotting import BLUE, RED

_STYLES = {"transformer": ("Transformer", BLUE), "cnn": ("CNN", RED)}
_BOX = ("whislo", "q1", "med", "q3", "whishi")


def by_lambda(
    title: str,
    tests: Mapping[str, Sequence[Mapping[str, Any]]],
    published: Mapping[str, Sequence[float]] | None = None,
) -> Figure:
    """`tests` has, for each body, the scores on each window. Boxes show the Transformer's single sequences."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(title)
    for axes, metric in zip(figure.subplots(1, 2), ("error", "accuracy"), strict=True):
        for body, rows in tests.items():
            label, colour = _STYLES[body]
            lambdas = np.array([row["lambda"] for row in rows])
            axes.plot(lambdas, [row[metric] for row in rows], "o-", color=colour, label=label)
            if published and metric == "accuracy":
                theirs = np.geomspace(1, 1e-4, len(published[body]))
                axes.plot(theirs, published[body], "x--", color=colour, label=f"{label}, published (no curriculum)")
            if body == "transformer":
                boxes = [dict(zip(_BOX, row[f"{metric}_quantiles"], strict=True)) for row in rows]
                line = {"color": colour, "alpha": 0.5}
                lines: Any = dict.fromkeys(["boxprops", "whiskerprops", "capprops", "medianprops"], line)
                axes.bxp(
                    boxes,
                    lambdas.tolist(),
                    widths=(lambdas * 0.3).tolist(),
                    showfliers=False,
                    manage_ticks=False,
                    **lines,
                )
        axes.set(xscale="log", xlabel="λ", ylabel="weighted error" if metric == "error" else metric)
        axes.set_ylim(0, 1.02 if metric == "accuracy" else None)
        axes.invert_xaxis()
        axes.grid(alpha=0.3)
    boxed = "boxes: 5, 25, 50, 75, 95%"
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, title=boxed, frameon=False)
    return figure
