"""The window store: results under the hash of all that led to them. Imports no torch.

A window has up to three entries: its `record` (metrics and maps), its `weights`, and while it is being
trained a `partial` state. Each is a safetensors file with a checksum; a damaged one reads as missing.
"""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Protocol, cast

import numpy as np
import safetensors
import safetensors.numpy

from sortsweep.results import Metrics, Scores, TargetScores, TrainedWindow
from sortsweep.tasks.sorting.maps import Maps
from sortsweep.utils import files

Arrays = dict[str, np.ndarray]
Kind = Literal["record", "weights", "partial"]


class Store(Protocol):
    """All that training sees of storage."""

    def get(self, key: str, kind: Kind) -> bytes | None: ...

    def put(self, key: str, kind: Kind, content: bytes) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self.entries: dict[tuple[str, Kind], bytes] = {}

    def get(self, key: str, kind: Kind) -> bytes | None:
        return self.entries.get((key, kind))

    def put(self, key: str, kind: Kind, content: bytes) -> None:
        self.entries[key, kind] = content


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, key: str, kind: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{32}\.[a-z]+", name := f"{key}.{kind}"):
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
            self.path(key, "partial").unlink(missing_ok=True)


def _checksum(arrays: Arrays, info: str) -> str:
    crc = zlib.crc32(info.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(name.encode() + arrays[name].tobytes(), crc)
    return f"{crc:08x}"


def pack(arrays: Arrays, info: dict[str, Any] | None = None) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(info or {})
    return safetensors.numpy.save(arrays, {"format": str(files.FORMAT), "info": text, "crc": _checksum(arrays, text)})


def unpack(content: bytes | None) -> tuple[Arrays, dict[str, Any]] | None:
    if content is None:
        return None
    try:
        arrays = safetensors.numpy.load(content)
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
        if metadata["format"] == str(files.FORMAT) and metadata["crc"] == _checksum(arrays, metadata["info"]):
            return arrays, json.loads(metadata["info"])
    except (safetensors.SafetensorError, KeyError, ValueError):
        pass
    return None


def read_arrays(store: Store, key: str, kind: Kind) -> Arrays | None:
    found = unpack(store.get(key, kind))
    return found[0] if found else None


@dataclass(frozen=True)
class WindowRecord:
    """What a window left behind, apart from its weights. It names no recipe, since trials share it."""

    target: TargetScores
    window: Scores
    parameters: int
    step_flops: int
    seconds: float
    maps: Maps
    step_seconds: float = 0.0
    trained_by: str = ""
    loss_steps: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def steps(self) -> int:
        """That the window really took."""
        return int(self.loss_steps[-1])

    def write(self, store: Store, key: str) -> None:
        info = dict(vars(self))
        arrays = vars(info.pop("maps")) | {name: info.pop(name) for name in ("loss_steps", "losses")}
        store.put(key, "record", pack(arrays, info))

    @classmethod
    def read(cls, store: Store, key: str) -> "WindowRecord | None":
        if (found := unpack(store.get(key, "record"))) is None:
            return None
        arrays, info = found
        return cls(loss_steps=arrays.pop("loss_steps"), losses=arrays.pop("losses"), maps=Maps(**arrays), **info)


# A finished window as one training sees it. Imports no torch.


@dataclass(frozen=True)
class WindowResult:
    number: int
    """From 1."""
    key: str
    lam: float
    lr: float
    iterations: int
    steps: int
    """Of the schedule up to this window's end, as are the `flops` in `metrics`."""
    metrics: Metrics
    """On the target window."""
    window: Scores
    """Accuracy and error on the window itself."""
    seconds: float
    """What the window took whoever trained it, its evaluation included."""
    step_seconds: float
    reused: bool

    def to_dict(self) -> TrainedWindow:
        return cast(TrainedWindow, {"lambda" if name == "lam" else name: value for name, value in asdict(self).items()})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "WindowResult":
        return cls(**{"lam" if name == "lambda" else name: value for name, value in data.items()})


def flops_by_window(windows: list[WindowResult]) -> list[int]:
    totals = [0, *(window.metrics["flops"] for window in windows)]
    return [after - before for before, after in pairwise(totals)]
