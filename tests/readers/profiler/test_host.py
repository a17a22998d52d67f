"""Profiles that TensorFlow writes here on the CPU."""

import re
from collections import Counter

import pytest

from tb_opgraph.readers.profiles import preview_profile, read_profile
from tests.support.profiles import codes, measure, snapshot_of


@pytest.fixture
def record(tf, tmp_path):
    """Profile a Python function after running it once, and give the file's name and content."""

    def run(work):
        work()
        with tf.profiler.experimental.Profile(str(tmp_path)):
            work()
        (path,) = tmp_path.glob("plugins/profile/*/*.xplane.pb")
        return [(str(path), path.read_bytes())]

    return run


@pytest.fixture
def train(tf):
    weights = tf.Variable(tf.ones((4, 4)))

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(tf.matmul(tf.cast(x, "float32"), weights, name="dense")))
        weights.assign_sub(0.01 * tape.gradient(loss, weights))

    return train


def host_events(data):
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    (host,) = (p for p in xplane_pb2.XSpace.FromString(data).planes if p.name == "/host:CPU")
    events = (event for line in host.lines for event in line.events)
    return [(host.event_metadata[e.metadata_id].name, e.duration_ps / 1e6) for e in events]


def test_every_op_event_counts(tf, record, train):
    step, x = tf.function(train), tf.ones((2, 4))

    def work():
        for number in range(7, 10):
            with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
                step(x)

    files = record(work)
    snapshot = measure(files[0][1])
    counts, totals = Counter(), Counter()
    for name, duration in host_events(files[0][1]):
        if match := re.fullmatch(r"([^: ]+):([A-Z_]\w*)", name):
            counts[match[1]] += 1
            totals[match[1]] += duration
    assert {op.name: op.timing.count for op in snapshot.ops} == counts
    assert {op.name: op.timing.self_us for op in snapshot.ops} == pytest.approx(totals)
    assert [each.name for each in snapshot.steps] == ["train 7", "train 8", "train 9"]
    assert snapshot.ops_by_name["dense"].timing.step_self_us.all()
    for each, busy in zip(snapshot.steps, snapshot.devices[0].step_busy_us, strict=True):
        assert 0 < busy < each.wall_us
    outline = preview_profile(files)
    assert outline.op_names == set(counts)
    assert not snapshot.findings


def test_steps_are_the_runs_of_the_training_function(tf, record, train):
    x = tf.ones((2, 4))
    augment = tf.function(lambda x: x + 1)
    step = tf.function(train)
    validate = tf.function(
        lambda x: tf.matmul(tf.tile(x, [200, 1]), tf.ones((4, 900)), name="dense")
    )

    def work():
        for _ in range(3):
            step(augment(x))
        for _ in range(5):
            validate(x)

    profile = read_profile(record(work))
    assert len(profile.steps) == 3
    assert snapshot_of(profile).ops_by_name["add"].timing.step_self_us.all()
    functions = {label.function for label in profile.labels if label.name == "dense"}
    assert functions == {f.get_concrete_function(x).name.decode() for f in (step, validate)}
    assert codes(profile) == ["work_between_steps"]


def test_each_eager_op_is_one_event(tf, record):
    x = tf.ones((2, 2))
    profile = read_profile(record(lambda: tf.tanh(tf.matmul(tf.tanh(x), x))))
    labels = [profile.labels[index] for index in profile.label[profile.start_us.argsort()]]
    assert [(label.type, label.eager) for label in labels] == [
        ("Tanh", True),
        ("MatMul", True),
        ("Tanh", True),
    ]
    assert (len(profile.steps), codes(profile)) == (1, ["no_steps"])


def test_a_datasets_ops_are_not_the_steps(tf, record, train):
    step = tf.function(train)
    data = tf.data.Dataset.range(8).map(lambda n: tf.fill([4], tf.cast(n, "int32")), 2).batch(2)
    snapshot = snapshot_of(read_profile(record(lambda: [step(x) for x in data])))
    counts = {op.name: op.timing.count for op in snapshot.ops}
    assert (len(snapshot.steps), counts["Cast"], counts["dataset/Cast"]) == (4, 4, 8)
    assert any(op.type == "Dataset" and "Batch" in op.name for op in snapshot.ops)


def test_several_batches_in_one_call_are_reported(tf, record, train):
    x = tf.ones((2, 4))

    @tf.function
    def three_batches():
        for _ in tf.range(3):
            train(x)

    profile = read_profile(record(lambda: [three_batches(), three_batches()]))
    assert (len(profile.steps), codes(profile)) == (2, ["several_batches_per_step"])
    assert "steps_per_execution=3" in profile.findings[0].message


def test_a_compiled_lambda_is_timed(tf, record):
    step, x = tf.function(lambda x: x @ x, jit_compile=True), tf.ones((4, 4))
    profile = read_profile(record(lambda: step(x)))
    assert len(profile.steps) == 1
    assert any("<lambda>" in label.name for label in profile.labels)
