"""Where a capture can write, and several processes at once."""

import json
import os
import socket
import subprocess
import sys

import pytest

import tb_opgraph
from tests.support.training import STEPS, WINDOW, capture_warnings

WORKER = """
import sys, tensorflow as tf, tb_opgraph
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weight = tf.Variable(tf.ones((4, 4)))

def share(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(x @ weight)
    return tf.distribute.get_replica_context().all_reduce("sum", tape.gradient(loss, weight))

step = tf.function(lambda x: strategy.run(share, (x,)))
for steps in (2, 3):
    for x in tb_opgraph.record([tf.ones((2, 4))] * 9, sys.argv[1], steps=steps):
        step(x)
"""


def run(tf, logdir, during=lambda: None):
    for number in tb_opgraph.record(range(6), logdir, **WINDOW):
        tf.square(number)
        during()


def test_the_home_folder(tf, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run(tf, "~/logs")
    assert tb_opgraph.load(tmp_path / "logs").profiled_steps == STEPS


def test_a_relative_path_stays_where_it_was_given(tf, tmp_path, monkeypatch, capsys):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    run(tf, "logs", lambda: os.chdir(tmp_path / "elsewhere"))
    assert tb_opgraph.load(tmp_path / "logs").profiled_steps == STEPS
    assert f"--logdir {tmp_path / 'logs'} " in capsys.readouterr().out


def test_a_url(tf, tmp_path):
    url = f"memory://{tmp_path.name}/logs"
    run(tf, url)
    assert tb_opgraph.load(url).profiled_steps == STEPS


def test_a_url_that_only_tensorflow_can_write(tf, tmp_path):
    url = f"ram://{tmp_path.name}/logs"
    run(tf, url)
    assert [name.partition(".")[0] for name in sorted(tf.io.gfile.listdir(url))] == [
        "events",
        "plugins",
    ]


@pytest.mark.parametrize("place", ["{}/file/logs", "nowhere://bucket/logs"])
def test_a_path_that_cannot_work_is_reported_before_the_first_step(tf, tmp_path, place):
    (tmp_path / "file").touch()
    logdir = place.format(tmp_path)
    items = iter(tb_opgraph.record(range(20), logdir))
    with capture_warnings() as warned:
        next(items)
    assert ["cannot be written" in text and logdir in text for text in warned] == [True]
    assert list(items) == list(range(1, 20))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_workers_in_one_folder(logdir):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER, logdir],
            env=os.environ
            | {
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": i}}
                )
            },
        )
        for i in range(2)
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    sessions = sorted(logdir.glob("plugins/profile/*"))
    assert [len(list(session.iterdir())) for session in sessions] == [2, 2]
    assert len(list(logdir.glob("events.*"))) == 4
    snapshot = tb_opgraph.load(logdir)
    assert snapshot.profiled_steps == 3
    products = [op for op in snapshot.ops if op.type == "MatMul" and op.timing]
    assert sorted((op.device[:7], op.timing.count) for op in products) == [
        ("worker0", 3),
        ("worker1", 3),
    ]
