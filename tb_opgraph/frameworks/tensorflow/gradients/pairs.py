"""For each backward op, the op that it differentiates. `tf.gradients` writes it into the name."""

from collections import defaultdict

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import (
    GRAD_SUFFIX,
    SYMBOLIC_SCOPE,
    TAPE_SCOPE,
)
from tb_opgraph.frameworks.tensorflow.gradients.tape_pairs import find_tape_pairs
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS
from tb_opgraph.frameworks.tensorflow.phases.backward import BackwardPass
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.layer_paths import unnumbered

_FORWARD_FUNCTION = "__forward_"


def find_forward_ops(step: StepSequence, passes: list[BackwardPass]) -> dict[int, int]:
    flat = step.flat
    pairs = find_tape_pairs(step, passes)
    named = defaultdict(list)
    for index in sorted(i for i, scope in step.gradient_scopes.items() if scope != TAPE_SCOPE):
        named[flat.frame_of[index]].append(index)
    # Outer frames come first, so a body's caller is paired before the body is.
    for frame in flat.frames:
        forward_frame = _differentiated_frame(flat, frame, pairs)
        for index in named[frame] if forward_frame is frame else frame.members:
            if index not in pairs:
                forward = _named_forward_op(
                    flat, index, step.gradient_scopes.get(index), forward_frame
                )
                if forward is None and step.gradient_scopes.get(index) == "":
                    forward = _forward_call(flat, index)
                if forward is not None:
                    pairs[index] = forward
    return pairs


def _differentiated_frame(flat: FlatGraph, frame: Frame, pairs: dict[int, int]) -> Frame:
    forward = None if frame.caller is None else pairs.get(frame.caller)
    bodies = flat.bodies.get(forward, ()) if forward is not None else ()
    return next((body for body in bodies if body.role == frame.role), frame)


def _named_forward_op(flat: FlatGraph, index: int, scope: str | None, frame: Frame) -> int | None:
    """The op in "<gradient scope>/<op>_grad/...". The longest name wins: ops nest in loops."""
    name = flat.local_names[index]
    if "_grad" not in name:
        return None
    own_frame = frame is flat.frame_of[index]
    if own_frame and scope == TAPE_SCOPE:
        return None
    starts = [len(scope)] if own_frame and scope else []
    position = 0
    while not own_frame and (found := SYMBOLIC_SCOPE.match(name[position:])):
        position += found.end()
        starts.append(position)
    for start in reversed(starts):
        for suffix in reversed(list(GRAD_SUFFIX.finditer(name, start))):
            forward = frame.by_name.get(name[start : suffix.start()])
            if flat.ops[index].type in LOOPS and not own_frame and forward not in flat.bodies:
                forward = _rebuilt_loop(flat, frame, name[start : suffix.start()])
            if forward is not None and forward != index:
                return forward
    return None


def _rebuilt_loop(flat: FlatGraph, frame: Frame, name: str) -> int | None:
    """Keras 2 builds an RNN's loop anew, as `while_15`, and its gradient keeps the first name."""
    loops = [
        i for i in frame.members if i in flat.bodies and unnumbered(flat.local_names[i]) == name
    ]
    return loops[0] if len(loops) == 1 else None


def _forward_call(flat: FlatGraph, index: int) -> int | None:
    """A backward function takes the values that its forward function kept for it."""
    function = flat.bodies[index][0].function
    calls = {
        source
        for source in flat.sources[index]
        if source in flat.bodies and flat.bodies[source][0].function.startswith(_FORWARD_FUNCTION)
    }
    # "__forward_call_457" is differentiated by "__inference___backward_call_430_458".
    names = {call: flat.bodies[call][0].function.removeprefix(_FORWARD_FUNCTION) for call in calls}
    own = [c for c, name in names.items() if f"__backward_{name.rpartition('_')[0]}_" in function]
    return max(own) if own else None
