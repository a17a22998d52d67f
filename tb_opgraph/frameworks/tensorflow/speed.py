"""TensorFlow's fixes for a slow step, and what its input pipeline tells."""

from collections.abc import Sequence

from tb_opgraph.analysis.diagnosis.advice import Advice, SlowStage
from tb_opgraph.model import how_to_log
from tb_opgraph.model.snapshot import Op

_FIXES = {
    "no_graph": how_to_log.CAPTURE,
    "no_timing": f"""{how_to_log.CAPTURE}
Or profile a few steps into the run's folder:
    with tf.profiler.experimental.Profile("logs/run"):
        train_step(x, y)""",
    "no_gradient": "If it should train, make it trainable, and pass it to the tape and the "
    "optimizer.",
    "mixed_fusion": "For an exact split by phase, profile a few steps with jit_compile=False and "
    "tf.config.optimizer.set_jit(False).",
    "no_backward_pass": how_to_log.CAPTURE,
    "input_bound": """Prepare batches in parallel and ahead of the step, and cache what repeats:
    dataset = dataset.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache()
    dataset = dataset.batch(size).prefetch(tf.data.AUTOTUNE)
Where it waits for a disk or a network, allow more threads than there are cores:
    options = tf.data.Options()
    options.threading.private_threadpool_size = 32
    dataset = dataset.map(load, num_parallel_calls=32).with_options(options)
Give a loader that is written in Python threads or processes of its own:
    keras.utils.PyDataset(workers=4, use_multiprocessing=True)""",
    "host_bound": """Do that work every few hundred steps or once an epoch, or in another thread:
    if step % 200 == 0:
        log(loss)
In fit, callbacks then run once for many batches:
    model.compile(..., steps_per_execution=32)""",
    "retraced": """Create the tf.function once, outside the loop, and pass numbers as tensors:
    train_step(x, tf.constant(rate))
Where shapes vary, state which sizes do:
    @tf.function(input_signature=[tf.TensorSpec([None, None, 128])])""",
    "recompiled": """XLA compiles each new shape. Give all batches one shape, or a few:
    dataset.padded_batch(size, padded_shapes=[512], drop_remainder=True)
Or do without XLA:
    model.compile(..., jit_compile=False)""",
    "python_op": """Write that function with TensorFlow's ops instead of tf.numpy_function or \
tf.py_function. If it only prepares data, move it to where it runs beside the step:
    dataset = dataset.map(prepare, num_parallel_calls=tf.data.AUTOTUNE)""",
    "float64": """NumPy makes float64 by default. Cast the data, and leave layers at float32:
    x = x.astype("float32")
    keras.backend.set_floatx("float32")""",
    "eager_overhead": """Make the step a graph:
    train_step = tf.function(train_step)
In fit:
    model.compile(..., run_eagerly=False)""",
    "small_ops": """Let XLA fuse them, or give each more to do with a larger batch:
    @tf.function(jit_compile=True)
    model.compile(..., jit_compile=True)
Where a loop makes them, one op over the whole tensor is faster still.""",
    "dense_embedding_update": """Put a penalty on the rows that were looked up, not on the table:
    keras.layers.Embedding(..., activity_regularizer="l2")
Update the table without momentum, weight decay or clipping, and without XLA:
    table_optimizer = keras.optimizers.SGD(rate)""",
    "transfer_bound": """Copy the next batch while this one is computed, and send few bytes:
    dataset = dataset.apply(tf.data.experimental.prefetch_to_device("/GPU:0"))
Cast images from uint8 on the device, and keep neighbouring ops on one device.""",
    "host_sync": """Keep results on the device, in a metric for instance, and call .numpy() \
only every few hundred steps. In fit, results are then read once for many batches:
    model.compile(..., steps_per_execution=32)""",
    "runtime_stall": """Leave TensorFlow its own allocator, and let it reserve the memory at the \
start: do not set TF_GPU_ALLOCATOR=cuda_malloc, nor memory growth.""",
    "communication_bound": """Compute more for each exchange: use a larger batch for each replica, \
or accumulate gradients over several batches. Between GPUs, use NCCL:
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=tf.distribute.experimental.CommunicationImplementation.NCCL)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)""",
}

_STAGE_PREFIX = "Iterator::"
# tf.data joins a map with the batch after it, and runs stages in parallel by itself.
_OPTIMIZED_FROM = {
    "MapAndBatch": ("Map", "ParallelMapV2"),
    "ParallelMapV2": ("Map",),
    "ParallelFilter": ("Filter",),
}


def slow_stage(ops: Sequence[Op]) -> SlowStage | None:
    """A stage's total time holds that of those before it, so the slow one is the first long one.

    With Root::Prefetch at 38 ms, Root::Prefetch::Map at 40 ms and ...::Map::Range at 0.1 ms, it
    is Map.
    """
    times = {op: op.timing.total_us or 0.0 for op in ops if op.timing}
    stages = [op for op in times if _STAGE_PREFIX in op.name]
    longest = max((times[op] for op in stages), default=0.0)
    if not longest:
        return None
    stage = max(
        (op for op in stages if 2 * times[op] >= longest), key=lambda op: op.name.count("::")
    )
    work = [op for op in times if op.kind != "data_source" and 4 * times[op] >= times[stage]]
    name = stage.name.rpartition("::")[2]
    written_as = (name, *_OPTIMIZED_FROM.get(name, ()))
    return SlowStage(name, [*sorted(work, key=lambda op: -times[op]), stage], written_as)


ADVICE = Advice(_FIXES, event_cost_us=1.0, compiling_removes=0.9, slow_stage=slow_stage)
