"""The memory behind the tensors of the process."""

import contextlib
import heapq
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from tb_opgraph.capture.pytorch.recorded import TensorUse

# A data set can be a list of a million tensors. Only the largest are looked at one by one.
_MAX_INSPECTED = 5_000


def is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested


def parts_of(tensor: Any) -> list[Any]:
    """The tensors with its memory: a DTensor's own shard, or a quantized one's data and scales."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
    return [part for each in inner if torch.is_tensor(each) for part in parts_of(each)]


def local_bytes(tensor: Any) -> int:
    return sum(part.numel() * part.element_size() for part in parts_of(tensor))


class HostTensors:
    """Unlike a GPU's allocator, the CPU's does not say how much it held before a profile began."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        dense = [t for t in tensors if is_plain(t) and t.is_cpu and t.layout is torch.strided]
        self.inspected: list[Any] = []
        self._sizes: list[int] = []
        largest = heapq.nlargest(_MAX_INSPECTED, dense, key=lambda each: each.nbytes)
        for tensor in largest:
            # One that `vmap` wrapped has no storage, and NumPy's or a file's is not PyTorch's.
            with contextlib.suppress(RuntimeError):
                if (storage := tensor.untyped_storage()).resizable():
                    self.inspected.append(tensor)
                    self._sizes.append(storage.nbytes())
        seen = set(map(id, largest))
        self.uninspected_bytes = sum(
            t.nbytes for t in dense if id(t) not in seen and t._base is None
        )

    def bytes_by_storage(self, uses: Mapping[int, TensorUse]) -> dict[int, int]:
        pairs = zip(self.inspected, self._sizes, strict=True)
        return {uses[id(tensor)].storage: size for tensor, size in pairs}
