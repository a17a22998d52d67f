"""The lines that log what is missing, as findings quote them."""

CAPTURE = """Log the whole training step with one of these lines:
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])
    for x, y in tb_opgraph.record(dataset, "logs/loop"): ..."""

PROFILE = f"""{CAPTURE}
Or profile a few steps into the run's folder:
    with tf.profiler.experimental.Profile("logs/run"):
        train_step(x, y)"""

TRACE_EARLIER = f"""{CAPTURE}
Or start the trace before the function's very first call:
    tf.summary.trace_on(graph=True)
    train_step(x, y)
    with writer.as_default():
        tf.summary.trace_export("train_step", step=0)"""
