"""Writes and locks that survive kill -9."""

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
FORMAT = 1
"""The version of everything stored: runs folders, windows and saved models."""


def require_format(found: object, what: object) -> None:
    if found != FORMAT:
        raise BadInput(f"{what} has format {found}, and this sortsweep reads {FORMAT}. Upgrade sortsweep.")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch name that becomes `path` on success, so `path` is always whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write(path, json.dumps({"format": FORMAT, **content}, indent=1))


def read_json(path: Path) -> Any:
    """What `write_json` wrote, or nothing if there is no such file."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except ValueError as error:
        raise BadInput(f"{path} is damaged ({error}). Restore it from a copy, or delete it.") from error
    require_format(content.pop("format", None), path)
    return content


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def try_lock(path: Path, patience: float = 0) -> IO[bytes] | None:
    """Lock `path` until the returned file is closed or this process dies; None if it stays taken."""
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
            time.sleep(0.05)


def is_locked(path: Path) -> bool:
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
    """Wait for the lock on `path`, and hold it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def exclusive_lock(folder: Path, what: str) -> Iterator[None]:
    lock = try_lock(folder / LOCK_NAME, patience=1)  # `status` holds it for a moment
    if lock is None:
        raise BadInput(f"{what} is already running in another process. Wait for it, or stop it first")
    with lock:
        yield


# A file as SQLAlchemy's URI.


def sqlite_uri(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"  # SQLAlchemy unquotes it from 2.1 on
