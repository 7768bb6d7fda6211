"""`report`: write a sweep's report, and export its plots."""

from pathlib import Path
from typing import TYPE_CHECKING

from sortsweep.errors import BadInput
from sortsweep.listener import Listener
from sortsweep.reports import plotting
from sortsweep.reports.csv_export import rows_to_csv
from sortsweep.results import ReportResult
from sortsweep.runner import publishing
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.outputs import Output
from sortsweep.utils.process import restore_process_state

if TYPE_CHECKING:
    from sortsweep.reports.page import Report


@restore_process_state()
def report(
    sweep: StrPath,
    output: StrPath | None = None,
    *,
    figures: StrPath | None = None,
    figure_format: str = "pdf",
    tracking_uri: str | None = None,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> ReportResult:
    """Write a sweep's report as one self-contained page, and attach it to the sweep's parent run in MLflow.

    This also works while the sweep is running.

    Args:
        sweep: The sweep's name, or the file that it was started from.
        output: The HTML or PDF file to write. The default is `report.html` in the sweep's folder.
        figures: A folder that gets each plot as a file of its own, with the plot's data as CSV.
        figure_format: The format of those plots: `pdf`, `svg` or `png`.
        tracking_uri: Where MLflow logs. A sweep that has been logged stays where it is, and then this is needed only
            to give that server's password.
        runs: The runs folder.
        listener: Receives warnings. By default, they go to the `sortsweep` logger.

    Returns:
        The path of the `report`, the paths of the `figures` and their data, and whether the report was `attached`.
        A failure to reach MLflow is only a warning.

    Raises:
        BadInput: There is no such sweep, the format is unknown, or a file may not be written.
    """
    listener = listener or Listener()
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep)
    report_file = Output.at(output or folder.report_file, (".html", ".htm", ".pdf"), reads=[sweep])
    figure_ending = f".{figure_format.lower().lstrip('.')}"
    if figure_ending not in plotting.EXTENSIONS:
        raise BadInput(f"--format needs pdf, svg or png, but is {figure_format!r}")

    page = publishing.build_report(folder, runs_folder, folder.is_running())
    figure_paths = [] if figures is None else _write_figures(page, Path(figures), figure_ending)
    report_file.write(page.pdf() if report_file.ending == ".pdf" else page.html)
    attached = publishing.publish(
        folder, runs_folder, tracking_uri, listener, lambda: publishing.attachments(folder, runs_folder, page)
    )
    return {"report": str(report_file.path), "attached": attached, "figures": figure_paths}


def _write_figures(page: "Report", folder: Path, ending: str) -> list[str]:
    """Write each plot of the page with its data. Returns the paths that were written."""
    paths = []
    for name, plot in page.plots.items():
        picture_file = Output.at(folder / f"{name}{ending}", [ending])
        data_file = Output.at(folder / f"{name}.csv", [".csv"])
        picture_file.write(plotting.render(plot.figure, ending))
        data_file.write(rows_to_csv(plot.rows))
        paths += [str(picture_file.path), str(data_file.path)]
    return paths
