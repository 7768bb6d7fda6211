"""Replaying a function as a CUDA graph, which takes one kernel launch instead of hundreds and needs no compiler."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from sortsweep.errors import describe, is_out_of_memory
from sortsweep.utils.process import without_garbage_collection

TensorFunction = Callable[..., Sequence[Tensor]]
"""A function that takes tensors and returns tensors."""

CHECKED_CALLS = 3
"""How many of the first calls are both replayed and run eagerly, to compare the two.

One call is not enough: a graph freezes whatever Python decided during the capture, which shows only in later calls.
"""

_idle_streams: dict[int, list[torch.cuda.Stream]] = defaultdict(list)
"""For each device, the streams whose graphs have been freed."""


def _stream_for(graph: torch.cuda.CUDAGraph) -> torch.cuda.Stream:
    """Return a stream on which no other living graph was captured.

    cuBLAS has one workspace for each stream, and torch frees it together with any graph of that stream. Older versions
    of torch never free it, so a stream is used again once its graph is gone.
    """
    idle_streams = _idle_streams[torch.cuda.current_device()]
    stream = idle_streams.pop() if idle_streams else torch.cuda.Stream()
    weakref.finalize(graph, idle_streams.append, stream)
    return stream


def capture(work: Callable[[], Sequence[Tensor]]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """Capture the kernels of `work`. Return a function that launches them again, and the tensors that they fill."""
    graph = torch.cuda.CUDAGraph()
    side_stream = _stream_for(graph)
    sync_debug_mode = torch.cuda.get_sync_debug_mode()

    side_stream.wait_stream(torch.cuda.current_stream())
    try:
        # The collector could free some other graph, which would break the capture.
        with without_garbage_collection(), torch.cuda.stream(side_stream):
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
        device = inputs[0].device
        try:
            if self.checked_calls == 0:
                self._capture(inputs)
            with self._undoing_effects(device):
                replayed = [*self._replay(inputs), *(tensor.clone() for tensor in self.state())]
            # The eager call needs its memory in addition to the graph's, so it too can run out.
            with self._undoing_effects(device, only_on_error=True):
                outputs = self.function(*inputs)
                eager = [*outputs, *self.state()]
                is_identical = len(replayed) == len(eager) and all(map(_are_identical, replayed, eager))
        except Exception as error:
            cause = "it needs more memory than there is" if is_out_of_memory(error) else describe(error)
        else:
            self.checked_calls += 1
            if not is_identical:
                self.close()
                self._explain("a replay differs from an eager step")
            return outputs

        # The exception is gone by now, and with it the tensors that its frames held.
        replayed = []
        self.close()
        outputs = self.function(*inputs)
        # An error that is not the graph's fault has been raised again, and needs no note.
        self._explain(cause)
        return outputs

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        self.static_inputs = [tensor.clone() for tensor in inputs]
        with self._undoing_effects(inputs[0].device):
            self.launch, self.static_outputs = capture(lambda: self.function(*self.static_inputs))

    def close(self) -> None:
        """Free the graph and its memory. Later calls run eagerly."""
        self.runs_eagerly = True
        self.launch = lambda: None
        self.static_inputs = []
        self.static_outputs = []

    def _explain(self, cause: str) -> None:
        self.note(f"The step cannot be replayed as a CUDA graph, so it runs eagerly, which is slower ({cause})")

    @contextmanager
    def _undoing_effects(self, device: torch.device, only_on_error: bool = False) -> Iterator[None]:
        """Restore the function's state and the random generators when the block ends."""
        saved_state = [tensor.clone() for tensor in self.state()]
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        with ExitStack() as undo:
            for generator in generators:
                undo.callback(generator.set_state, generator.get_state())
            undo.callback(self._restore_state, saved_state)
            yield
            if only_on_error:
                undo.pop_all()

    def _restore_state(self, saved_state: Sequence[Tensor]) -> None:
        for tensor, saved in zip(self.state(), saved_state, strict=False):
            tensor.copy_(saved)


def _are_identical(replayed: Tensor, eager: Tensor) -> bool:
    """Compare two tensors exactly. NaN equals NaN here, because a divergence is not the graph's fault."""
    equal = replayed == eager
    both_nan = (replayed != replayed) & (eager != eager)
    return bool((equal | both_nan).all())
