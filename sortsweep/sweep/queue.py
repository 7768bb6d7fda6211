"""Which trial a free worker gets."""

from sortsweep.sweep.claims import Claims
from sortsweep.sweep.proposers import Proposer
from sortsweep.sweep.study import Study
from sortsweep.sweep.trial import Trial


class TrialQueue:
    """Unfinished trials come first, then new ones; last, those that wait for a window in another's hands."""

    def __init__(self, study: Study, proposer: Proposer, claims: Claims) -> None:
        self.study, self.proposer, self.claims = study, proposer, claims
        self.waiting: dict[int, str | None] = {
            trial.number: None for trial in study.trials.values() if trial.state == "running" and proposer.wants(trial)
        }
        """Trials without a worker, each with the window that it waits for."""

    def __len__(self) -> int:
        return len(self.waiting) + self.proposer.remaining()

    def _ready(self) -> int | None:
        return next((number for number, key in self.waiting.items() if not (key and self.claims.is_taken(key))), None)

    def _may_open(self, slots: int, waiting: int) -> bool:
        # Bounded, since a trial that is proposed early learns nothing from those before it.
        return self.proposer.remaining() > 0 and waiting < slots + 2

    def has_other_work(self, slots: int) -> bool:
        """Whether a worker that put its trial back to wait would get one that can run."""
        return self._ready() is not None or self._may_open(slots, len(self.waiting) + 1)

    def take(self, slots: int) -> Trial | None:
        number = self._ready()
        if (
            number is None
            and self._may_open(slots, len(self.waiting))
            and (proposal := self.proposer.propose()) is not None
        ):
            return self.study.add(proposal, self.proposer.ranges)
        if number is None:
            number = next(iter(self.waiting), None)
        if number is None:
            return None
        del self.waiting[number]
        return self.study.trials[number]

    def put_back(self, trial: Trial, waits_for: str | None = None) -> None:
        self.waiting[trial.number] = waits_for
