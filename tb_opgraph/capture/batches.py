"""The shapes of batches that are fetched inside a function, where no op callback sees them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tb_opgraph.capture.functions import Body
from tb_opgraph.capture.watcher import SeenOp

FETCHES = ("IteratorGetNext", "IteratorGetNextSync", "IteratorGetNextAsOptional")


@dataclass(frozen=True, slots=True)
class Declared:
    """What Keras 2 knows of a generator's batches, and leaves out when it traces the step."""

    batch_size: int
    # Of the model's inputs, which come first in a batch.
    input_shapes: Sequence[tf.TensorShape]


def element_specs(fetch: Any) -> tuple[tf.TensorSpec, ...]:
    shapes, dtypes = fetch.attr["output_shapes"].list.shape, fetch.attr["output_types"].list.type
    return tuple(map(tf.TensorSpec, map(tf.TensorShape, shapes), dtypes))


def find_batch(
    ops: Sequence[SeenOp],
    bodies: Mapping[str, Body],
    batch_bytes: Sequence[int],
    declared: Declared | None,
) -> list[tf.TensorSpec] | None:
    """The parts of the usual batch. `batch_bytes` are those of each batch in the timed steps."""
    nodes = (node.definition for body in bodies.values() for node in body.nodes)
    kinds = {element_specs(node) for node in nodes if node.op in FETCHES}
    # With data of several kinds, there is no telling whose bytes are whose.
    if len(kinds) != 1 or any(op.type in FETCHES for op in ops) or not batch_bytes:
        return None
    specs, counts = kinds.pop(), Counter(batch_bytes)
    usual = max(counts, key=lambda size: (counts[size], size))
    layout = _byte_layout(specs)
    if layout is None:
        return _as_declared(specs, declared, usual, counts) if declared else None
    fixed, per_example = layout
    if not per_example or usual <= fixed or any((size - fixed) % per_example for size in counts):
        return None
    return _with_size(specs, (usual - fixed) // per_example)


def _as_declared(
    specs: Sequence[tf.TensorSpec], declared: Declared, usual: int, sizes: Collection[int]
) -> list[tf.TensorSpec] | None:
    """The first batch stands for all, unless their bytes show that they differ in length."""
    specs = _with_shapes(specs, declared.input_shapes)
    inputs = _byte_layout(specs[: len(declared.input_shapes)])
    # An epoch may end with a shorter batch.
    is_steady = len(sizes) <= 2 and usual == max(sizes)
    if usual % declared.batch_size or (declared.input_shapes and inputs and not is_steady):
        return None
    return _with_size(specs, declared.batch_size)


def _with_size(specs: Sequence[tf.TensorSpec], size: int) -> list[tf.TensorSpec]:
    return [
        tf.TensorSpec([size, *spec.shape[1:]], spec.dtype)
        if spec.shape.rank and spec.shape[0] is None
        else spec
        for spec in specs
    ]


def _with_shapes(
    specs: Sequence[tf.TensorSpec], shapes: Sequence[tf.TensorShape]
) -> Sequence[tf.TensorSpec]:
    pairs = list(zip(specs, shapes, strict=False))
    if not all(spec.shape.is_compatible_with(shape) for spec, shape in pairs):
        return specs
    inputs = [tf.TensorSpec(spec.shape.merge_with(shape), spec.dtype) for spec, shape in pairs]
    return [*inputs, *specs[len(inputs) :]]


def _byte_layout(specs: Sequence[tf.TensorSpec]) -> tuple[int, int] | None:
    """An element's fixed bytes and its bytes per example, if nothing else can vary."""
    fixed = per_example = 0
    for spec in specs:
        if not (spec.dtype.is_numeric or spec.dtype.is_bool) or spec.shape.rank is None:
            return None
        if spec.shape.is_fully_defined():
            fixed += spec.shape.num_elements() * spec.dtype.size
        elif spec.shape[1:].is_fully_defined():
            per_example += spec.shape[1:].num_elements() * spec.dtype.size
        else:
            return None
    return fixed, per_example
