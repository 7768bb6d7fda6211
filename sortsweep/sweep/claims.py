"""Who is training which window. File locks, so that they span sweeps and end with a killed driver."""

from pathlib import Path
from typing import IO

from sortsweep import files


class Claims:
    def __init__(self, windows: Path) -> None:
        self.folder = windows / "claims"
        self._held: dict[str, tuple[str, IO[bytes]]] = {}

    def take(self, holder: str, key: str) -> bool:
        """A holder has one claim at a time."""
        self.release(holder)
        if (lock := files.try_lock(self.folder / key)) is not None:
            self._held[holder] = (key, lock)
        return lock is not None

    def release(self, holder: str) -> None:
        if holder in self._held:
            key, lock = self._held.pop(holder)
            (self.folder / key).unlink(missing_ok=True)
            lock.close()

    def is_taken(self, key: str) -> bool:
        return files.is_locked(self.folder / key)
