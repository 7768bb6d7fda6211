"""The CNN body, after ByteNet: (n, b, width) -> (n, b, width)."""

from torch import Tensor, nn
from torch.nn import functional

from sortsweep.config.cost import DILATIONS, KERNEL
from sortsweep.config.schema import Model


class DilatedConvolution(nn.Conv1d):
    """A zero-padded convolution along dimension 0 that never multiplies the padding.

    Over 10 elements, nearly half of the CNN's taps see nothing else.
    """

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__(channels, channels, KERNEL, dilation=dilation, padding="same")

    def forward(self, x: Tensor) -> Tensor:
        n, centre = len(x), KERNEL // 2
        reach = min(centre, (n - 1) // self.dilation[0])
        taps = self.weight[..., centre - reach : centre + reach + 1].permute(2, 0, 1).contiguous().unbind()
        y = functional.linear(x, taps[reach], self.bias)
        for tap in range(1, reach + 1):
            shift = tap * self.dilation[0]
            y = y + functional.pad(functional.linear(x[shift:], taps[reach + tap]), (0, 0, 0, 0, 0, shift))
            y = y + functional.pad(functional.linear(x[:-shift], taps[reach - tap]), (0, 0, 0, 0, shift, 0))
        return y


class Block(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        half = width // 2
        self.branch = nn.Sequential(
            nn.Linear(width, half),  # a 1x1 convolution
            nn.ReLU(),
            nn.Identity() if dilation == DILATIONS[0] else nn.LayerNorm(half),
            DilatedConvolution(half, dilation),
            nn.ReLU(),
            nn.Linear(half, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


def build_cnn(config: Model) -> nn.Module:
    return nn.Sequential(*(Block(config.width, dilation) for dilation in DILATIONS * config.layers))
