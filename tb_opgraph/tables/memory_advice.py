"""What to do about memory, in each framework's words. Lines indented by four spaces are code."""

from dataclasses import dataclass

from tb_opgraph.model.kinds import Framework


@dataclass(frozen=True, slots=True)
class MemoryAdvice:
    # For a log that says nothing of memory, and for an estimate.
    log: str
    measure: str
    recompute: str
    half_precision: str


_TENSORFLOW = MemoryAdvice(
    log="""A capture has the shapes for an estimate, and on a GPU also a measurement:
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])
    for x, y in tb_opgraph.record(dataset, "logs/loop"): ...
For a step that does not fit, give it a batch of known shape. Nothing is run:
    tb_opgraph.log_graph(train_step, x, y, logdir="logs/graph")""",
    measure="""A capture on a GPU is measured. On a CPU, set this before TensorFlow starts:
    TF_CPU_ALLOCATOR_USE_BFC=true""",
    recompute="""Wrap it in the call method of the layer or model around it:
    x = tf.recompute_grad(self.block)(x)
It then runs twice: keep dropout outside it, and expect moving statistics to move twice.""",
    half_precision='keras.mixed_precision.set_global_policy("mixed_bfloat16")',
)
_PYTORCH_PROFILE = """Record a few steps with the allocator's events:
    for x, y in tb_opgraph.record(loader, "logs/loop"): ...
    torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True)"""
_JAX_PROFILE = """Record a few compiled steps. The profile holds XLA's plan of their buffers:
    for batch in tb_opgraph.record(batches, "logs/loop"): ..."""
_ADVICE: dict[Framework | None, MemoryAdvice] = {
    "pytorch": MemoryAdvice(
        log=_PYTORCH_PROFILE,
        measure=_PYTORCH_PROFILE,
        recompute="    x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)",
        half_precision='with torch.autocast("cuda", torch.bfloat16): ...',
    ),
    "jax": MemoryAdvice(
        log=_JAX_PROFILE,
        measure=_JAX_PROFILE,
        recompute="    x = jax.checkpoint(layer)(x)",
        half_precision="x = x.astype(jnp.bfloat16)",
    ),
}


def memory_advice(framework: Framework | None) -> MemoryAdvice:
    return _ADVICE.get(framework, _TENSORFLOW)
