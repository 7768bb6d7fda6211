"""The CNN body: residual blocks of dilated convolutions, after ByteNet (Kalchbrenner et al. 2016)."""

from torch import Tensor, nn
from torch.nn import functional

from sortsweep.sorting.cost import DILATIONS, KERNEL
from sortsweep.sorting.schema import NetworkSection


class DilatedConvolution(nn.Conv1d):
    """A zero-padded convolution along dimension 0, which skips the multiplications by the padding.

    A tap is one position of the kernel. On sequences of 10 elements, nearly half of the CNN's taps would see only
    padding. Each remaining tap is computed as a linear layer on a shifted slice of the input.
    """

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__(channels, channels, KERNEL, dilation=dilation, padding="same")

    def forward(self, x: Tensor) -> Tensor:
        # x: (n, b, channels)
        dilation = self.dilation[0]
        centre = KERNEL // 2
        reach = min(centre, (len(x) - 1) // dilation)  # The taps on each side that can land inside the sequence.
        kernel = self.weight[..., centre - reach : centre + reach + 1]
        taps = kernel.permute(2, 0, 1).contiguous().unbind()  # 2 * reach + 1 matrices of (channels, channels)

        y = functional.linear(x, taps[reach], self.bias)
        for offset in range(1, reach + 1):
            shift = offset * dilation
            from_later = functional.linear(x[shift:], taps[reach + offset])  # (n - shift, b, channels)
            y = y + _pad_sequence(from_later, before=0, after=shift)
            from_earlier = functional.linear(x[:-shift], taps[reach - offset])
            y = y + _pad_sequence(from_earlier, before=shift, after=0)
        return y  # (n, b, channels)


def _pad_sequence(x: Tensor, before: int, after: int) -> Tensor:
    """Add zeros at the ends of dimension 0 of an (n, b, channels) tensor."""
    return functional.pad(x, (0, 0, 0, 0, before, after))


class ResidualBlock(nn.Module):
    """A block that halves the width, applies a dilated convolution, restores the width and adds its input."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        half = width // 2
        self.branch = nn.Sequential(
            nn.Linear(width, half),  # This equals a 1x1 convolution.
            nn.ReLU(),
            nn.Identity() if dilation == DILATIONS[0] else nn.LayerNorm(half),
            DilatedConvolution(half, dilation),
            nn.ReLU(),
            nn.Linear(half, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)  # (n, b, width)


def build_cnn(config: NetworkSection) -> nn.Module:
    """Build the body, which maps (n, b, width) to (n, b, width). Each of its `layers` has one block per dilation."""
    blocks = [ResidualBlock(config.width, dilation) for dilation in DILATIONS * config.layers]
    return nn.Sequential(*blocks)
