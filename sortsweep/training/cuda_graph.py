"""Replaying a function as a CUDA graph, which takes one kernel launch instead of hundreds and needs no compiler."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from sortsweep.errors import describe, is_out_of_memory

TensorFunction = Callable[..., Sequence[Tensor]]
"""A function that takes tensors and returns tensors."""

CHECKED_CALLS = 3
"""How many of the first calls are both replayed and run eagerly, to compare the two.

One call is not enough: a graph freezes whatever Python decided during the capture, which shows only in later calls.
"""


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """Return the stream that all captures on a device share, because cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device)


def capture(work: Callable[[], Sequence[Tensor]]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Capture the kernels of `work`. Return a function that launches them again, and the tensors that they fill."""
    graph = torch.cuda.CUDAGraph()
    side_stream = _side_stream(torch.cuda.current_device())
    sync_debug_mode = torch.cuda.get_sync_debug_mode()

    # The graphs of earlier windows lie in reference cycles. Freeing one during a capture would break the capture.
    gc_was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()

    side_stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side_stream):
            # The first call lets the libraries set themselves up.
            work()
            # The second call raises if `work` waits for the device. That does no harm here, whereas within a
            # capture it can leave the stream and the random generator unusable.
            torch.cuda.set_sync_debug_mode("error")
            work()
            torch.cuda.set_sync_debug_mode(sync_debug_mode)
            with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                outputs = work()
    finally:
        if gc_was_enabled:
            gc.enable()
        torch.cuda.set_sync_debug_mode(sync_debug_mode)
        torch.cuda.current_stream().wait_stream(side_stream)
    return graph.replay, outputs


class GraphedFunction:
    """A function that is replayed as a CUDA graph if that gives bit-identical results, and is run eagerly otherwise.

    Args:
        function: The function. Only calls whose inputs have the shapes of the first call's are replayed.
        state: Returns all the tensors that `function` changes in place.
        note: Called with a message for the user if the function cannot be replayed.
    """

    def __init__(
        self,
        function: TensorFunction,
        state: Callable[[], Sequence[Tensor]],
        note: Callable[[str], None],
    ) -> None:
        self.function = function
        self.state = state
        self.note = note
        self.checked_calls = 0
        self.runs_eagerly = False

        # The first call captures the graph, which always reads and writes the same tensors.
        self.launch: Callable[[], None] = lambda: None
        self.static_inputs: Sequence[Tensor] = []
        self.static_outputs: Sequence[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        if self.runs_eagerly or self._has_other_shapes(inputs):
            return self.function(*inputs)
        if self.checked_calls < CHECKED_CALLS:
            return self._call_and_check(inputs)
        return self._replay(inputs)

    def _has_other_shapes(self, inputs: Sequence[Tensor]) -> bool:
        return any(given.shape != static.shape for given, static in zip(inputs, self.static_inputs, strict=False))

    def _replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        for static_input, given_input in zip(self.static_inputs, inputs, strict=True):
            static_input.copy_(given_input)
        self.launch()
        # The next launch overwrites the outputs.
        return [output.clone() for output in self.static_outputs]

    def _call_and_check(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Replay the graph and undo its effects, then call the function eagerly and compare. The eager call counts."""
        replayed: list[Tensor] = []
        cause = "a replay differs from an eager step"
        try:
            if self.checked_calls == 0:
                self._capture(inputs)
            with self._undoing_effects(inputs[0].device):
                replayed = [*self._replay(inputs), *(tensor.clone() for tensor in self.state())]
        except Exception as error:
            cause = "it needs more memory than there is" if is_out_of_memory(error) else describe(error)

        outputs = self.function(*inputs)
        self.checked_calls += 1
        eager = [*outputs, *self.state()]
        if len(replayed) != len(eager) or not all(map(_are_identical, replayed, eager)):
            self._fall_back_to_eager(cause)
        return outputs

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        self.static_inputs = [tensor.clone() for tensor in inputs]
        with self._undoing_effects(inputs[0].device):
            self.launch, self.static_outputs = capture(lambda: self.function(*self.static_inputs))

    def _fall_back_to_eager(self, cause: str) -> None:
        self.runs_eagerly = True
        # Dropping these references frees the graph's memory.
        self.launch = lambda: None
        self.static_outputs = []
        self.note(f"The step cannot be replayed as a CUDA graph, so it runs eagerly, which is slower ({cause})")

    @contextmanager
    def _undoing_effects(self, device: torch.device) -> Iterator[None]:
        """Restore the function's state and the random generators when the block ends."""
        saved_state = [tensor.clone() for tensor in self.state()]
        try:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                yield
        finally:
            for tensor, saved in zip(self.state(), saved_state, strict=False):
                tensor.copy_(saved)


def _are_identical(replayed: Tensor, eager: Tensor) -> bool:
    """Compare two tensors exactly. NaN equals NaN here, because a divergence is not the graph's fault."""
    equal = replayed == eager
    both_nan = (replayed != replayed) & (eager != eager)
    return bool((equal | both_nan).all())
