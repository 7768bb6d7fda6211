"""Deriving independent random streams from one seed."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(*parts: object) -> int:
    """Hash the parts into a 63-bit seed, as in `derive_seed("validation", seed)`.

    Different parts give independent streams. The hash is of their `repr`, so it is the same in every process.
    """
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def seeded_generator(device: torch.device, *parts: object) -> torch.Generator:
    """Return a new generator for the device, seeded with `derive_seed(*parts)`."""
    # Tests look for stray CPU tensors by training on the meta device, which has no generator.
    generator_device = CPU if device.type == "meta" else device
    return torch.Generator(generator_device).manual_seed(derive_seed(*parts))


def seed_globals(seed: int, device: torch.device = CPU) -> None:
    """Seed the global generators of torch, NumPy and Python."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded_globals(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators during the block, and restore their states afterwards.

    This makes a user's code reproducible even if it ignores the generator that it is given.
    """
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        seed_globals(seed, device)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
