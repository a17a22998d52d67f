"""TensorFlow's fixes for a slow step, and what its input pipeline tells."""

import re
from collections.abc import Callable, Sequence
from functools import cache

from tb_opgraph.analysis.diagnosis import advice
from tb_opgraph.analysis.diagnosis.advice import Advice, Fix, Setup, SlowStage
from tb_opgraph.frameworks.tensorflow.op_types import is_fused_update
from tb_opgraph.model import how_to_log
from tb_opgraph.model.capture import LoaderNote, OptimizerNote, SetupNote
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.kinds import OpFamily
from tb_opgraph.model.optimizer_names import optimizer_in
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.trace import Trace


def _stages(job: Setup) -> Sequence[str]:
    return job.loader.stages if job.loader and job.loader.type == "tf.data" else ()


def _lacks(job: Setup, stage: str) -> bool:
    return bool(_stages(job)) and not any(stage in each for each in _stages(job))


_IN_FIT = """In fit, give model.compile steps_per_execution=32. Callbacks then run, and results \
are read, once for that many batches."""
_XLA = (
    "Results change by rounding, random ops draw other numbers, and each new shape compiles anew."
)


def _with_xla(reason: str, fits: Callable[[Setup], bool] = lambda _: True) -> list[Fix]:
    return [
        Fix(
            f"""{reason} {_XLA} Give model.compile this argument, or set it before the first fit:
    model.jit_compile = True""",
            lambda job: job.in_keras_fit and not job.is_compiled and fits(job),
        ),
        Fix(
            f"""{reason} {_XLA}
    import tensorflow as tf
    train_step = tf.function(train_step, jit_compile=True)""",
            lambda job: not job.in_keras_fit and not job.is_compiled and fits(job),
        ),
    ]


def _gains_from_xla(job: Setup) -> bool:
    """On a CPU, XLA's convolutions and random numbers can cost more than fusion gains."""
    return job.on_accelerator or not job.families & {"convolution", "random"}


# Keras writes each rule as single ops, under a scope that is named after the optimizer.
_FUSED_UPDATE_SHARE = dict.fromkeys(("Adam", "AdamW", "Nadam", "Adamax", "RMSprop", "Lion"), 0.25)
_OTHER_FIXES = {
    "no_graph": how_to_log.CAPTURE,
    "no_timing": f"""{how_to_log.CAPTURE}
Or profile a few steps into the run's folder:
    import tensorflow as tf
    with tf.profiler.experimental.Profile("logs/run"):
        train_step(x, y)""",
    "no_gradient": "If it should train, make it trainable, and pass it to the tape and the "
    "optimizer.",
    "mixed_fusion": "For an exact split by phase, profile a few steps with jit_compile=False and "
    "tf.config.optimizer.set_jit(False).",
    "no_backward_pass": how_to_log.CAPTURE,
}
_FIXES = {
    "input_bound": [
        Fix(
            """Run the slow map in parallel. Elements keep their order, and its random ops may \
draw other numbers. Where it waits for a disk or a network, it can have more threads than there \
are cores:
    import tensorflow as tf
    options = tf.data.Options()
    options.threading.private_threadpool_size = 32
    dataset = dataset.map(load, num_parallel_calls=32).with_options(options)""",
            lambda job: any("Map" in each for each in _stages(job)),
        ),
        Fix(
            """Prepare batches ahead of the step, as the pipeline's last stage:
    import tensorflow as tf
    dataset = dataset.prefetch(tf.data.AUTOTUNE)""",
            lambda job: _lacks(job, "Prefetch"),
        ),
        Fix(
            """The pipeline's functions draw no random numbers. If the data fits in memory, keep \
their results, at a place before any shuffle or repeat:
    dataset = dataset.cache()""",
            lambda job: job.has_random_input is False and _lacks(job, "Cache"),
        ),
        advice.KERAS_WORKERS,
        Fix(advice.READ_AHEAD, lambda job: job.loader is None and not job.in_keras_fit),
        Fix(advice.PREPARE_ONCE),
    ],
    "host_bound": [
        Fix(
            """Do that work every few hundred steps or once an epoch, or in another process:
    if step % 200 == 0:
        print(float(loss))"""
        ),
        Fix(_IN_FIT, lambda job: job.in_keras_fit and job.batches_per_call == 1),
    ],
    "retraced": [
        Fix(
            """Create the tf.function once, outside the loop, and pass numbers that change as \
tensors. Where shapes vary, let one trace serve them all:
    import tensorflow as tf
    train_step = tf.function(train_step, reduce_retracing=True)
    rate = tf.constant(rate)"""
        )
    ],
    "recompiled": [
        Fix(
            """XLA compiles each new shape. Do without it, with jit_compile=False, or pad all \
batches to your longest example. The model must then mask the padding:
    dataset = dataset.padded_batch(batch_size, padded_shapes=[longest])"""
        )
    ],
    "python_op": [
        Fix(
            "Write that function with TensorFlow's ops instead of tf.numpy_function or "
            "tf.py_function. If it only prepares data, move it into a map of the input pipeline."
        )
    ],
    "float64": [
        Fix(
            """NumPy makes float64 by default. Unless you need its 16 digits, give no layer that \
dtype, and cast the data:
    import tensorflow as tf
    x = tf.cast(x, tf.float32)"""
        )
    ],
    "eager_overhead": [
        Fix(
            """Make the step a graph. Its Python, such as a print, then runs only once:
    import tensorflow as tf
    train_step = tf.function(train_step)""",
            lambda job: not job.in_keras_fit,
        ),
        Fix(
            """Make the step a graph. Its Python, such as a print, then runs only once. Give \
model.compile this argument, or set it before the first fit:
    model.run_eagerly = False""",
            lambda job: job.in_keras_fit,
        ),
    ],
    "small_ops": [
        *_with_xla("Let XLA fuse them."),
        Fix(
            f"Where a loop makes them, one op over the whole tensor is faster. "
            f"{advice.LARGER_BATCH}"
        ),
    ],
    "dense_embedding_update": [
        Fix(
            """Put a penalty on the rows that were looked up, with activity_regularizer, and none \
on the table. Update the table by plain SGD, without XLA. Both change the training: rows that a \
batch does not use are left as they are."""
        )
    ],
    "transfer_bound": [
        Fix(
            """Copy the next batch while this one is computed, as the pipeline's last stage:
    import tensorflow as tf
    dataset = dataset.apply(tf.data.experimental.prefetch_to_device(device))""",
            lambda job: _lacks(job, "CopyToDevice") and not job.data_parallel,
        ),
        Fix(
            "Keep images in uint8 until they are on the device, and neighbouring ops on one device."
        ),
    ],
    "host_sync": [
        Fix("Keep results on the device, as a metric does, and read them every few hundred steps."),
        Fix(_IN_FIT, lambda job: job.in_keras_fit and job.batches_per_call == 1),
    ],
    "runtime_stall": [Fix("Make that call once, before the loop, and keep what it creates.")],
    "runtime_stall.memory": [
        Fix(
            "Leave TensorFlow its own allocator, and let it reserve the memory at the start: set "
            "neither TF_GPU_ALLOCATOR=cuda_malloc nor memory growth."
        )
    ],
    "communication_bound": [
        Fix(
            "Between GPUs, give the strategy NCCL: CommunicationImplementation.NCCL across hosts, "
            "and "
            "tf.distribute.NcclAllReduce on one.",
            lambda job: job.is_nvidia and job.distributed_backend != "nccl",
        ),
        Fix(
            "A larger batch for each replica computes more for each exchange, and changes the "
            "training."
        ),
    ],
    "float32_matmuls.tf32": [
        Fix(
            """Let matmuls round their factors to TF32, which keeps 10 bits of the mantissa. That \
changes the results slightly:
    import tensorflow as tf
    tf.config.experimental.enable_tensor_float_32_execution(True)"""
        )
    ],
    "float32_matmuls": [
        Fix(advice.KERAS_MIXED_PRECISION),
        Fix(
            "Outside fit, scale the loss with a LossScaleOptimizer, or small gradients vanish.",
            lambda job: job.trains and job.half == "float16" and not job.in_keras_fit,
        ),
    ],
    "unfused_ops": _with_xla("Let XLA fuse each chain into one kernel.", _gains_from_xla),
    "unfused_optimizer": _with_xla("Let XLA fuse each weight's update.", _gains_from_xla),
    "layout_conversions": [
        Fix(
            "cuDNN takes 16 bits with the channels last, as they are in Keras. "
            + advice.KERAS_MIXED_PRECISION,
            lambda job: job.is_nvidia and not job.mixed_precision,
        )
    ],
    "layout_conversions.written": [
        Fix(
            """Keep the channels last throughout: transpose the images once, in the input \
pipeline, and give every layer data_format="channels_last". The order of what is flattened changes \
with that.""",
            lambda job: not job.on_accelerator,
        ),
        Fix(
            "In float32, TensorFlow moves the channels first for cuDNN, and in 16 bits it need "
            "not. " + advice.KERAS_MIXED_PRECISION,
            lambda job: job.is_nvidia and not job.mixed_precision,
        ),
    ],
    "frozen_prefix": [
        Fix(
            f"""{advice.FROZEN_PREFIX}
    dataset = dataset.map(lambda x, y: (backbone(x, training=False), y)).cache()
Shuffle after the cache, and not before it."""
        )
    ],
}

_TYPES_OF_FAMILY: dict[OpFamily, str] = {
    "elementwise": r"Add(V2|N)?|BiasAdd|Sub|Mul(NoNan)?|RealDiv|DivNoNan|Neg|Cast|Pow|Square"
    r"|SquaredDifference|R?[Ss]qrt(Grad)?|Exp|Log(1p)?|Erfc?|(Tanh|Sigmoid|Relu6?|Elu)(Grad)?"
    r"|Maximum|Minimum|Select(V2)?|Greater(Equal)?|Less(Equal)?|BroadcastTo|Tile|Reciprocal"
    r"|Assign(Add|Sub)VariableOp",
    "reduction": "Sum|Mean|Max|BiasAddGrad",
    "softmax": "Softmax",
    "rearranging": "Transpose",
    "random": r"(Stateless)?(Random|TruncatedNormal|SampleDistorted)(?!.*Dataset|Get)\w*",
    "batched_matmul": r"BatchMatMul\w*|Einsum",
    "convolution": r"\w*Conv[23]?[Dd]\w*|Conv",
}


@cache
def _family_of(op_type: str) -> OpFamily | None:
    found = (each for each, types in _TYPES_OF_FAMILY.items() if re.fullmatch(types, op_type))
    return next(found, None)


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


def _setup_in(_: Trace, snapshot: Snapshot) -> SetupNote:
    ops, kinds = snapshot.ops, snapshot.kinds
    timed = [ops[n] for n in rows_where(kinds.among("data_source", "collective")) if ops[n].timing]
    stages = [op.name.rpartition("::")[2] for op in timed if _STAGE_PREFIX in op.name]
    kernels = (each.name for op in timed if op.timing for each in op.timing.kernels)
    updates = [op for op in ops if op.phase == "optimizer" and op.timing]
    named = optimizer_in(updates[len(updates) // 2].name) if updates else None
    is_fused = any(map(is_fused_update, {op.type for op in updates}))
    return SetupNote(
        optimizers=[OptimizerNote(named, is_fused)] if named in _FUSED_UPDATE_SHARE else [],
        loader=LoaderNote("tf.data", stages=stages) if stages else None,
        distributed_backend="nccl" if any("nccl" in name for name in kernels) else None,
    )


ADVICE = Advice(
    _FIXES,
    _OTHER_FIXES,
    _family_of,
    event_cost_us=1.0,
    compiling_removes=(0.9, 0.9),
    fusion_gain_on_a_cpu=lambda _: 0.5,
    fused_update_share=_FUSED_UPDATE_SHARE,
    slow_stage=slow_stage,
    setup_in=_setup_in,
)
