import pytest

from tb_opgraph.model.device_names import (
    canonical_device,
    is_accelerator,
    may_be_same_device,
    short_device,
)

LOCAL = "/job:localhost/replica:0/task:0"


@pytest.mark.parametrize(
    ("name", "canonical", "short"),
    [
        ("/cpu:0", "/device:CPU:0", "CPU:0"),
        ("GPU:1", "/device:GPU:1", "GPU:1"),
        (f"{LOCAL}/gpu:0", f"{LOCAL}/device:GPU:0", "GPU:0"),
        ("/job:ps/task:1/device:CPU:0", "/job:ps/task:1/device:CPU:0", "ps:1/CPU:0"),
        ("node-a/device:GPU:4", "node-a/device:GPU:4", "node-a/GPU:4"),
        ("/device:GPU:*", "/device:GPU:*", "GPU:*"),
        ("/job:ps", "/job:ps", "/job:ps"),
        ("", "", ""),
    ],
)
def test_spellings(name, canonical, short):
    assert (canonical_device(name), short_device(name)) == (canonical, short)


def test_names_match_in_the_fields_that_both_state():
    assert may_be_same_device("/cpu:0", f"{LOCAL}/device:CPU:0")
    assert may_be_same_device("/device:GPU:*", "/gpu:3")
    assert not may_be_same_device("/cpu:0", f"{LOCAL}/device:CPU:1")
    assert not may_be_same_device("/job:ps/cpu:0", f"{LOCAL}/device:CPU:0")
    assert not may_be_same_device("a/device:GPU:0", "b/device:GPU:0")


def test_accelerators():
    names = ["/gpu:0", "/device:TPU:1", "/cpu:0", "/device:XLA_CPU:0", "/job:ps"]
    assert [is_accelerator(name) for name in names] == [True, True, False, False, False]
