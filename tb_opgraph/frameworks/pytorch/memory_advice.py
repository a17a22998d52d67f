"""What to do about memory in PyTorch."""

from tb_opgraph.model.how_to_log import RECORD_LINE
from tb_opgraph.model.memory_advice import MemoryAdvice

_PROFILE = f"""Record a few steps with the allocator's events:
{RECORD_LINE}
    torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True)"""
ADVICE = MemoryAdvice(
    log=_PROFILE,
    measure=_PROFILE,
    recompute="""Call it through a checkpoint:
    from torch.utils.checkpoint import checkpoint
    x = checkpoint(layer, x, use_reentrant=False)
It then runs twice, so a batch norm's running statistics in it move twice.""",
    half_precision="""    import torch
    with torch.autocast(x.device.type, torch.bfloat16):
        outputs = model(x)""",
)
