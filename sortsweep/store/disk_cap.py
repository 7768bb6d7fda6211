"""Holding `sweep.max_disk` at every moment, by making room before each write."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from sortsweep.store.windows import FolderStore

_LARGE_KINDS = ("weights", "partial")


@dataclass
class DiskCap:
    """The most bytes that the weights and the partial states of some windows may take. Records do not count."""

    limit: int
    expendable: list[str] = field(default_factory=list)
    """The keys whose weights may be deleted, in the order in which they go."""
    kept: set[str] = field(default_factory=set)
    """The keys whose weights count and must stay."""

    def make_room(self, store: FolderStore, size: int, also_kept: Iterable[str] = ()) -> bool:
        """Delete weights until `size` more bytes fit, and return whether they do.

        `also_kept` are keys that count and must stay, if the cap does not list them.
        Nothing is deleted for the sake of a write that cannot fit.
        """
        sizes = {key: _stored_bytes(store, key) for key in {*self.expendable, *self.kept, *also_kept}}
        excess = sum(sizes.values()) + size - self.limit
        can_fit = excess <= sum(sizes[key] for key in self.expendable)
        if not can_fit:
            excess -= size
        for key in self.expendable:
            if excess <= 0:
                break
            for kind in _LARGE_KINDS:
                store.path(key, kind).unlink(missing_ok=True)
            excess -= sizes[key]
        return can_fit


def _stored_bytes(store: FolderStore, key: str) -> int:
    total = 0
    for kind in _LARGE_KINDS:
        with suppress(FileNotFoundError):
            total += store.path(key, kind).stat().st_size
    return total
