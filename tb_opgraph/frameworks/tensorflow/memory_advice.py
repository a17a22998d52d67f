"""What to do about memory in TensorFlow."""

from tb_opgraph.model.how_to_log import CAPTURE_LINES
from tb_opgraph.model.memory_advice import MemoryAdvice

ADVICE = MemoryAdvice(
    log=f"""A capture has the shapes for an estimate, and on a GPU also a measurement:
{CAPTURE_LINES}
For a step that does not fit, give it a batch of known shape. Nothing is run:
    tb_opgraph.log_graph(train_step, x, y, logdir="logs/graph")""",
    measure="""On a GPU, a capture measures memory. On a CPU, set this before TensorFlow starts:
    TF_CPU_ALLOCATOR_USE_BFC=true""",
    recompute="""Wrap it in the call method of the layer or model around it:
    import tensorflow as tf
    x = tf.recompute_grad(layer)(x)
It then runs twice: keep dropout outside it, and expect moving statistics to move twice.""",
    half_precision="""    import keras
    keras.mixed_precision.set_global_policy("mixed_bfloat16")""",
)
