"""Two real workers of MultiWorkerMirroredStrategy that log into one folder."""

import json
import shlex
import subprocess
import sys

import pytest

import tb_opgraph

# TensorFlow listens on every interface, so the workers get a network that has only loopback.
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c"]
CLUSTER = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
WORKER = """
import sys, time, tensorflow as tf, tb_opgraph
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weight = tf.Variable(tf.ones((4, 4)))

def share(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(x @ weight)
    return tf.distribute.get_replica_context().all_reduce("sum", tape.gradient(loss, weight))

def batches():
    for _ in range(12):
        time.sleep(0.1 * strategy.cluster_resolver.task_id)
        yield tf.ones((2, 4))

step = tf.function(lambda x: strategy.run(share, (x,)))
for steps in (2, 4):
    for x in tb_opgraph.record(batches(), sys.argv[1], steps=steps):
        step(x)
"""


def in_own_network(script):
    return subprocess.run([*OWN_NETWORK, f"ip link set lo up && {{ {script}; }}"], timeout=300)


def worker(index, logdir):
    config = json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": index}})
    return shlex.join(["env", f"TF_CONFIG={config}", sys.executable, "-c", WORKER, str(logdir)])


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's network namespaces")
def test_the_worker_with_a_slow_loader_is_the_straggler(logdir):
    if in_own_network("true").returncode:
        pytest.skip("this user may not make a network namespace")
    both = f"{worker(0, logdir)} & {worker(1, logdir)} && wait $!"
    assert in_own_network(both).returncode == 0
    sessions = sorted(logdir.glob("plugins/profile/*"))
    assert [len(list(session.iterdir())) for session in sessions] == [2, 2]
    snapshot = tb_opgraph.load(logdir)
    products = [op for op in snapshot.ops if op.type == "MatMul" and op.timing]
    assert [(op.timing.count, op.spread.rank_count) for op in products] == [(4, 2)]
    first = snapshot.findings[0]
    assert (first.code, first.ranks) == ("straggler", (1,))
    assert "for its input" in first.message
