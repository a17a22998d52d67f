"""How many examples a step of a plain trace works on."""

from collections.abc import Mapping, Sequence

from tb_opgraph.model.snapshot import Op
from tb_opgraph.readers.pytorch.calls import Call
from tb_opgraph.readers.pytorch.roles import Role


def examples_in(calls: Sequence[Call], ops: Mapping[int, Op]) -> int | None:
    """None unless the model begins with a convolution: only that always takes the batch first.

    A step that accumulates gradients runs that first convolution once for each batch.
    """
    products = [i for i, op in ops.items() if op.kind == "matmul" and op.phase == "forward"]
    if not products:
        return 0
    first = calls[products[0]]
    if "conv" not in first.name or first.arguments is None:
        return None
    match first.arguments.shapes:
        case [[int(batch), *sizes], [_, *filters], *_] if len(sizes) == len(filters) > 1:
            repeats = sum(
                calls[index].name == first.name and calls[index].arguments == first.arguments
                for index in products
            )
            fetches = sum(call.role == Role.LOADER for call in calls)
            return batch if repeats == 1 else batch * repeats if fetches == repeats else None
    return None
