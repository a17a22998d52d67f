"""JAX's fixes for a slow step."""

from tb_opgraph.analysis.diagnosis.advice import Advice
from tb_opgraph.model import how_to_log

_RECOMPILED = """Call jax.jit once, outside the loop. Pad all batches to one shape, and pass what \
changes as an array and not as a static argument. To see what changed:
    jax.config.update("jax_explain_cache_misses", True)"""

_FIXES = {
    "no_graph": "Open the .xplane.pb file that JAX writes beside its trace.json.gz.",
    "no_timing": how_to_log.CAPTURE,
    "no_backward_pass": """For a training step, compile the gradient too:
    gradients = jax.jit(jax.grad(loss))""",
    "no_gradient": "If it should train, call its layer in the forward pass, and look for a "
    "stop_gradient or a cast to integers between it and the loss.",
    "mixed_fusion": """For an exact split by phase, keep XLA from fusing across a value:
    gradients = jax.lax.optimization_barrier(gradients)""",
    "input_bound": """Prepare batches in other threads or processes, ahead of the step:
    dataset = dataset.map(load, num_parallel_calls=tf.data.AUTOTUNE).prefetch(2)
    keras.utils.PyDataset(workers=4, use_multiprocessing=True)""",
    "host_bound": """Do that work every few hundred steps, or in another thread. Reading a \
result, as float(loss) does, makes Python wait for the step and the next step wait for Python:
    if step % 200 == 0:
        log(float(loss))""",
    "retraced": _RECOMPILED,
    "recompiled": _RECOMPILED,
    "python_op": """Write that function with jax.numpy instead of jax.pure_callback, io_callback \
or jax.debug.print, or return its values from the step:
    state, logs = train_step(state, batch)""",
    "float64": """Cast the data, and leave 64 bits off:
    x = x.astype("float32")
    jax.config.update("jax_enable_x64", False)""",
    "eager_overhead": """Compile the whole step, with the gradient and the update:
    train_step = jax.jit(train_step)""",
    "small_ops": """Give each op more to do with a larger batch, and replace loops by ops on the \
whole array:
    outputs = jax.vmap(function)(inputs)""",
    "dense_embedding_update": """Differentiate by the looked-up rows, and update only those:
    table = table.at[ids].add(-rate * row_gradients)""",
    "transfer_bound": """Copy the next batch while this one is computed, and send few bytes:
    upcoming = jax.device_put(next(batches), sharding)
Keep the state on the device, and let the step reuse its memory:
    jax.jit(train_step, donate_argnums=0)""",
    "host_sync": """Read results every few hundred steps, or read the previous step's after you \
have started the next:
    if step % 200 == 0:
        log(float(loss))""",
    "runtime_stall": """Leave JAX its own allocator, and let it reserve the memory at the start: \
unset XLA_PYTHON_CLIENT_ALLOCATOR and XLA_PYTHON_CLIENT_PREALLOCATE.""",
    "communication_bound": """Compute more for each exchange: use a larger batch for each device, \
or exchange half the bytes:
    gradients = jax.lax.pmean(jax.tree.map(lambda g: g.astype("bfloat16"), gradients), "batch")""",
}

ADVICE = Advice(_FIXES, event_cost_us=1.0, compiling_removes=0.9)
