"""A user's command as a loop. It runs in processes of its own, which all end with the training."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sortsweep.config.schedule import resolve
from sortsweep.errors import SortsweepError, describe
from sortsweep.loop import Killed, Misused
from sortsweep.loops.follower import Follower, OwnLoop
from sortsweep.loops.preset import PLACEHOLDER
from sortsweep.loops.schema import as_argument
from sortsweep.run import RUN_VARIABLE
from sortsweep.utils.guard import process_guard

_POLL_SECONDS = 0.05
_SECONDS_TO_SAVE = 10
"""How long a command that is told to stop may take, for example to write a checkpoint."""


class CommandLoop(OwnLoop):
    def train(self, follower: Follower, device: str, events: Path) -> None:
        described = events.with_name("run.json")
        run = {"folder": str(self.assignment.folder), "device": device, "wants_test": bool(self.assignment.test_dials)}
        described.write_text(json.dumps(run | {"recipe": self.recipe.to_dict(), "events": str(events)}))
        words = self._words(follower)

        output_path = events.with_name("output")
        with (
            output_path.open("ab") as sink,
            output_path.open(encoding="utf-8", errors="replace", newline="") as output,
            process_guard() as guard_variables,
        ):
            process = self._start(words, self._environment(described) | guard_variables, sink)
            try:
                while process.poll() is None:
                    print(output.read(), end="", flush=True)
                    follower.poll()
                    time.sleep(_POLL_SECONDS)
            finally:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGTERM)
                    process.wait(_SECONDS_TO_SAVE)
                print(output.read(), end="", flush=True)

        if process.returncode == 0:
            return
        follower.poll()  # A loop that has diverged may have failed because of that.
        if process.returncode in (-signal.SIGKILL, -signal.SIGTERM):
            raise Killed(f"loop.command was ended by {signal.Signals(-process.returncode).name}")
        raise SortsweepError(f"loop.command ended with status {process.returncode}: {_cause_in(output_path)}")

    def _words(self, follower: Follower) -> list[str]:
        """Return the command with its placeholders filled in. A value always stays within its own argument."""
        own_values = {"seed": self.recipe.seed, "lr": resolve(self.recipe)[0].lr, "folder": str(self.assignment.folder)}
        values = own_values | self.recipe.loop.args
        taken = self.recipe.preset.placeholders()
        if "lr" in taken - self.recipe.loop.args.keys():
            follower.read.add("lr")
        if taken >= self.recipe.loop.args.keys():
            follower.read.add("args")
        words = self.recipe.loop.command or []
        return [PLACEHOLDER.sub(lambda match: match[1] or as_argument(values[match[2]]), word) for word in words]

    def _environment(self, described: Path) -> dict[str, str]:
        # Trials that run torch.distributed side by side must not meet on its default port.
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = str(probe.getsockname()[1])
        return os.environ | {
            RUN_VARIABLE: str(described),
            # `python` and `torchrun` are then those that have sortsweep, even if its environment is not activated.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "PYTHONUNBUFFERED": "1",
            "OMP_NUM_THREADS": str(self.assignment.threads),
            "MASTER_PORT": port,
            "PET_MASTER_PORT": port,
        }

    def _start(self, words: list[str], environment: dict[str, str], output: BinaryIO) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                words,
                cwd=self.recipe.loop.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise Misused(f"loop.command cannot be started on {socket.gethostname()}: {describe(error)}") from error


def _cause_in(output: Path) -> str:
    """Return the line of a command's output that most likely says why it failed."""
    with output.open("rb") as file:
        file.seek(max(output.stat().st_size - 20_000, 0))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    # A launcher such as torchrun adds a summary of its own after the script's error.
    errors = [line for line in lines if re.search(r"(\wError|\wException|BadInput): \S", line)]
    return (errors or lines or ["it printed nothing"])[-1][:400]
