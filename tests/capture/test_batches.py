import pytest


@pytest.mark.parametrize(
    ("rows", "found"), [([8, 8, 8], 8), ([8, 3, 8], 8), ([4, 8, 6], None), ([4, 4, 8], None)]
)
def test_a_generators_first_batch_stands_only_for_batches_like_it(tf, rows, found):
    from tb_opgraph.capture.tensorflow.batches import Declared, find_batch
    from tb_opgraph.capture.tensorflow.functions import read_bodies
    from tb_opgraph.capture.tensorflow.private import runtime_function

    spec = tf.data.IteratorSpec(tf.TensorSpec([None, None]))
    fetch = tf.function(lambda batches: next(batches)).get_concrete_function(spec)
    bodies = read_bodies([runtime_function(fetch)], sources=False)
    declared = Declared(rows[0], [tf.TensorShape([None, 6])])
    batch = find_batch([], bodies, [count * 6 * 4 for count in rows], declared)
    assert (batch and batch[0].shape[0]) == found
