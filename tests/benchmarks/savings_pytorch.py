"""What the compute findings say that a fix saves in PyTorch, and what it saves."""

from functools import partial

import torch

from tests.benchmarks.fixed_steps import compare
from tests.support import compute_steps as steps

CASES = [
    ("GELU written out", "unfused_ops", steps.chains),
    ("The same in wide layers", "unfused_ops", partial(steps.chains, width=256, rows=4096)),
    ("A norm written out", "unfused_ops", partial(steps.chains, function=steps.written_norm)),
    ("Attention written out", "unfused_attention", steps.attention),
    ("The same with larger heads", "unfused_attention", partial(steps.attention, size=64)),
    ("AdamW", "unfused_optimizer", steps.updates),
    (
        "Adam with a larger batch",
        "unfused_optimizer",
        partial(steps.updates, kind=torch.optim.Adam, batch=32),
    ),
    ("`permute().contiguous()`", "layout_conversions", steps.transposed_images),
    ("A frozen backbone", "frozen_prefix", steps.frozen_backbone),
]

if __name__ == "__main__":
    torch.set_num_threads(1)
    compare(CASES)
