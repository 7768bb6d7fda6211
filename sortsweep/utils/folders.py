"""Where things live in a runs folder."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from sortsweep.errors import BadInput
from sortsweep.utils import files

StrPath = str | PathLike[str]
DEFAULT_RUNS = "runs"


@dataclass(frozen=True)
class RunsFolder:
    root: Path

    @classmethod
    def at(cls, path: StrPath) -> "RunsFolder":
        folder = cls(Path(path).expanduser().resolve())
        if any(place.is_file() for place in (folder.root, *folder.root.parents)):
            raise BadInput(f"--runs needs a folder, but {path} is or lies within a file")
        files.read_json(folder.root / "format.json")
        return folder

    def create(self) -> None:
        if {"runtime_resources", "working_dir_files"} <= set(self.root.parts):
            raise BadInput(f"Ray deletes {self.root} after its job. Pass --runs with a folder that lasts")
        if not (self.root / "format.json").exists():
            files.write_json(self.root / "format.json", {})

    @property
    def database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def windows(self) -> Path:
        return self.root / "windows"

    @property
    def sweeps(self) -> Path:
        return self.root / "sweeps"

    @property
    def trained(self) -> Path:
        return self.root / "trained"

    @property
    def reproductions(self) -> Path:
        return self.root / "reproduce"
