"""`report`: a sweep as one HTML page."""

from sortsweep import files
from sortsweep.api.status import sweep_status
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.host import borrowed
from sortsweep.listener import Listener
from sortsweep.reports.page import render
from sortsweep.results import ReportResult
from sortsweep.search.folder import SweepFolder
from sortsweep.store.windows import FolderStore
from sortsweep.tracking.parent import attach


@borrowed()
def report(
    sweep: StrPath,
    output: StrPath | None = None,
    *,
    tracking_uri: str | None = None,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> ReportResult:
    """Write the page, by default into the sweep's folder, and attach it to the sweep's parent run."""
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep)
    path = files.output_path(output or folder.path / "report.html")
    trials = folder.trials()
    page = render(folder, trials, sweep_status(folder, trials), FolderStore(runs_folder.windows), runs).encode()
    files.write(path, page)
    attached = attach(folder, {"report.html": page}, runs_folder, tracking_uri, listener or Listener())
    return {"report": str(path), "attached": attached}
