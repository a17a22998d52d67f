"""How a PyTorch job is set up, so that advice can fit it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from tb_opgraph.model.capture import OptimizerNote, SetupNote
from tb_opgraph.readers.pytorch.calls import Call
from tb_opgraph.readers.pytorch.roles import Role

_DATA_PARALLEL = (
    "DistributedDataParallel",
    "DataParallel",
    "FullyShardedDataParallel",
    "FSDPModule",
)


def step_setup(
    calls: Sequence[Call], optimizers: Iterable[Any], modules: Iterable[Any], autocast: str | None
) -> SetupNote:
    kinds = {kind.__name__ for module in modules for kind in type(module).__mro__}
    updates = {index for index, call in enumerate(calls) if call.role == Role.UPDATE}
    ran_foreach = any(c.parent in updates and c.name.startswith("aten::_foreach") for c in calls)
    group = distributed_info()
    return SetupNote(
        optimizers=[_optimizer_note(each, ran_foreach) for each in optimizers],
        is_compiled=any(call.name.startswith("Torch-Compiled Region") for call in calls),
        mixed_precision=autocast,
        allows_tf32=_allows_tf32(),
        distributed_backend=group["backend"] if group else None,
        data_parallel=next((name for name in _DATA_PARALLEL if name in kinds), None),
    )


def distributed_info() -> dict[str, Any] | None:
    """As a trace has it."""
    group = torch.distributed
    if not (group.is_available() and group.is_initialized()):
        return None
    size = group.get_world_size()
    return {"backend": str(group.get_backend()), "rank": group.get_rank(), "world_size": size}


def _optimizer_note(optimizer: Any, ran_foreach: bool) -> OptimizerNote:
    """Where `foreach` is left open, PyTorch chooses by the device. Keras' have neither option."""
    groups = getattr(optimizer, "param_groups", ())
    is_fused = all(group.get("fused") for group in groups)
    is_foreach = not is_fused and all(group.get("foreach") is not False for group in groups)
    flags = (is_fused, is_foreach and ran_foreach) if groups else (None, None)
    return OptimizerNote(type(optimizer).__name__, *flags)


def _allows_tf32() -> bool:
    """Since PyTorch 2.9 there are two switches, and asking the older one after the newer raises."""
    matmul = torch.backends.cuda.matmul
    if hasattr(torch.backends, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)
