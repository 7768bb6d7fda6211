"""The layout of the runs folder, in which sortsweep keeps everything that it stores."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from sortsweep.errors import BadInput
from sortsweep.utils import files

StrPath = str | PathLike[str]
DEFAULT_RUNS = "runs"
FORMAT_FILE = "format.json"
"""The file that marks a folder as a runs folder, and holds its format version."""

_RAY_JOB_FOLDERS = {"runtime_resources", "working_dir_files"}
"""A path with both of these parts lies in the temporary copy that Ray makes of a job's working directory."""


@dataclass(frozen=True)
class RunsFolder:
    """The paths within one runs folder."""

    root: Path

    @classmethod
    def at(cls, path: StrPath) -> "RunsFolder":
        """Return the runs folder at a path that a user gave, after checking it. The folder need not exist yet."""
        root = Path(path).expanduser().resolve()
        if root.is_file() or any(parent.is_file() for parent in root.parents):
            raise BadInput(f"--runs needs a folder, but {path} is a file or lies within one")
        # Reading the file raises an error if the folder has another format version.
        files.read_json(root / FORMAT_FILE)
        return cls(root)

    def create(self) -> None:
        """Create the folder and record its format version, unless that has been done before."""
        if _RAY_JOB_FOLDERS.issubset(self.root.parts):
            raise BadInput(f"Ray deletes {self.root} when its job ends. Pass --runs with a permanent folder")
        format_file = self.root / FORMAT_FILE
        if not format_file.exists():
            files.write_json(format_file, {})

    @property
    def database(self) -> Path:
        """MLflow's SQLite database."""
        return self.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        """The folder of MLflow's artifacts."""
        return self.root / "artifacts"

    @property
    def windows(self) -> Path:
        """The store of trained windows, which all sweeps and trainings share."""
        return self.root / "windows"

    @property
    def sweeps(self) -> Path:
        """The parent of each sweep's folder."""
        return self.root / "sweeps"

    @property
    def trained(self) -> Path:
        """The parent of each folder that `train` writes."""
        return self.root / "trained"

    @property
    def reproductions(self) -> Path:
        """The parent of each folder that `reproduce` writes."""
        return self.root / "reproduce"
