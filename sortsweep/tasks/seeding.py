"""Deriving independent random streams from one seed."""

import hashlib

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
