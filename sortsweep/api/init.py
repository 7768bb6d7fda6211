"""`init`: copy out the search spaces and recipes that come with the package."""

from pathlib import Path

from sortsweep.errors import BadInput
from sortsweep.results import InitResult
from sortsweep.utils import files
from sortsweep.utils.folders import StrPath

_PACKAGE = Path(__file__).parent.parent


def init(folder: StrPath = ".") -> InitResult:
    """Copy the shipped search spaces and recipes into a folder. No existing file is overwritten.

    Args:
        folder: The folder that gets `search_spaces/` and `recipes/`. It is created if necessary.

    Returns:
        The paths that were `copied`, and the paths that already existed and were `kept`.

    Raises:
        BadInput: `folder` is a file.
    """
    if Path(folder).is_file():
        raise BadInput(f"{folder} is a file, not a folder")
    shipped = _shipped_folder()
    sources = [*(shipped / "search_spaces").glob("*.*"), *(shipped / "recipes").glob("*.*")]

    result: InitResult = {"copied": [], "kept": []}
    for source in sorted(sources):
        destination = Path(folder) / source.relative_to(shipped)
        if destination.exists():
            result["kept"].append(str(destination))
        else:
            files.write(destination, source.read_bytes())
            result["copied"].append(str(destination))
    return result


def _shipped_folder() -> Path:
    """An installed package has the files in its `shipped` folder. A checkout has them beside the package."""
    installed = _PACKAGE / "shipped"
    return installed if installed.is_dir() else _PACKAGE.parent
