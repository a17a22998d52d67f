"""How many examples a step of each side holds."""

from tb_opgraph.model.snapshot import Snapshot, producer


def examples_per_step(a: Snapshot, b: Snapshot) -> tuple[int | None, int | None]:
    """A side that does not say goes by its batch's shape, in the same way as the other side."""
    return _examples(a, b), _examples(b, a)


def _examples(snapshot: Snapshot, other: Snapshot) -> int | None:
    stated, rows = snapshot.examples_per_step, _rows_of_batch(snapshot)
    if stated:
        # That is a mean, which an epoch's short last batch lowers: the batch size is the same.
        return rows if rows and rows / 2 < stated <= rows else round(stated)
    if rows is None or snapshot.several_batches:
        return None
    if not other.examples_per_step:
        return rows
    return rows if _examples(other, snapshot) == _rows_of_batch(other) else None


def _rows_of_batch(snapshot: Snapshot) -> int | None:
    """The first size of what the forward pass takes from the input, if all of that agrees."""
    inputs = {op.name: op for op in snapshot.ops if op.phase == "input" and op.kind != "variable"}
    taken = {name for op in snapshot.ops if op.phase == "forward" for name in op.inputs}
    shapes = [
        output.shape
        for op in filter(None, map(inputs.get, {*map(producer, taken)}))
        for place, output in enumerate(op.outputs or ())
        if f"{op.name}:{place}" in taken
    ]
    sizes = {shape[0] for shape in shapes if shape}
    return sizes.pop() if len(sizes) == 1 else None
