"""Train a byte-level language model on Python's own help texts. The dial is the length of the rows.

Every step has the same number of tokens, so shorter rows mean more of them.
"""

from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

import sortsweep

TOKENS_PER_STEP = 1024
TARGET_LENGTH = 256
WIDTH, LAYERS, HEADS = 48, 2, 3


def train(run: sortsweep.Run) -> None:
    torch.manual_seed(run.seed)
    train_text, validation_text, test_text = (text.to(run.device) for text in load_texts())
    model = language_model().to(run.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=run.lr)
    steps = len(run.schedule)
    # The rate warms up over 20 steps, and falls to zero over the last 40%.
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / 20, 1, (1 - n / steps) / 0.4))

    flops = 0
    for step in run.schedule:
        length = step.dials["length"]
        starts = torch.randint(len(train_text) - length, (TOKENS_PER_STEP // length, 1))
        loss = next_byte_loss(model, train_text[starts + torch.arange(length + 1)])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        flops += flops_of_step(length)
        if step.ends_window:
            run.report({"loss": evaluate(model, validation_text), "flops": flops})

    if run.wants_test:
        run.report_test({"loss": evaluate(model, test_text)})


def load_texts() -> list[Tensor]:
    """Return the bytes for training, validation and testing, which get 90%, 5% and 5% of the paragraphs."""
    # Some topics repeat others. With each paragraph kept once, none is in two of the texts.
    paragraphs = list(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    texts = [bytearray(), bytearray(), bytearray()]
    for number, paragraph in enumerate(paragraphs):
        # Of every 200 paragraphs, the first 10 are for validation and the next 10 for testing.
        text = {0: 1, 1: 2}.get(number % 200 // 10, 0)
        texts[text] += f"{paragraph}\n\n".encode()
    return [torch.tensor(text) for text in texts]


def next_byte_loss(model: nn.Module, rows: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


@torch.no_grad()
def evaluate(model: nn.Module, text: Tensor) -> float:
    """Return the loss on rows of the target length, whatever length is being trained on."""
    return next_byte_loss(model, text.unfold(0, TARGET_LENGTH + 1, TARGET_LENGTH)).item()


def flops_of_step(length: int) -> int:
    """Count the matrix products of one step. The backward pass costs twice as much as the forward pass."""
    weights = LAYERS * 12 * WIDTH**2 + WIDTH * 256
    attention = LAYERS * WIDTH * (length + 1)  # Two products with half of the row, on average.
    return 3 * 2 * (weights + attention) * TOKENS_PER_STEP


def language_model() -> nn.Module:
    blocks = [Block() for _ in range(LAYERS)]
    return nn.Sequential(nn.Embedding(256, WIDTH), *blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))


class Block(nn.Module):
    """A Transformer layer. Its positions are rotary, so what it learns on short rows carries over to long ones."""

    def __init__(self) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:  # (rows, length, WIDTH)
        query, key, value = self.to_qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(rotate(query), rotate(key), value, is_causal=True)
        x = x + self.from_heads(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def rotate(x: Tensor) -> Tensor:  # (rows, HEADS, length, features)
    """Turn each pair of features by an angle that grows with the position."""
    length, pairs = x.shape[2], x.shape[3] // 2
    speeds = 10_000 ** -(torch.arange(pairs, device=x.device) / pairs)
    angles = torch.arange(length, device=x.device)[:, None] * speeds
    first, second = x.chunk(2, dim=3)
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], 3)
