"""Works out what each op returned, as PyTorch's profiler records only what an op takes.

A tensor is first seen when a later op takes it. It then comes from the op that allocated its
memory, or from the oldest view of that memory that has its layout and that nothing has taken yet:

    addmm(b, x, w)      allocates storage 7
    view(t1, [4, 3])    t1 is on storage 7, so it is addmm's
    relu(t2)            t2 is on storage 7 too and is 4 by 3, so it is view's

It is also the output of each op around its maker that has ended by then.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tb_opgraph.capture.pytorch.recorded import Execution, TensorUse
from tb_opgraph.readers.pytorch.op_types import MAY_DO_NOTHING

# Beyond this many, a storage's views that nothing took are not searched.
_MAX_VIEWS = 4096


def add_outputs(executions: Sequence[Execution]) -> set[Execution]:
    """`executions` are in the order in which they began. Returns those that computed something."""
    tensors = _Origins()
    parents = {each.parent for each in executions}
    for each in executions:
        tensors.enter(each)
        if each.name in MAY_DO_NOTHING and each not in parents:
            each.outputs = list(each.inputs[:1])
    return tensors.computing


class _Origins:
    def __init__(self) -> None:
        self._allocators: dict[int, Execution] = {}
        self._views: defaultdict[int, list[Execution]] = defaultdict(list)
        # By tensor: the innermost op around its maker that does not yet have it as an output.
        self._next_owner: dict[int, Execution | None] = {}
        # Those that allocate or write, by themselves or in an op inside.
        self.computing: set[Execution] = set()
        self._allocated_within: defaultdict[int, set[Execution]] = defaultdict(set)

    def enter(self, op: Execution) -> None:
        running = set(_outwards(op.parent))
        for tensor in op.inputs:
            self._take(tensor, running)
        op.outputs = list(op.written)
        if op.allocated or op.written:
            self.computing |= running | {op}
        for storage in op.allocated:
            self._allocators[storage], self._allocated_within[storage] = op, running | {op}
        if op.view is not None:
            self._views[op.inputs[0].storage].append(op)

    def _take(self, tensor: TensorUse, running: set[Execution]) -> None:
        # An empty tensor gets its memory later, from the op that is given it as `out`.
        allocator = self._allocators.pop(tensor.storage, None)
        if allocator is not None or tensor.number not in self._next_owner:
            self._next_owner[tensor.number] = allocator or self._view_for(tensor, running)
        owner = self._next_owner[tensor.number]
        while owner is not None and owner not in running:
            owner.outputs = [*(t for t in owner.outputs if t.number != tensor.number), tensor]
            owner = owner.parent
        self._next_owner[tensor.number] = owner

    def _view_for(self, tensor: TensorUse, running: set[Execution]) -> Execution | None:
        views = self._views.get(tensor.storage, [])
        del views[:-_MAX_VIEWS]
        for view in list(views):
            if self._was_dropped(view, tensor.storage, running):
                views.remove(view)
            elif view.view is not None and all(
                map(_fits, view.view, (tensor.shape, tensor.strides))
            ):
                views.remove(view)
                return view
        return None

    def _was_dropped(self, view: Execution, storage: int, running: set[Execution]) -> bool:
        """An op that computes returns no view of its input, and only one of each result."""
        return any(
            each.name.startswith("aten::")
            and each in self.computing
            and each not in running
            and (
                each not in self._allocated_within[storage]
                or any(tensor.storage == storage for tensor in each.outputs)
            )
            for each in _outwards(view.parent)
        )


def _outwards(op: Execution | None) -> Iterator[Execution]:
    while op is not None:
        yield op
        op = op.parent


def _fits(sizes: Sequence[int] | None, shape: Sequence[int]) -> bool:
    if sizes is None:
        return True
    return len(sizes) == len(shape) and all(a in (-1, b) for a, b in zip(sizes, shape, strict=True))
