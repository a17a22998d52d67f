import numpy as np

import tb_opgraph
from tests.support.object_store import bucket, s3_server  # noqa: F401
from tests.support.tensorboard_server import tensorboard


def test_a_capture_written_to_a_bucket_opens_in_the_tab(tf, bucket, open_tab):  # noqa: F811
    model = tf.keras.Sequential([tf.keras.Input((4,)), tf.keras.layers.Dense(2, name="head")])
    model.compile("sgd", "mse")
    capture = tb_opgraph.Callback(f"{bucket.url}/logs/fit")
    model.fit(np.ones((128, 4)), np.ones((128, 2)), batch_size=2, callbacks=[capture], verbose=0)
    bucket.put("logs/", b"")
    with tensorboard("--logdir", f"{bucket.url}/logs") as url:
        tab = open_tab(url, view="ops")
        assert any("head/MatMul" in name for name in tab.column("Op"))
        assert "Backward" in tab.column("Phase")
        tab.page.goto("about:blank")
    assert tb_opgraph.load(f"{bucket.url}/logs", "fit").profiled_steps
