"""`report`: a sweep as one page, and its plots for a paper."""

from pathlib import Path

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
    """Write the page, by default into the sweep's folder, and attach it to the sweep's parent run.

    The folder `figures` gets each plot in `figure_format`, with its data as CSV.
    """
    runs_folder, ending = RunsFolder.at(runs), f".{figure_format.lower().lstrip('.')}"
    folder = SweepFolder.find(runs_folder, sweep)
    target = Output.at(output or folder.report_file, (".html", ".htm", ".pdf"), reads=[sweep])
    if ending not in plotting.ENDINGS:
        raise BadInput(f"--format needs pdf, svg or png, but is {figure_format!r}")
    page, written = publishing.build_report(folder, runs_folder, folder.is_running()), []
    for name, plot in page.plots.items() if figures is not None else ():
        picture, data = (Output.at(Path(figures or ".", name + kind), [kind]) for kind in (ending, ".csv"))
        picture.write(plotting.render(plot.figure, ending))
        data.write(rows_to_csv(plot.rows))
        written += [str(picture.path), str(data.path)]
    target.write(page.pdf() if target.ending == ".pdf" else page.html)
    attached = publishing.publish(
        folder,
        runs_folder,
        tracking_uri,
        listener or Listener(),
        lambda: publishing.attachments(folder, runs_folder, page),
    )
    return {"report": str(target.path), "attached": attached, "figures": written}
