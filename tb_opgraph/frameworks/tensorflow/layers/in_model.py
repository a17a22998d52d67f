"""The layer of each forward and backward op."""

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import GRAD_SUFFIX, TAPE_SCOPE
from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.layers.repeats import recomputed_ops, repeated_calls
from tb_opgraph.frameworks.tensorflow.layers.scopes import ScopeLayers, join, nearest, renamed
from tb_opgraph.frameworks.tensorflow.op_types import VARIABLE_DEFINITIONS
from tb_opgraph.frameworks.tensorflow.phases.sequence import StepSequence
from tb_opgraph.model.arrays import Mask
from tb_opgraph.model.columns import Categories, mask_of, rows_where
from tb_opgraph.model.layer_paths import unnumbered, with_enclosing_layers
from tb_opgraph.model.phase import Phase


def layers_in_model(
    step: StepSequence, phases: Categories[Phase], pairs: dict[int, int]
) -> list[str | None]:
    """By op. Those that a capture noted hold; the optimizer's are left open."""
    flat, flow, gradient_scopes, ops = step.flat, step.flow, step.gradient_scopes, step.flat.ops
    # A paired op and an optimizer op get their layer from other ops.
    by_name = ~mask_of(pairs, len(flat)) & ~phases.among("optimizer")
    scoped = _layers_by_scope(flat, gradient_scopes, by_name | mask_of(flat.bodies, len(flat)))
    aliases = repeated_calls(flat, flow, scoped)
    if any(alias != layer for alias, layer in aliases.items()):
        scoped = list(Categories.of(scoped).mapped(lambda layer: renamed(layer, aliases)))
    layers: list[str | None] = [None] * len(flat)
    for index in rows_where(phases.among("forward")):
        layers[index] = scoped[index]
    for index, note in flat.notes.items():
        layers[index] = note.layer or layers[index]
    known = with_enclosing_layers(layers) - {""}
    twins = recomputed_ops(flat, flow, gradient_scopes)
    for index in twins:
        ops[index].recomputed_share = 1.0
    recomputed = {scoped[index]: layers[twin] for index, twin in twins.items() if scoped[index]}
    if recomputed:
        scoped = [layer if layer in known else recomputed.get(layer, layer) for layer in scoped]
    unplaced = []
    originals = twins | pairs
    for index in rows_where(~phases.among("forward", "optimizer")):
        if layers[index]:
            continue
        forward, op = originals.get(index), ops[index]
        layers[index] = nearest(scoped[index], known) if forward is None else layers[forward]
        if forward is None and layers[index] is None and op.phase == "backward":
            if index in gradient_scopes and not known:
                layers[index] = scoped[index]  # a backward function that was logged on its own
            # A tape's own scope alone is that of an unscoped op, or of an eager sum.
            elif gradient_scopes.get(index) != TAPE_SCOPE or op.type == "AddN":
                unplaced.append(index)
    _place_by_neighbours(flat, flow, layers, unplaced)
    # A recomputed op may get its layer only now, and the ops that differentiate it with it.
    for index, forward in pairs.items():
        layers[index] = layers[index] or layers[forward]
    return layers


def _layers_by_scope(
    flat: FlatGraph, gradient_scopes: dict[int, str], chosen: Mask
) -> list[str | None]:
    """Each op's layer, going by its name alone."""
    layers: list[str | None] = [None] * len(flat.ops)
    is_chosen = chosen.tolist()
    for frame in flat.frames:
        members = [index for index in frame.members if is_chosen[index]]
        table = ScopeLayers(
            frame.by_name,
            _layers_named_like_ops(flat, frame, members),
            _scopes_of_absent_ops(flat, members),
        )
        base = None if frame.caller is None else layers[frame.caller]
        # The ops in a loop or a branch repeat their caller's name; those in a call start afresh.
        repeated = f"{_caller_scope(flat, frame)}/" if frame.role else None
        is_loop = frame.role == "body" and any(
            flat.ops[index].kind == "matmul"
            and flat.ops[index].phase == flat.ops[frame.caller or 0].phase
            for index in frame.members
        )
        by_scope: dict[str, str | None] = {}
        for index in members:
            name = flat.local_names[index]
            if index in gradient_scopes:
                name = _forward_name(name, gradient_scopes[index])
            scope = name.rpartition("/")[0]
            if scope not in by_scope:
                own = table.of(scope)
                if repeated and f"{scope}/".startswith(repeated):
                    inner = (own or "")[len(table.of(repeated[:-1]) or "") :].lstrip("/")
                    # Where it has no other scope, a loop with a matmul is a layer itself.
                    own = inner or (None if base or not is_loop else own)
                by_scope[scope] = join(base, own)
            layers[index] = by_scope[scope]
    return layers


def _caller_scope(flat: FlatGraph, frame: Frame) -> str:
    """The scope that a loop's or a branch's ops start with. A loop can be renamed `while_15`."""
    name = "" if frame.caller is None else flat.local_names[frame.caller]
    first = next((flat.local_names[i] for i in frame.members[len(frame.arguments) :]), "")
    return name if first.startswith(f"{name}/") else unnumbered(name)


def _forward_name(name: str, gradient_scope: str) -> str:
    if gradient_scope == TAPE_SCOPE:
        while name.startswith(TAPE_SCOPE):
            name = name[len(TAPE_SCOPE) :]
        return name
    name = name[len(gradient_scope) :]
    suffix = GRAD_SUFFIX.search(name)
    return name[: suffix.start()] if suffix else ""


def _layers_named_like_ops(flat: FlatGraph, frame: Frame, members: list[int]) -> set[str]:
    """Code that ends a scope with `name=scope` gives a layer and its last op one name."""
    kept = set()
    for index in members:
        op = flat.ops[index]
        if op.kind in ("variable", "matmul"):
            scope = flat.local_names[index].rpartition("/")[0]
            owner = frame.by_name.get(scope)
            if op.type in VARIABLE_DEFINITIONS:
                if owner is not None and flat.ops[owner].type not in VARIABLE_DEFINITIONS:
                    kept.add(scope)
            elif frame.caller is None and "/" not in scope:
                kept.add(scope)
    return kept


def _scopes_of_absent_ops(flat: FlatGraph, members: list[int]) -> set[str]:
    """A cast that turns out to be needless leaves "dense/Cast/ReadVariableOp", and no cast."""
    with_work: set[str] = set()
    with_reads: set[str] = set()
    with_plumbing: set[str] = set()
    for index in members:
        op_type, scope = flat.ops[index].type, flat.local_names[index].rpartition("/")[0]
        if op_type in ("Const", "EmptyTensorList", "Placeholder"):
            with_plumbing.add(scope)
        else:
            (with_reads if op_type == "ReadVariableOp" else with_work).add(scope)
    named_like_ops = {s for s in with_reads if s.rpartition("/")[2][:1].isupper()}
    around = with_enclosing_layers(with_work | (with_reads - named_like_ops))
    return (with_plumbing | named_like_ops) - around


def _place_by_neighbours(
    flat: FlatGraph, flow: Dataflow, layers: list[str | None], unplaced: list[int]
) -> None:
    """Sums and custom gradients have no scope: they serve the layer whose values they use."""
    ops = flat.ops

    def first_layer(indices: list[int], phase: str) -> str | None:
        return next((layers[i] for i in indices if ops[i].phase == phase and layers[i]), None)

    waiting = set(unplaced)
    for index in unplaced:
        inputs = flow.producers[index]
        own_kind = [i for i in inputs if i in waiting and ops[i].type != "AddN"]
        # The value made last is the closest to the op that is being differentiated.
        layers[index] = first_layer(sorted(inputs, reverse=True), "forward") or first_layer(
            own_kind, "backward"
        )
        if ops[index].type == "AddN" and len({layers[i] for i in inputs}) == 1:
            layers[index] = layers[inputs[0]]  # that layer uses its input more than once
    for index in reversed(unplaced):
        layers[index] = layers[index] or first_layer(flow.users[index], "backward")
    for index in unplaced:
        caller = flat.frame_of[index].caller
        layers[index] = (
            layers[index]
            or first_layer(flow.producers[index], "backward")
            or (None if caller is None else layers[caller])
        )
