"""The shapes of a batch, whichever library made its arrays."""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

# The shape of each array in it.
Batch = tuple[tuple[int, ...], ...]

# A batch can be a long list of Python objects, and is looked at inside a timed step.
_MAX_PARTS = 64
_MAX_DEPTH = 4


def shapes_of(batch: object) -> Batch:
    """Empty if it holds no arrays. A loop's item may be anything."""
    try:
        return tuple(shape for shape in map(_shape, arrays_in(batch)) if shape)
    except Exception:
        return ()


def arrays_in(batch: object) -> Iterator[object]:
    """The first few things in nested lists, tuples and dicts, which may be arrays."""
    return itertools.islice(_parts(batch, _MAX_DEPTH), _MAX_PARTS)


def _parts(value: object, depth: int) -> Iterator[object]:
    if depth and isinstance(value, list | tuple | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _parts(part, depth - 1)
    else:
        yield value


def _shape(part: Any) -> tuple[int, ...]:
    if type(part).__name__ == "PerReplica":  # tf.distribute's shares of one batch
        shapes = [_shape(share) for share in part.values]
        return (sum(shape[0] for shape in shapes), *shapes[0][1:]) if all(shapes) else ()
    # A ragged tensor has a size of None.
    return tuple(int(size or 0) for size in getattr(part, "shape", ()))


def batch_size(shapes: Iterable[Sequence[int | None]]) -> int:
    """The first size that most of the arrays have, or else 0."""
    sizes = Counter(shape[0] for shape in shapes if shape)
    return next((size or 0 for size, count in sizes.items() if 2 * count > sizes.total()), 0)


def time_second(batch: Batch) -> Batch:
    """Of a batch whose steps in time come first: (35, 4, 8) gives (4, 35, 8)."""
    steps = next((shape[0] for shape in batch if shape[1:]), 0)
    return tuple(
        (shape[1], steps, *shape[2:]) for shape in batch if shape[1:] and shape[0] == steps
    )


def timed_share(batch: Batch, timed: Sequence[Batch]) -> float | None:
    """The share of this batch's examples that the mean timed one had.

    None unless it is like one of them, and the others differ from it in their number of examples
    alone: (32, 10) gives 0.75 for [(32, 10), (16, 10)], and None for [(32, 10), (32, 12)].
    """
    if set(timed) == {batch}:
        return 1.0
    size = batch_size(batch)
    is_alike = all(_per_example(other) == _per_example(batch) for other in timed)
    if not size or batch not in timed or not is_alike:
        return None
    return statistics.fmean(map(batch_size, timed)) / size


def _per_example(batch: Batch) -> Batch:
    size = batch_size(batch)
    return tuple(shape[1:] if shape[0] == size else shape for shape in batch)
