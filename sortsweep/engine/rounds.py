"""Run several queues one after another on one Tuner, so that they share its workers.

A new worker spends seconds on imports, and perhaps a minute on compiling. Tune's workers end with `Tuner.fit`, so the
Tuner runs on a thread of its own, where it waits between two rounds. The caller waits during a round, so the two
threads never use the study at the same time.
"""

import threading
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

from ray import tune

from sortsweep.engine.tune import Launch, run_tuner


class Rounds:
    """A Tuner that stays up until `close`. Before each call of `run`, give the launch that round's queue."""

    def __init__(self, launch: Launch, scratch: Path, callbacks: Sequence[tune.Callback]) -> None:
        self.launch = launch
        self.has_ended = False
        """Whether the Tuner has returned, as it does once a queue has been stopped."""
        self._another_round: SimpleQueue[bool] = SimpleQueue()
        self._round_ended: SimpleQueue[None] = SimpleQueue()
        self._is_in_round = False
        self._thread = threading.Thread(target=self._run_tuner, args=(scratch, callbacks), name="tune", daemon=True)
        launch.wait_for_round = self._wait_for_round

    def run(self) -> None:
        """Run jobs until the launch's queue is empty or stopped."""
        self._is_in_round = True
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._another_round.put(True)
        self._round_ended.get()
        self._is_in_round = False

    def close(self) -> None:
        """End the Tuner and its workers."""
        if self._is_in_round:  # A second Ctrl-C has cut `run` short, and the user will not wait for the jobs to save.
            self.launch.save_seconds = 0
            self.launch.queue.stop()
        self._another_round.put(False)
        if self._thread.is_alive():
            self._thread.join()

    # Everything below runs on the Tuner's thread.

    def _run_tuner(self, scratch: Path, callbacks: Sequence[tune.Callback]) -> None:
        try:
            run_tuner(self.launch, scratch, callbacks)
        finally:
            self.has_ended = True
            self._round_ended.put(None)

    def _wait_for_round(self) -> bool:
        self._round_ended.put(None)
        return self._another_round.get()
