"""`dataframe`: a sweep's trials or windows as a pandas table."""

import pandas as pd

from sortsweep.api.status import status
from sortsweep.reports.csv_export import status_rows
from sortsweep.utils.folders import DEFAULT_RUNS, StrPath

_OPTIONAL_TEXT = ("reason", "mlflow_run_id")


def dataframe(sweep: StrPath, *, windows: bool = False, runs: StrPath = DEFAULT_RUNS) -> pd.DataFrame:
    """Return the rows of `sortsweep status SWEEP --csv` as a DataFrame. This also works while a sweep is running.

    Example:
        >>> trials = sortsweep.dataframe("addition")
        >>> trials.plot.scatter("training.lr", "loss", logx=True)

    Args:
        sweep: The sweep's name, or the file that it was started from.
        windows: Whether to give a row for each finished window of each job, instead of one for each trial.
        runs: The runs folder.

    Returns:
        A table with a column for each metric and each searched key. A missing number is NaN. A metric that has the
        name of another column is under `metrics.NAME`.

    Raises:
        BadInput: There is no such sweep.
    """
    frame = pd.DataFrame(status_rows(status(sweep, windows=windows, runs=runs)))
    for name, column in frame.select_dtypes(include="object", exclude="str").items():
        frame[name] = column.astype(_dtype_of(str(name), column))
    return frame


def _dtype_of(name: str, column: pd.Series) -> str:
    """Choose the dtype of a column that pandas left as objects, as it does when the values are all None."""
    if name in _OPTIONAL_TEXT:
        return "str"
    kind = pd.api.types.infer_dtype(column.dropna().tolist())
    if kind == "boolean":
        return "boolean"
    # Integers are left as objects if they need more than 64 bits, which a count of FLOPs may.
    return "float64" if kind in ("empty", "integer") else "object"
