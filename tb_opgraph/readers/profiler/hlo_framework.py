"""Which framework a recording is of. JAX and TensorFlow share the profiler and the compiler."""

from tb_opgraph.frameworks.xla.jax.names import JAX_CALL, is_jax_program
from tb_opgraph.model.kinds import Framework
from tb_opgraph.readers.profiler.trace import Trace


def framework_of(trace: Trace) -> Framework:
    """A JAX loop can have tf.data for its input, and a TensorFlow loop can call JAX on the side."""
    names = [event.name for event in trace.host.types]
    modules = [module for module, _ in trace.programs]
    modules += [e.stats.get("hlo_module", "") for p in trace.accelerators for e in p.types]
    uses_jax = any(map(is_jax_program, modules)) or any(map(JAX_CALL.match, names))
    is_jax = uses_jax and not any("gradient_tape/" in name for name in names)
    return "jax" if is_jax else "tensorflow"
