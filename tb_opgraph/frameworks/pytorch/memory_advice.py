"""What to do about memory in PyTorch."""

from tb_opgraph.model.how_to_log import RECORD_LINE
from tb_opgraph.model.memory_advice import MemoryAdvice

_PROFILE = f"""Record a few steps with the allocator's events:
{RECORD_LINE}
    torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True)"""
ADVICE = MemoryAdvice(
    log=_PROFILE,
    measure=_PROFILE,
    recompute="    x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)",
    half_precision='with torch.autocast("cuda", torch.bfloat16): ...',
)
