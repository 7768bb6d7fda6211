"""Checking and writing the output files that a user names, as with `-o`.

A command creates its `Output` before it starts work, so that a bad path is refused at once.
"""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sortsweep.errors import BadInput
from sortsweep.utils import files
from sortsweep.utils.folders import FORMAT_FILE, StrPath

_STREAM_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/self/fd/")
_DATA_ENDINGS = (".py", ".db", ".safetensors", ".npy", ".npz", ".pt", ".pkl", ".csv", ".json", ".yaml", ".yml", ".toml")
_PICTURE_ENDINGS = (".html", ".pdf", ".svg", ".png", ".jpg")

# At the top of a runs folder, these entries belong entirely to sortsweep.
_RESERVED_ENTRIES = ("windows", "artifacts", "mlflow.db", FORMAT_FILE)
# These folders may also hold a user's files, so only existing files that match the patterns are protected.
_RESULT_FOLDERS = ("sweeps", "trained", "reproduce")
_RESULT_FILE_PATTERNS = ("space.yaml", "recipe.yaml", "*.json", "*.db", "*.safetensors", "*.log")


@dataclass(frozen=True)
class Output:
    """A checked destination for one output file."""

    path: Path
    ending: str
    """The lower-case suffix of the name that the user gave, which selects the file format.

    An empty ending selects the command's default format.
    """
    is_stream: bool
    """Whether the path is a pipe or a device, such as `/dev/stdout`, which cannot be replaced by renaming."""

    @classmethod
    def at(
        cls, given: StrPath, endings: Collection[str], reads: Iterable[StrPath] = (), any_name: bool = False
    ) -> "Output":
        """Check a path that a user gave, and raise BadInput if the command must not write to it.

        Args:
            given: The path. It may not be one of the files that sortsweep stores in a runs folder.
            endings: The suffixes of the formats that the command can write. Any other suffix is refused.
            reads: The command's input files, which may not be overwritten.
            any_name: Whether to accept an unknown suffix. The suffix of another well-known format is still refused.
        """
        path = Path(given).expanduser()
        if path.is_dir() or any(parent.is_file() for parent in path.parents):
            raise BadInput(f"cannot write {given}: it is a folder, or lies within a file")

        ending = _ending_of(path)
        if any_name and ending not in (*endings, *_DATA_ENDINGS, *_PICTURE_ENDINGS):
            ending = ""
        if _is_stream(path):
            return cls(path, ending=ending if ending in endings else "", is_stream=True)

        if ending and ending not in endings:
            raise BadInput(f"cannot write {given}: this command writes {', '.join(endings)} files, not {ending}")
        if path.exists() and any(Path(source).exists() and path.samefile(source) for source in reads):
            raise BadInput(f"cannot write {given}: this command reads it. Choose another name")
        # With the path resolved, the output replaces the target of a symbolic link and not the link itself.
        resolved = path.resolve()
        if _belongs_to_a_runs_folder(resolved):
            raise BadInput(f"cannot write {given}: it is one of the runs folder's own files. Choose another name")
        return cls(resolved, ending=ending, is_stream=False)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path to write to. Its content reaches the output only if the block succeeds."""
        if not self.is_stream:
            with files.atomic_path(self.path) as temporary:
                yield temporary
            return
        with tempfile.NamedTemporaryFile() as buffer:
            yield Path(buffer.name)
            # A reader such as `head` may close the pipe early, which is not an error.
            with suppress(BrokenPipeError), self.path.open("ab") as stream:
                shutil.copyfileobj(buffer, stream)

    def write(self, content: bytes | str) -> None:
        """Write the whole output at once. Text is encoded as UTF-8."""
        with self.writing() as temporary:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def _ending_of(path: Path) -> str:
    """Return the lower-case suffix. One that does not start with a letter is a date or a version, and is ignored."""
    starts_with_letter = path.suffix[1:2].isalpha()
    return path.suffix.lower() if starts_with_letter else ""


def _is_stream(path: Path) -> bool:
    # The name is tested too, because `/dev/stdout` looks like a regular file when the shell redirects it to one.
    return str(path).startswith(_STREAM_PREFIXES) or (path.exists() and not path.is_file())


def _belongs_to_a_runs_folder(path: Path) -> bool:
    """Return whether writing to the path would damage what sortsweep stores in a runs folder."""
    runs_folders = [parent for parent in path.parents if (parent / FORMAT_FILE).is_file()]
    for root in runs_folders:
        top_entry = path.relative_to(root).parts[0]
        if top_entry in _RESERVED_ENTRIES:
            return True
        is_result_file = any(path.match(pattern) for pattern in _RESULT_FILE_PATTERNS)
        if top_entry in _RESULT_FOLDERS and is_result_file and path.exists():
            return True
    return False
