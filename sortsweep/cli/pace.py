"""The time that a job has left."""

import math

_SETTLING_SECONDS = 2
"""Progress this soon after the first is taken for resumed work, not for speed."""


class Pace:
    def __init__(self) -> None:
        self._done = math.inf
        self._moved_at = math.inf
        self._origin = (0.0, 0.0)

    def seconds_left(self, done: float, now: float) -> float | None:
        """By the pace since `done`, from 0 to 1, began to move; None until that is known."""
        if done < self._done - 0.2:  # a new stage
            self._moved_at = math.inf
        elif done != self._done:
            self._moved_at = min(self._moved_at, now)
        self._done = done
        if now < self._moved_at + _SETTLING_SECONDS:
            self._origin = (now, done)
        since, start = self._origin
        return (1 - done) * (now - since) / (done - start) if done > start and now - since >= 1 else None
