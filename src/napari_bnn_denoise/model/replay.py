"""CUDA graphs. Without them a GPU mostly waits for Python to launch a step's hundreds of small kernels."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

_ONE_RECORDING = threading.Lock()  # beginning one waits for the whole device, which would spoil another


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]


class Replayed:
    """A function that runs as usual, but on CUDA is recorded at its second call and replayed from then on.

    It takes tuples of tensors and constants, and must neither draw random numbers nor wait for the device.
    Each combination of shapes and constants has a recording of its own, and all of them share their memory.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]], device: torch.device) -> None:
        self._function, self._device = function, device
        self._recordings: dict[Hashable, _Recording | None] = {}

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        if self._device.type != "cuda":
            return self._function(*arguments)
        leaves, structure = tree_flatten(arguments)
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._recordings:  # cuDNN and the compiler cannot do their setting up while being recorded
            self._recordings[key] = None
            return self._function(*arguments)
        with torch.cuda.device(self._device):
            recording = self._recordings[key] = self._recordings[key] or self._record(leaves, structure)
            torch._foreach_copy_(recording.inputs, _tensors(leaves))
            recording.graph.replay()
        return tuple(output.clone() for output in recording.outputs)

    def _record(self, leaves: list[Any], structure: Any) -> _Recording:
        graph, copies = torch.cuda.CUDAGraph(), [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        with _ONE_RECORDING, torch.cuda.graph(graph, self._pool, _stream(torch.cuda.current_device()), "thread_local"):
            outputs = self._function(*tree_unflatten(copies, structure))
        return _Recording(graph, _tensors(copies), outputs)

    @functools.cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()


@functools.cache
def _stream(index: int) -> torch.cuda.Stream:
    """One for all recordings on a GPU, since cuBLAS keeps 64 MB for good for each stream that it meets."""
    return torch.cuda.Stream(index)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
