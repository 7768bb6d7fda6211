"""The files that a user asks for. Each is checked before any work is done for it."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sortsweep.errors import BadInput
from sortsweep.utils import files
from sortsweep.utils.folders import StrPath

_STREAMS = ("/dev/std", "/dev/fd/", "/proc/self/fd/")
_KINDS = (".py", ".db", ".safetensors", ".npy", ".npz", ".pt", ".pkl", ".csv", ".json", ".yaml", ".yml", ".toml")
_PICTURES = (".html", ".pdf", ".svg", ".png", ".jpg")
_STORED = ("space.yaml", "recipe.yaml", "*.json", "*.db", "*.safetensors", "*.log")


@dataclass(frozen=True)
class Output:
    path: Path
    ending: str
    """That of the name as given, which says the kind of file; empty for the command's usual kind."""
    is_stream: bool

    @classmethod
    def at(
        cls, given: StrPath, endings: Collection[str], reads: Iterable[StrPath] = (), any_name: bool = False
    ) -> "Output":
        """Refuses an ending that is not among `endings`, a file in `reads`, and what a runs folder stores.

        With `any_name`, only an ending that promises another kind of file is refused.
        """
        path = Path(given).expanduser()
        if path.is_dir() or any(parent.is_file() for parent in path.parents):
            raise BadInput(f"cannot write {given}: it is a folder, or lies within a file")
        ending = path.suffix.lower() if path.suffix[1:2].isalpha() else ""  # not a date or a version
        if any_name and ending not in (*endings, *_KINDS, *_PICTURES):
            ending = ""
        if str(path).startswith(_STREAMS) or (path.exists() and not path.is_file()):
            return cls(path, ending if ending in endings else "", True)
        if ending and ending not in endings:
            raise BadInput(f"cannot write {given}: this command writes {', '.join(endings)} files, not {ending}")
        if path.exists() and any(Path(read).exists() and path.samefile(read) for read in reads):
            raise BadInput(f"cannot write {given}: this command reads it. Choose another name")
        if _is_stored(path.resolve()):
            raise BadInput(f"cannot write {given}: it is one of the runs folder's own files. Choose another name")
        return cls(path.resolve(), ending, False)  # through a link, rather than over it

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a scratch name. The output gets all of it or nothing."""
        if not self.is_stream:
            with files.atomic_path(self.path) as scratch:
                yield scratch
            return
        with tempfile.NamedTemporaryFile() as whole:
            yield Path(whole.name)
            with suppress(BrokenPipeError), self.path.open("ab") as stream:
                shutil.copyfileobj(whole, stream)

    def write(self, content: bytes | str) -> None:
        with self.writing() as scratch:
            scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _is_stored(path: Path) -> bool:
    for root in (parent for parent in path.parents if (parent / "format.json").is_file()):
        top = path.relative_to(root).parts[0]
        if top in ("windows", "artifacts", "mlflow.db", "format.json"):
            return True
        if top in ("sweeps", "trained", "reproduce") and path.exists() and any(map(path.match, _STORED)):
            return True
    return False
