"""The analysis of lifetimes, against a plain count of the blocks at each moment."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.analysis.memory import analyse_memory
from tb_opgraph.model.memory import Lifetimes, Tensor
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.model.trace import Step
from tb_opgraph.tables.batch_fit import batches_that_fit
from tb_opgraph.tables.memory import fullest_layers

BATCH = 4
OPS = [
    Op("frozen", "A", phase="forward", layer="net/base"),
    Op("hidden", "A", "matmul", phase="forward", layer="net/top/hidden"),
    Op("seed", "A", phase="backward", layer="net"),
    Op("gradient", "A", "matmul", phase="backward", layer="net/top/hidden"),
    Op("update", "A", phase="optimizer"),
]


def analysed(blocks, steps=(), **fields):
    """Each block is a tensor, its size, its start and its end."""
    tensors, sizes, starts, ends = zip(*blocks, strict=True)
    columns = np.array(sizes, np.int64), np.array(starts, float), np.array(ends, float)
    rows = np.arange(len(blocks), dtype=np.int32)
    lifetimes = Lifetimes("/device:GPU:0", "allocator", tensors, rows, *columns, **fields)
    (memory,) = analyse_memory(Snapshot("run", "name", OPS, steps=steps), [lifetimes])
    return memory


def peak_by_counting(blocks, batch=BATCH):
    return max(
        sum(
            size * batch // BATCH if tensor.batch_power else size
            for tensor, size, start, end in blocks
            if start <= moment < end
        )
        for _, _, moment, _ in blocks
    )


@st.composite
def any_block(draw):
    start = draw(st.integers(0, 30) | st.just(-np.inf))
    end = max(start, 0) + draw(st.integers(1, 30) | st.just(np.inf))
    name = draw(st.sampled_from([None, "unknown", *(op.name for op in OPS)]))
    return (
        Tensor(name, batch_power=draw(st.booleans())),
        BATCH * draw(st.integers(1, 500)),
        start,
        end,
    )


@given(st.lists(any_block(), min_size=1, max_size=25), st.lists(st.integers(0, 40), unique=True))
def test_all_figures_add_up_to_the_peak(blocks, step_starts):
    memory = analysed(blocks, [Step(str(at), at, 1.0) for at in step_starts])
    totals = np.sum(list(memory.curve.size_bytes.values()), axis=0)
    assert memory.peak_bytes == peak_by_counting(blocks) == totals.max()
    assert memory.peak_bytes == sum(memory.at_peak_bytes.values())
    assert memory.peak_bytes == sum(each.size_bytes for each in memory.tensors) + memory.older_bytes
    layers = fullest_layers(memory)
    assert memory.peak_bytes == sum(each.peak_bytes for each in layers) + memory.older_bytes
    assert sum(memory.op_held_bytes.values()) == (memory.held_for_backward_bytes or 0)
    assert memory.curve.at == sorted(memory.curve.at)


@given(st.lists(any_block(), min_size=1, max_size=25), st.integers(1, 50_000))
def test_the_largest_batch_fits_and_one_more_does_not(blocks, capacity):
    largest = analysed(blocks, batch=BATCH).largest_batch(capacity)
    if not any(tensor.batch_power for tensor, *_ in blocks):
        assert largest is None
    else:
        assert largest == 0 or peak_by_counting(blocks, largest) <= capacity
        assert peak_by_counting(blocks, largest + 1) > capacity


@given(st.lists(any_block(), min_size=1, max_size=25), st.integers(20_000, 200_000))
def test_the_exported_figures_give_the_largest_batch_of_the_device(blocks, capacity):
    memory = analysed(blocks, batch=BATCH, capacity_bytes=capacity)
    for fit in batches_that_fit(memory):
        assert (memory.fixed_bytes, memory.bytes_per_example) == fit[1:3]
        if memory.bytes_per_example:
            assert max(capacity - memory.fixed_bytes, 0) // memory.bytes_per_example == fit.batch


def test_a_backward_op_that_runs_early_does_not_make_a_frozen_layer_hold():
    memory = analysed(
        [
            (Tensor("frozen"), 9000, 0, 4),
            (Tensor("seed"), 4, 1, 6),
            (Tensor("hidden"), 100, 3, 7),
            (Tensor("gradient"), 40, 5, 9),
        ]
    )
    assert memory.op_held_bytes == {"hidden": 100}
    assert memory.layers["net/top"].held_for_backward_bytes == 100


def test_a_profile_that_ends_in_the_forward_pass_does_not_say_what_is_held():
    blocks = [(Tensor("hidden"), 9000, 0, np.inf), (Tensor("seed"), 4, 1, np.inf)]
    assert analysed(blocks).held_for_backward_bytes is None


def test_without_shapes_a_gradient_that_reaches_the_update_does_not_grow():
    blocks = [
        (Tensor("hidden"), 400, 0, 3),
        (Tensor("gradient"), 80, 1, 3),
        (Tensor("gradient"), 4000, 2, 9),
        (Tensor("update"), 40, 5, 6),
    ]
    assert analysed(blocks, batch=BATCH).bytes_per_example == (400 + 80) // BATCH


def test_a_spike_survives_the_thinning_of_a_long_step():
    blocks = [(Tensor("hidden"), 8 + (at == 7777), at, at + 1) for at in range(20_000)]
    curve = analysed(blocks).curve
    assert len(curve.at) < 1000
    assert curve.at[curve.size_bytes["other"].index(9)] == 7777
