"""What the log lacks, and the line that logs it."""

from collections.abc import Iterable, Iterator, Sequence

from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps, is_beside_step
from tb_opgraph.model import how_to_log
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.wording import counted, listed


def _damaged_graph(facts: StepFacts) -> Iterator[Finding]:
    flat, fix = facts.flat, "The rest of the graph is shown. Log it again to see it whole."
    for code, names, fault in (
        ("dangling_inputs", flat.dangling, "with an input that is not in the graph"),
        ("duplicate_names", flat.renamed, "renamed because the name was taken"),
        (
            "unopened_calls",
            flat.unopened,
            "whose function is missing, recursive or nested too deep",
        ),
    ):
        if names := list(dict.fromkeys(names)):
            message = f"{counted(len(names), 'op')} {fault}: {listed(names)}."
            yield Finding(code, message, fix, ops=tuple(names))


def _partial_graph(facts: StepFacts) -> Iterator[Finding]:
    snapshot, ops = facts.snapshot, facts.flat.ops
    fix = how_to_log.OUTSIDE_CAPTURE if facts.is_recorded else how_to_log.CAPTURE
    if facts.notes is not None and facts.notes.out_of_memory:
        return  # the step ended early, and the finding about memory says why
    if ops and is_forward_alone(ops, snapshot.ops):
        message = (
            "The logged graph is the forward pass alone. The backward and optimizer ops come "
            "from the profile, with phases and layers from their names."
        )
        yield Finding("forward_graph_only", message, fix, "info")
    elif not ops and any(op.origin == "graph" for op in snapshot.ops):
        message = (
            "The graph is that of XLA's compiled program: it has no variables, and none of the ops "
            "that XLA removed. Phases and layers come from op names, which is the weaker evidence."
        )
        yield Finding("compiled_graph_only", message, fix, "info")
    elif not snapshot.ops and snapshot.keras_layers:
        message = "Keras' TensorBoard callback logged the model's layers, and no ops."
        yield Finding("keras_layers_only", message, how_to_log.CAPTURE)


def is_forward_alone(logged: Sequence[Op], with_timed: Sequence[Op]) -> bool:
    def trains(ops: Sequence[Op]) -> bool:
        return any(op.phase == "backward" for op in ops)

    return not trains(logged) and trains(with_timed)


def outside_graph(flat: FlatGraph, matched: MatchedOps) -> list[Op]:
    """None where another finding explains most of that time."""

    def time(ops: Iterable[Op]) -> float:
        return sum(op.timing.self_us for op in ops if op.timing)

    unexplained = map(matched.ops.__getitem__, matched.unexplained)
    outside = [op for op in unexplained if not is_beside_step(op)]
    is_shared = time(outside) <= time(map(matched.ops.__getitem__, matched.shared))
    return [] if is_shared or is_forward_alone(flat.ops, matched.ops) else outside


RULES = (_damaged_graph, _partial_graph)
