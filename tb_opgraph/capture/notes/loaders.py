"""What kind of loader feeds the loop, and how many batches it can hold ready.

A loader fills its queue while the first step compiles. Until that has run empty no step waits, even
for a loader that is far too slow.
"""

import multiprocessing
import sys
from typing import Any

from tb_opgraph.capture.notes.keras_layers import is_keras
from tb_opgraph.model.capture import LoaderNote

# PyTorch's default.
_BATCHES_PER_WORKER = 2
# The log waits for a few times this many steps.
_MOST = 32


def queued_batches(data: Any) -> int:
    """0 if `data` shows no queue."""
    if is_keras(type(data), "PyDataset"):
        count = data.max_queue_size if data.workers > 1 or data.use_multiprocessing else 0
    elif _is_data_loader(data):
        count = data.num_workers * (data.prefetch_factor or 0)
    elif _is_dataset(data):
        from tb_opgraph.capture.tensorflow import private

        count = private.buffered_batches(data)
    else:
        # `enumerate` or a progress bar hides a loader, but not its workers.
        count = _BATCHES_PER_WORKER * len(multiprocessing.active_children())
    return min(int(count), _MOST)


def loader_note(data: Any) -> LoaderNote | None:
    if is_keras(type(data), "PyDataset"):
        return LoaderNote("PyDataset", workers=data.workers)
    if _is_dataset(data):
        from tb_opgraph.capture.tensorflow import private

        return LoaderNote("tf.data", stages=[kind for kind, _ in private.dataset_stages(data)])
    if not _is_data_loader(data) or not hasattr(data, "dataset"):
        return None
    is_iterable = any(kind.__name__ == "IterableDataset" for kind in type(data.dataset).__mro__)
    options = data.num_workers, bool(data.pin_memory), bool(data.persistent_workers)
    return LoaderNote("DataLoader", is_iterable, *options)


def _is_data_loader(data: Any) -> bool:
    return hasattr(data, "prefetch_factor") and hasattr(data, "num_workers")


def _is_dataset(data: Any) -> bool:
    tensorflow: Any = sys.modules.get("tensorflow")
    return hasattr(tensorflow, "data") and isinstance(data, tensorflow.data.Dataset)
