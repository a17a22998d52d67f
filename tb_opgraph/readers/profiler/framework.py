"""Which framework a recording is of. JAX and TensorFlow share the profiler and the compiler."""

from tb_opgraph.model.kinds import Framework
from tb_opgraph.readers.profiler.recording import Recording
from tb_opgraph.readers.xla.names import JAX_CALL, is_jax_program


def framework_of(recording: Recording) -> Framework:
    """A JAX loop can have tf.data for its input, and a TensorFlow loop can call JAX on the side."""
    names = [event.name for event in recording.host.types]
    modules = [module for module, _ in recording.programs]
    modules += [e.stats.get("hlo_module", "") for p in recording.accelerators for e in p.types]
    uses_jax = any(map(is_jax_program, modules)) or any(
        JAX_CALL.match(n) for n in names if "(" in n
    )
    is_jax = uses_jax and not any("gradient_tape/" in name for name in names)
    return "jax" if is_jax else "tensorflow"
