"""The ops that are backward by name, told apart from layers that only have such a name."""

from bisect import bisect_left

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import (
    BACKWARD_FUNCTION,
    GRAD_SUFFIX,
    SYMBOLIC_SCOPE,
    TAPE_SCOPE,
    is_seed_name,
)
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame


def find_gradient_scopes(flat: FlatGraph, flow: Dataflow) -> dict[int, str]:
    """The ops that are backward by name, each with its gradient scope; "" for a backward call."""
    first_reads = set({variable: op for op, variable in reversed(flow.reads.items())}.values())
    scope_of: dict[int, str] = {}
    names = flat.local_names
    for frame in flat.frames:
        likely = [index for index in frame.members if "grad" in names[index]]
        suffixed = [index for index in likely if "_grad" in names[index]]
        taped = [index for index in likely if names[index].startswith(TAPE_SCOPE)]
        scope_of |= _symbolic_gradients(flat, frame, suffixed, bool(taped), first_reads)
        scope_of |= dict.fromkeys(_tape_gradients(flat, frame, taped, first_reads), TAPE_SCOPE)
    for caller, frames in flat.bodies.items():
        if BACKWARD_FUNCTION.search(frames[0].function):
            scope_of.setdefault(caller, "")
    return scope_of


def _tape_gradients(
    flat: FlatGraph, frame: Frame, named: list[int], first_reads: set[int]
) -> list[int]:
    """A gradient is never the first to read a variable, and mostly starts from a seed."""
    names = flat.local_names
    if not named or (frame.role and first_reads.isdisjoint(named)):
        return named
    last_read = max(first_reads.intersection(named), default=-1)
    seeds = (i for i in frame.members if "ones" in names[i] and i > last_read)
    seed = next((index for index in seeds if _is_tape_seed(names[index])), len(flat))
    before = named[: bisect_left(named, seed)]
    # A tape that was handed `output_gradients` has no seed.
    if last_read < 0 and (seed == len(flat.ops) or _mirrors_earlier_ops(flat, frame, before)):
        return named
    return named[len(before) :]


def _is_tape_seed(name: str) -> bool:
    return is_seed_name(name) and not name.startswith(TAPE_SCOPE)


def _mirrors_earlier_ops(flat: FlatGraph, frame: Frame, named: list[int]) -> bool:
    for index in named:
        scope = flat.local_names[index][len(TAPE_SCOPE) :].rpartition("/")[0]
        if flat.ops[index].type.endswith("Grad") or frame.by_name.get(scope, index) < index:
            return True
    return False


def _symbolic_gradients(
    flat: FlatGraph, frame: Frame, suffixed: list[int], has_tape: bool, first_reads: set[int]
) -> dict[int, str]:
    names = flat.local_names
    proven: set[str] = set()
    likely: set[str] = set()
    for index in suffixed:
        name = names[index]
        if name.startswith(TAPE_SCOPE) or not GRAD_SUFFIX.search(name):
            continue
        usual = SYMBOLIC_SCOPE.match(name)
        if usual and usual[0] in proven:
            continue
        if scope := _scope_before_forward_name(name, index, frame):
            proven.add(scope)
        elif usual and GRAD_SUFFIX.search(name, usual.end()):
            likely.add(usual[0])  # a backward function names ops that are in another function
    likely -= {s for s in likely for read in first_reads if names[read].startswith(s)}
    if likely and (proven or has_tape):
        likely.clear()  # this function has its forward ops, and none of them has that name
    scopes = tuple(sorted(proven | likely, key=len))
    return {
        index: next(scope for scope in scopes if names[index].startswith(scope))
        for index in (frame.members if scopes else ())
        if names[index].startswith(scopes)
    }


def _scope_before_forward_name(name: str, index: int, frame: Frame) -> str | None:
    """In "<scope>/<an earlier op>_grad/...", the scope."""
    for suffix in reversed(list(GRAD_SUFFIX.finditer(name))):
        cut = 0
        while cut := name.find("/", cut, suffix.start()) + 1:
            if frame.by_name.get(name[cut : suffix.start()], index) < index:
                return name[:cut]
    return None
