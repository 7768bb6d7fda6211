"""Atomic writes, versioned JSON files and file locks.

All of them are safe against `kill -9`: a file is either complete or absent, and a lock ends with its process.
"""

import fcntl
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from sortsweep.errors import BadInput

LOCK_NAME = "running.lock"
"""The name of the file that a command keeps locked while it works in a folder."""
FORMAT = 1
"""The format version of everything that sortsweep stores: runs folders, windows and saved models."""

_LOCK_POLL_SECONDS = 0.05


def require_format(found: object, what: object) -> None:
    """Raise BadInput unless `found` is the format version that this release reads. `what` names the file."""
    if found != FORMAT:
        raise BadInput(f"{what} has format {found}, but this sortsweep reads format {FORMAT}. Upgrade sortsweep.")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    A reader therefore never sees a partly written file at `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    """Write a file atomically. Text is encoded as UTF-8."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON file atomically, with the format version under the key `format`."""
    write(path, json.dumps({"format": FORMAT, **content}, indent=1))


def read_json(path: Path) -> Any:
    """Return the content that `write_json` was given, or an empty dict if the file does not exist."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise BadInput(f"{path} is damaged ({error}). Restore it from a copy, or delete it.") from error
    require_format(content.pop("format", None), path)
    return content


def digest(content: Any) -> str:
    """Return a hash of any value that JSON can hold. The order of a dict's keys does not affect it."""
    text = json.dumps(content, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def sqlite_uri(path: Path) -> str:
    """Return the SQLAlchemy URI of an SQLite file."""
    # Characters such as `?` and `%` must be quoted. SQLAlchemy unquotes the path since its version 2.1.
    return f"sqlite:///{quote(str(path))}"


def try_lock(path: Path, patience: float = 0) -> IO[bytes] | None:
    """Try to lock `path` for up to `patience` seconds, and return None if the lock stays taken.

    On success, the lock is held until the returned file is closed or this process dies.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("ab")
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(_LOCK_POLL_SECONDS)


def is_locked(path: Path) -> bool:
    """Return whether the lock on `path` is taken. The test itself holds a shared lock for a moment."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock on `path` for as long as it takes, and hold it during the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def lock_folder(folder: Path, what: str) -> Iterator[None]:
    """Hold a folder's lock during the block, or raise BadInput if another process is working in the folder.

    `what` names the sweep or the training in the error message.
    """
    # `status` takes the lock for a moment through `is_locked`, which must not count as a running command.
    lock = try_lock(folder / LOCK_NAME, patience=1)
    if lock is None:
        raise BadInput(f"{what} is already running in another process. Wait for it, or stop it first")
    with lock:
        yield
