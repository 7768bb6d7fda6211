"""End a group of processes together with the process that started them, also after kill -9.

Left alone, two of Ray's agents outlive a killed driver by a minute, and a user's command outlives a killed worker. So
the starter runs this file as a separate process, the guard, and keeps a pipe to it open. When the pipe closes, the
guard kills every process that has the group's mark in its environment.
"""

import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def process_guard() -> Iterator[dict[str, str]]:
    """Start a guard, and yield the environment variables that mark a process for it.

    Processes that are started with these variables, and their descendants, are killed when the block is left or when
    this process dies.
    """
    # The mark is a variable's name, so that a process can belong to several groups.
    mark = f"SORTSWEEP_GROUP_{uuid.uuid4().hex}"
    # -P keeps this file's folder off the import path, where its neighbours could hide other modules.
    command = [sys.executable, "-P", __file__, mark]
    # A session of its own keeps the terminal's signals away from the guard.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        # Without SPT_NOENV, Ray's process titles would overwrite the environment, and the mark with it.
        yield {mark: "1", "SPT_NOENV": "1"}


def _marked_processes(mark: str) -> list[psutil.Process]:
    marked = []
    for process in psutil.process_iter(["environ"]):
        environment = process.info["environ"] or {}
        if mark in environment:
            marked.append(process)
    return marked


def _kill_marked_processes(mark: str) -> None:
    # A process may start another before it is killed, so look again until none is left.
    while True:
        processes = _marked_processes(mark)
        if not processes:
            return
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


if __name__ == "__main__":
    sys.stdin.read()  # This returns when the driver's end of the pipe closes.
    _kill_marked_processes(sys.argv[1])
