"""Ending the processes of a private cluster together with their driver, after kill -9 too.

Left alone, two of Ray's agents outlive a killed driver by a minute.
"""

import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "SORTSWEEP_CLUSTER"


@contextmanager
def process_guard() -> Iterator[dict[str, str]]:
    """Yields variables. Processes started with them, and their descendants, are ended on leaving or on dying."""
    mark = uuid.uuid4().hex
    # -P: keeps this file's neighbours off the import path.
    with subprocess.Popen([sys.executable, "-P", __file__, mark], stdin=subprocess.PIPE, start_new_session=True):
        yield {_MARK: mark, "SPT_NOENV": "1"}  # or Ray's process titles would overwrite the mark


def _end_marked(mark: str) -> None:
    while found := [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARK) == mark]:
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.kill()


if __name__ == "__main__":
    sys.stdin.read()  # until the driver's end of the pipe closes
    _end_marked(sys.argv[1])
