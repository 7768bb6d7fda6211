"""The plain script of `benchmarks.fine_tuning`. It takes the path of that benchmark's recipe, and a device."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_model
from torch import nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

from benchmarks.spaces.gpt2 import Tokens, build


@torch.no_grad()
def mean_loss(task: Tokens, model: nn.Module, dataset: Dataset, device: str) -> float:
    model.eval()
    batches = (tokens.to(device) for tokens, _ in DataLoader(dataset, batch_size=32))
    return torch.cat([task.loss(task.forward(model, tokens), tokens) for tokens in batches]).mean().item()


def main(path: Path, device: str) -> None:
    torch.set_num_threads(1)
    recipe = json.loads(path.read_text())
    task = Tokens(**recipe["task"]["args"])
    model = build().to(device)
    optimiser = torch.optim.AdamW(model.parameters(), recipe["training"]["lr"], weight_decay=0)
    batch_size = recipe["training"]["batch_size"]
    windows = recipe["curriculum"]["windows"]
    steps = recipe["curriculum"]["total_steps"]
    scored_steps = {steps * window // windows for window in range(1, windows + 1)}

    print("validation", mean_loss(task, model, task.validation, device))
    sampler = RandomSampler(task.train, num_samples=steps * batch_size)
    for step, (tokens, _) in enumerate(DataLoader(task.train, batch_size, sampler=sampler), 1):
        tokens = tokens.to(device)
        optimiser.zero_grad()
        task.loss(task.forward(model.train(), tokens), tokens).mean().backward()
        optimiser.step()
        if step in scored_steps:
            print("validation", mean_loss(task, model, task.validation, device))
    print("test", mean_loss(task, model, task.test, device))
    save_model(model, str(path.with_name("plain.safetensors")))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
