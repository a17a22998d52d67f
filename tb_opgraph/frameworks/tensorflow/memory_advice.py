"""What to do about memory in TensorFlow."""

from tb_opgraph.model.memory_advice import MemoryAdvice

ADVICE = MemoryAdvice(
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
