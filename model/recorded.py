"""A function of tensors on a GPU, recorded as a CUDA graph once its shapes recur.

A training step is a thousand tiny kernels. Replayed, they take one launch.
"""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor

MOST_GRAPHS = 128


class Bundle(Protocol):
    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With `change` applied to each of its tensors, always in the same order."""


_Bundle = TypeVar("_Bundle", bound=Bundle)


def tensors_of(bundle: Bundle) -> list[Tensor]:
    found: list[Tensor] = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    bundle.map(note)
    return found


class Recorded(Generic[_Bundle]):
    """`function` must never read a value back to the host. Each result holds only until the next call."""

    def __init__(self, function: Callable[[_Bundle], Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._memory = torch.cuda.graph_pool_handle()
        self._seen: set[tuple[torch.Size, ...]] = set()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Sequence[Tensor], Tensor]] = {}

    def __call__(self, bundle: _Bundle) -> Tensor:
        tensors = tensors_of(bundle)
        shapes = tuple(tensor.shape for tensor in tensors)
        with torch.cuda.device(self._device):
            if shapes not in self._graphs:
                held = bundle.map(lambda tensor: tensor.to(self._device))
                if shapes not in self._seen or len(self._graphs) >= MOST_GRAPHS:
                    self._seen.add(shapes)
                    return self._function(held)
                self._graphs[shapes] = self._record(held)
            graph, slots, result = self._graphs[shapes]
            for slot, tensor in zip(slots, tensors, strict=True):
                slot.copy_(tensor, non_blocking=True)
            graph.replay()
        return result

    def _record(self, held: _Bundle) -> tuple[torch.cuda.CUDAGraph, Sequence[Tensor], Tensor]:
        # Libraries set themselves up on a stream's first use, which must not happen during the recording.
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            self._function(held)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, self._stream):
            result = self._function(held)
        return graph, tensors_of(held), result
