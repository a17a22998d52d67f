"""A real TensorFlow step whose two branches run at once. They sleep, so any machine can."""

import time

import pytest

import tb_opgraph


def test_only_the_longer_branch_is_worth_making_faster(tf, tmp_path):
    weight = tf.Variable(tf.ones((4, 4)))

    def delayed(x, seconds):
        # Stateful ops would run one after the other.
        late = tf.numpy_function(lambda x: time.sleep(seconds) or x, [x], x.dtype, stateful=False)
        return tf.ensure_shape(late, x.shape)

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            with tf.name_scope("long"):
                long = delayed(x, 0.2) @ weight
            with tf.name_scope("short"):
                short = delayed(x + 1, 0.08) @ weight
            loss = tf.reduce_sum(long + short)
        weight.assign_sub(tape.gradient(loss, weight))

    for x in tb_opgraph.record([tf.ones((2, 4))] * 6, tmp_path, steps=3):
        step(x)
    snapshot = tb_opgraph.load(tmp_path)

    def saved_share(**layers):
        """A share, as a busy machine can lengthen the one step that gives the step time."""
        answer = tb_opgraph.what_if(snapshot, layers=layers)
        return (answer.step_us - answer.predicted_us) / sum(snapshot.step_us_by_part.values())

    assert saved_share(short=0) == pytest.approx(0, abs=0.1)
    assert saved_share(long=0) == pytest.approx(0.6, abs=0.1)
    assert saved_share(long=0.5, short=0.5) == pytest.approx(0.5, abs=0.1)
    sleeps = {op.layer: op for op in snapshot.ops if "PyFunc" in op.type}
    slept_us = sleeps["long"].timing.self_us / 3
    critical = {layer: snapshot.critical_us[op.name] for layer, op in sleeps.items()}
    assert slept_us >= 200_000
    assert critical == {"long": pytest.approx(slept_us, rel=0.1), "short": 0}
