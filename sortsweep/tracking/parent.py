"""The artifacts of a sweep's parent run."""

from sortsweep.errors import describe, without_password
from sortsweep.folders import RunsFolder
from sortsweep.listener import Listener
from sortsweep.search.folder import SweepFolder
from sortsweep.search.study import Study
from sortsweep.tracking.database import chosen_uri
from sortsweep.tracking.recorder import read_ids
from sortsweep.tracking.view import PARENT


def attachments(folder: SweepFolder) -> dict[str, bytes]:
    from sortsweep.reports.figures import sweep_figures  # matplotlib, which need not delay a sweep's start

    trials = folder.trials()
    paths = (folder.space_file, folder.best_file, folder.path / "report.html")
    figures = {f"plots/{name}.png": png for name, png in sweep_figures(trials, folder.winner(trials)[0]).items()}
    return {path.name: path.read_bytes() for path in paths if path.exists()} | figures


def attach(
    folder: SweepFolder, content: dict[str, bytes], runs: RunsFolder, uri: str | None, listener: Listener
) -> bool:
    """Wherever the sweep was logged. A failure is only a warning."""
    ids, uri = read_ids(folder.path), chosen_uri(uri, runs)
    if PARENT not in ids.runs:
        return False
    same_server = uri is not None and without_password(uri) == ids.uri
    try:
        from sortsweep.tracking.experiment import Experiment

        with Study(folder.path) as study:
            Experiment(runs, uri if same_server else ids.uri, folder.name, study.uid).attach(PARENT, content)
    except Exception as error:
        listener.warn(f"Cannot attach {', '.join(content)} in MLflow: {describe(error)}")
        return False
    return True
