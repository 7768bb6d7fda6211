"""A function as a CUDA graph: one launch instead of hundreds, and no compiler."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from sortsweep.errors import describe, is_out_of_memory

Function = Callable[..., Sequence[Tensor]]
CHECKED_CALLS = 3
"""Of a graph's first, each is also made eagerly. A graph freezes what Python decides, which one call cannot show."""


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def record(work: Callable[[], Sequence[Tensor]]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """What launches `work`'s kernels again, and the tensors that they then fill."""
    graph, side, mode = (
        torch.cuda.CUDAGraph(),
        _side_stream(torch.cuda.current_device()),
        torch.cuda.get_sync_debug_mode(),
    )
    # Earlier windows' graphs lie in reference cycles. One that is freed during a capture would break it.
    collecting = gc.isenabled()
    gc.collect()
    gc.disable()
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):
            # Libraries set themselves up on a first call. A wait for the device is refused here, where that does
            # no harm: within a capture it can leave the stream and the generator unusable.
            work()
            torch.cuda.set_sync_debug_mode("error")
            work()
            torch.cuda.set_sync_debug_mode(mode)
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                outputs = work()
    finally:
        if collecting:
            gc.enable()
        torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(side)
    return graph.replay, outputs


class GraphedFunction:
    """`function` of tensors, replayed if that gives the same bits. `state` is all that it changes in place."""

    def __init__(self, function: Function, state: Callable[[], Sequence[Tensor]], note: Callable[[str], None]) -> None:
        self.function, self.state, self.note = function, state, note
        self.checked, self.refused = 0, False

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self.refused:
            return self.function(*inputs)
        return self._check(inputs) if self.checked < CHECKED_CALLS else self._replay(inputs)

    def _replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given)
        self.launch()
        return [output.clone() for output in self.outputs]

    def _check(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The eager call comes last, and is the one that counts."""
        replayed, cause = [], "a replay differs from an eager step"
        try:
            if not self.checked:
                self.inputs = [tensor.clone() for tensor in inputs]
                with self._undone(inputs[0].device):
                    self.launch, self.outputs = record(lambda: self.function(*self.inputs))
            with self._undone(inputs[0].device):
                replayed = [*self._replay(inputs), *(tensor.clone() for tensor in self.state())]
        except Exception as error:
            cause = "it needs more memory than there is" if is_out_of_memory(error) else describe(error)
        outputs = self.function(*inputs)
        self.checked += 1
        eager = [*outputs, *self.state()]
        if len(replayed) != len(eager) or not all(map(_same, replayed, eager)):
            self.refused, self.launch, self.outputs = True, lambda: None, []  # frees the graph's memory
            self.note(f"The step cannot be replayed as a CUDA graph, so it runs eagerly, which is slower ({cause})")
        return outputs

    @contextmanager
    def _undone(self, device: torch.device) -> Iterator[None]:
        before = [tensor.clone() for tensor in self.state()]
        try:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                yield
        finally:
            for tensor, saved in zip(self.state(), before, strict=False):
                tensor.copy_(saved)


def _same(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | ((a != a) & (b != b))).all())  # a divergence is no fault of the graph's
