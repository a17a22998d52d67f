"""What the log lacks, and the line that logs it."""

from collections.abc import Iterator

from tb_opgraph.frameworks.tensorflow import advice
from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.frameworks.tensorflow.runtime.matching import is_beside_step
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import counted, listed

_LOW_MATCHED_SHARE = 0.9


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


def _missing_parts(facts: StepFacts) -> Iterator[Finding]:
    ops = facts.flat.ops
    if facts.notes is not None and facts.notes.out_of_memory:
        return  # the step ended early, and the finding about memory says why
    if not ops:
        yield from _no_graph(facts)
    elif any(op.phase == "backward" for op in ops):
        yield from (*_no_timing(facts), *_time_outside_graph(facts))
    elif any(op.phase == "backward" for op in facts.snapshot.ops):
        message = (
            "The logged graph is the forward pass alone. The backward and optimizer ops come "
            "from the profile, with phases and layers from their names."
        )
        fix = advice.OUTSIDE_CAPTURE if facts.is_recorded else advice.CAPTURE
        yield Finding("forward_graph_only", message, fix, "info")
    else:
        message = (
            "The logged graph has no backward pass: it is the model alone, or an inference step."
        )
        fix = advice.NO_TRAINING_IN_CAPTURE if facts.is_recorded else advice.CAPTURE
        yield Finding("no_backward_pass", message, fix, "info")
        yield from (*_no_timing(facts), *_time_outside_graph(facts))


def _no_graph(facts: StepFacts) -> Iterator[Finding]:
    snapshot = facts.snapshot
    fix = advice.OUTSIDE_CAPTURE if facts.is_recorded else advice.CAPTURE
    if any(op.origin == "graph" for op in snapshot.ops):
        message = (
            "The graph is that of XLA's compiled program: it has no variables, and none of the ops "
            "that XLA removed. Phases and layers come from op names, which is the weaker evidence."
        )
        yield Finding("compiled_graph_only", message, fix, "info")
    elif snapshot.ops:
        message = (
            "No graph was logged for this profile. Phases and layers come from op names alone, "
            "which is the weaker evidence, and there are no edges, shapes or variables."
        )
        yield Finding("no_graph", message, fix, "info")
    elif snapshot.keras_layers:
        message = "Keras' TensorBoard callback logged the model's layers, and no ops."
        yield Finding("keras_layers_only", message, advice.CAPTURE)


def _no_timing(facts: StepFacts) -> Iterator[Finding]:
    if not facts.snapshot.steps:
        message = "No profile belongs to this graph, so its ops have no times."
        fix = advice.UNTIMED_CAPTURE if facts.is_recorded else advice.PROFILE
        yield Finding("no_timing", message, fix, "info")


def _time_outside_graph(facts: StepFacts) -> Iterator[Finding]:
    share, matched = facts.snapshot.joined_share, facts.matched
    if share is None or share >= _LOW_MATCHED_SHARE:
        return
    times = {op: op.timing.self_us for op in matched.ops if op.timing}
    rows = [
        op for op in map(matched.ops.__getitem__, matched.unexplained) if not is_beside_step(op)
    ]
    rows.sort(key=lambda op: -times.get(op, 0))
    # Time on ops of shared names has a finding of its own.
    shared_us = sum(times.get(matched.ops[row], 0) for row in matched.shared)
    if sum(times.get(op, 0) for op in rows) > shared_us:
        yield Finding(
            "time_outside_graph",
            f"{1 - share:.0%} of the op time is on ops that the logged graph does not hold, such "
            "as eager ops or another function. They are rows of their own, "
            "with phases and layers from their names.",
            advice.OUTSIDE_CAPTURE if facts.is_recorded else advice.CAPTURE,
            "info",
            tuple(op.name for op in rows),
        )


RULES = (_damaged_graph, _missing_parts)
