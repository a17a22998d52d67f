"""How many batches a loader can hold ready.

A loader fills its queue while the first step compiles. Until that has run empty no step waits, even
for a loader that is far too slow.
"""

import multiprocessing
import sys
from typing import Any

from tb_opgraph.capture.notes.keras_layers import is_keras

# PyTorch's default.
_BATCHES_PER_WORKER = 2
# The log waits for a few times this many steps.
_MOST = 32


def queued_batches(data: Any) -> int:
    """0 if `data` shows no queue."""
    tensorflow: Any = sys.modules.get("tensorflow")
    if is_keras(type(data), "PyDataset"):
        count = data.max_queue_size if data.workers > 1 or data.use_multiprocessing else 0
    elif hasattr(data, "prefetch_factor") and hasattr(data, "num_workers"):
        count = data.num_workers * (data.prefetch_factor or 0)
    elif hasattr(tensorflow, "data") and isinstance(data, tensorflow.data.Dataset):
        from tb_opgraph.capture.tensorflow import private

        count = private.buffered_batches(data)
    else:
        # `enumerate` or a progress bar hides a loader, but not its workers.
        count = _BATCHES_PER_WORKER * len(multiprocessing.active_children())
    return min(int(count), _MOST)
