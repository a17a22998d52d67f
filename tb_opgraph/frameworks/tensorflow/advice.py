"""The lines that log what is missing, as findings quote them."""

CAPTURE = """Log the whole training step with one of these lines:
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])
    for x, y in tb_opgraph.record(dataset, "logs/loop"): ..."""

PROFILE = f"""{CAPTURE}
Or profile a few steps into the run's folder:
    with tf.profiler.experimental.Profile("logs/run"):
        train_step(x, y)"""


# For a log that a capture wrote.
OUTSIDE_CAPTURE = (
    "A capture takes its graph from one step, and does not see other threads. Let every step run "
    "the same ops, and run them from the loop's own thread."
)
NO_TRAINING_IN_CAPTURE = (
    "If the step should train, compute its gradients in the body of the loop that is recorded."
)
UNTIMED_CAPTURE = (
    "The capture printed why as it ended. Let the training run past the capture's steps, with no "
    "other profiler running, and keep the folder plugins/profile beside the event file."
)
