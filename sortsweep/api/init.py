"""`init`: the search spaces and recipes that come with the package."""

from pathlib import Path

from sortsweep.errors import BadInput
from sortsweep.results import InitResult
from sortsweep.utils import files
from sortsweep.utils.folders import StrPath

_PACKAGE = Path(__file__).parent.parent


def shipped_folder() -> Path:
    """Inside an installed package; beside it in a checkout."""
    return _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def init(folder: StrPath = ".") -> InitResult:
    """Copy them into `folder`. A file that is already there is kept."""
    if Path(folder).is_file():
        raise BadInput(f"{folder} is a file, not a folder")
    root, copied, kept = shipped_folder(), [], []
    for path in sorted(path for kind in ("search_spaces", "recipes") for path in (root / kind).glob("*.*")):
        target = Path(folder) / path.relative_to(root)
        if target.exists():
            kept.append(str(target))
        else:
            files.write(target, path.read_bytes())
            copied.append(str(target))
    return {"copied": copied, "kept": kept}
