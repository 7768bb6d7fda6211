"""Learn the parity of 6 bits in 40 in a loop of its own. The dial is how far the bits lean towards +1."""

from typing import Any

import torch
from torch import Tensor, nn


def draw(count: int, bias: float) -> tuple[Tensor, Tensor]:
    bits = torch.where(torch.rand(count, 40) < (1 + bias) / 2, 1.0, -1.0)
    return bits, bits[:, :6].prod(1, keepdim=True)


def train(run: Any) -> None:
    torch.manual_seed(run.seed)
    validation_bits, validation_parities = draw(2048, bias=0.01)
    model = nn.Sequential(nn.Linear(40, 128), nn.ReLU(), nn.Linear(128, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=run.lr)
    for step in run.schedule:
        bits, parities = draw(128, step.dials["bias"])
        optimizer.zero_grad()
        nn.functional.soft_margin_loss(model(bits), parities).backward()
        optimizer.step()
        if step.ends_window:
            with torch.no_grad():
                run.report({"margin": (model(validation_bits).tanh() * validation_parities).mean().item()})
