"""What to do about memory in JAX."""

from tb_opgraph.model.how_to_log import RECORD_LINE
from tb_opgraph.model.memory_advice import MemoryAdvice

_PROFILE = f"""Record a few compiled steps. The profile holds XLA's plan of their buffers:
{RECORD_LINE}"""
ADVICE = MemoryAdvice(
    log=_PROFILE,
    measure=_PROFILE,
    recompute="    import jax\n    x = jax.checkpoint(layer)(x)",
    half_precision="""    import jax
    weights, x = jax.tree.map(lambda each: each.astype("bfloat16"), (weights, x))""",
)
