"""Stored windows: where they are kept, how they are encoded, and what they hold.

A window has up to three entries under its key:

- `record`: its scores, picture and loss curve. The record is written last, so it marks the window as finished.
- `weights`: the model after the window, with the optimiser's state if that is kept.
- `partial`: everything needed to resume the window. This entry exists only until the window is finished.

Each entry is a safetensors file with a checksum. A damaged entry reads as missing, so its window is trained again.
"""

import json
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import numpy as np
import safetensors
import safetensors.numpy

from sortsweep import upgrade
from sortsweep.config.dials import DialValues
from sortsweep.results import Metrics, Scores, TargetScores, TrainedWindow
from sortsweep.store.picture import Picture
from sortsweep.utils import files

Arrays = dict[str, np.ndarray]
Kind = Literal["record", "weights", "partial"]


# Where entries are kept


class Store(Protocol):
    """The storage as training sees it: bytes under a window's key and an entry's kind."""

    def get(self, key: str, kind: Kind) -> bytes | None:
        """Return the entry, or None if it does not exist."""

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        """Create or replace the entry."""


class MemoryStore:
    """A store that keeps its entries in a dictionary, for checks and tests."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, Kind], bytes] = {}

    def get(self, key: str, kind: Kind) -> bytes | None:
        return self.entries.get((key, kind))

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        self.entries[key, kind] = content


class FolderStore:
    """A store that keeps each entry as a file, in subfolders named after the key's first two characters."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: str, kind: str) -> Path:
        """Return the entry's path. The name is checked so that no key can lead outside the folder."""
        name = f"{key}.{kind}"
        if not re.fullmatch(r"[0-9a-f]{32}\.[a-z]+", name):
            raise ValueError(f"not a window's entry: {name!r}")
        return self.folder / key[:2] / name

    def get(self, key: str, kind: Kind) -> bytes | None:
        try:
            return self.path(key, kind).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        files.write(self.path(key, kind), content)
        if kind == "record":
            # A finished window is never resumed.
            self.path(key, "partial").unlink(missing_ok=True)

    def delete_weights(self, keys: Iterable[str]) -> None:
        """Delete all of these windows but their records."""
        for key in keys:
            self.path(key, "weights").unlink(missing_ok=True)
            self.path(key, "partial").unlink(missing_ok=True)

    def copy_window(self, key: str, other_key: str) -> None:
        """Store a finished window under `other_key` too. An entry that is already there stays."""
        kinds: tuple[Kind, ...] = ("weights", "record")
        for kind in kinds:
            content = None if self.path(other_key, kind).exists() else self.get(key, kind)
            if content is not None:
                self.put(other_key, kind, content)


# How an entry is encoded


def pack(arrays: Arrays, info: dict[str, Any] | None = None) -> bytes:
    """Encode arrays as a safetensors file, with `info` as JSON and a checksum in its metadata."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    info_json = json.dumps(info or {})
    metadata = {"format": str(files.FORMAT), "info": info_json, "crc": _checksum(contiguous, info_json)}
    return safetensors.numpy.save(contiguous, metadata)


def unpack(content: bytes | None) -> tuple[Arrays, dict[str, Any]] | None:
    """Decode what `pack` made. Return None if the content is missing, damaged or in another format version."""
    if content is None:
        return None
    try:
        arrays = safetensors.numpy.load(content)
        metadata = _read_metadata(content)
        if metadata["format"] != str(files.FORMAT):
            return None
        if metadata["crc"] != _checksum(arrays, metadata["info"]):
            return None
        return arrays, json.loads(metadata["info"])
    except (safetensors.SafetensorError, KeyError, ValueError):
        return None


def read_arrays(store: Store, key: str, kind: Kind) -> Arrays | None:
    """Return an entry's arrays, or None if the entry is missing or damaged."""
    entry = unpack(store.get(key, kind))
    if entry is None:
        return None
    arrays, _ = entry
    return arrays


def _read_metadata(content: bytes) -> dict[str, str]:
    """Read a safetensors file's metadata from its bytes, which the library can do only from a path."""
    # The file starts with the length of its JSON header, in 8 bytes.
    header_length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_length])
    return header["__metadata__"]


def _checksum(arrays: Arrays, info_json: str) -> str:
    crc = zlib.crc32(info_json.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(name.encode(), crc)
        # The array is read in place, because a copy of a large model's weights takes longer than their checksum.
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


# What a finished window holds


@dataclass(frozen=True)
class WindowRecord:
    """Everything that is stored of a finished window, apart from its weights.

    The record names no recipe, because trials with different recipes can share it. The names of the fields are part
    of the stored format.
    """

    target: TargetScores
    """The scores on the target window."""
    window: Scores
    """The scores on the window itself."""
    parameters: int
    step_flops: int
    """The mean FLOPs of one of this window's training steps."""
    seconds: float
    """The time that the window took, including its evaluation."""
    picture: Picture
    """What the window's picture shows."""
    step_seconds: float = 0.0
    """The part of `seconds` that was spent in training steps."""
    trained_by: str = ""
    """The `owner` of the training that made this window."""
    loss_steps: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """The steps, counted within the window, at which the loss curve has a point."""
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The mean training loss of the steps that led up to each point."""

    @property
    def steps(self) -> int:
        """The number of steps that the window took, which `curriculum.advance_at` can make fewer than planned."""
        return int(self.loss_steps[-1])

    def write(self, store: Store, key: str) -> None:
        """Store the picture and the loss curve as arrays, and the other fields as JSON."""
        info = dict(vars(self))
        arrays = info.pop("picture").arrays()
        arrays["loss_steps"] = info.pop("loss_steps")
        arrays["losses"] = info.pop("losses")
        store.put(key, "record", pack(arrays, info))

    @classmethod
    def read(cls, store: Store, key: str) -> "WindowRecord | None":
        """Return the record under `key`, or None if it is missing or damaged."""
        entry = unpack(store.get(key, "record"))
        if entry is None:
            return None
        arrays, info = entry
        loss_steps = arrays.pop("loss_steps")
        losses = arrays.pop("losses")
        picture = Picture.from_arrays(upgrade.picture_arrays(arrays))
        return cls(loss_steps=loss_steps, losses=losses, picture=picture, **info)


@dataclass(frozen=True)
class WindowResult:
    """A finished window as one training reports it: the record's scores, with their place in that schedule."""

    number: int
    """The window's place in the schedule, counted from 1."""
    key: str
    dials: DialValues
    lr: float | None
    """The peak learning rate, or None if the loop sets its own."""
    iterations: int
    """The length that the window had, in the unit in which its recipe is written."""
    steps: int
    """The steps of the whole schedule up to this window's end. The `flops` in `metrics` are a running total too."""
    metrics: Metrics
    """The scores on the target window, and the costs."""
    window: Scores
    """The scores on the window itself."""
    seconds: float
    """The time that the window took, including its evaluation, for whichever training made it."""
    step_seconds: float
    """The part of `seconds` that was spent in training steps."""
    reused: bool
    """Whether another training made this window."""
    has_picture: bool = True

    def to_dict(self) -> TrainedWindow:
        """Return the fields as JSON has them."""
        return cast(TrainedWindow, asdict(self))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "WindowResult":
        return cls(**upgrade.with_dials(data))


def flops_by_window(windows: list[WindowResult]) -> list[int]:
    """Return the FLOPs of each window alone, from the running totals in their metrics."""
    totals = [0, *(window.metrics["flops"] for window in windows)]
    return [after - before for before, after in pairwise(totals)]
