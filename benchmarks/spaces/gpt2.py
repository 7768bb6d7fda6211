"""The task and the model of `benchmarks.fine_tuning`. The tokens are random, since only the cost is measured."""

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM

LENGTH = 16


class Tokens:
    def __init__(self, examples: int) -> None:
        generator = torch.Generator().manual_seed(0)
        splits = [torch.randint(5000, (count, LENGTH), generator=generator) for count in (1000, examples, examples)]
        self.train, self.validation, self.test = (TensorDataset(tokens, tokens) for tokens in splits)
        self.difficulty = splits[0].float().mean(1)

    def forward(self, model: nn.Module, tokens: Tensor) -> Tensor:
        return model(tokens, use_cache=False).logits

    def loss(self, logits: Tensor, tokens: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")


def build() -> nn.Module:
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
