"""Independent random streams from one seed."""

import hashlib

import torch

CPU = torch.device("cpu")


def derive_seed(*parts: object) -> int:
    """Independent streams from one seed: `derive_seed("validation", seed)`."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def seeded_generator(device: torch.device, *parts: object) -> torch.Generator:
    # The meta device, on which tests look for stray CPU tensors, has no generator of its own.
    return torch.Generator(CPU if device.type == "meta" else device).manual_seed(derive_seed(*parts))
