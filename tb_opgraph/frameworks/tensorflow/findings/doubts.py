"""The figures that are unknown or may be wrong, each where it applies."""

from collections.abc import Iterator

from tb_opgraph.frameworks.tensorflow.findings.facts import StepFacts
from tb_opgraph.frameworks.tensorflow.phases.doubts import uncertain_phases
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.wording import counted, listed


def _uncertain_phases(facts: StepFacts) -> Iterator[Finding]:
    for message, indices in uncertain_phases(facts.gradients):
        fix = "Their times are right. Only their split between the phases may not be."
        names = tuple(facts.flat.ops[index].name for index in indices)
        yield Finding("uncertain_phases", message, fix, "info", names)


def _gradients_without_layer(facts: StepFacts) -> Iterator[Finding]:
    heavy = facts.matmuls
    if all(op.layer for op in heavy if op.phase == "forward"):
        layers = {op.layer for op in heavy if op.phase == "forward"}
        lost = [op.name for op in heavy if op.phase == "backward" and op.layer not in layers]
        if lost and layers and any("IdentityN_grad/" in name for name in lost):
            yield Finding(
                "gradients_without_layer",
                "Under tf.gradients, a custom gradient or tf.recompute_grad is one gradient of its "
                f"whole block, so {counted(len(lost), 'backward op')} are not in their own layers.",
                "Take the gradients with a tf.GradientTape.",
                "info",
                tuple(lost),
            )


def _guessed_names(facts: StepFacts) -> Iterator[Finding]:
    if names := facts.layer_doubts.guessed_names:
        fix = (
            "Give a layer that is called twice, or its neighbour, a name of its own."
            if facts.notes and facts.notes.layers
            else "Check them against model.summary(). A capture of a Keras model logs its names."
        )
        yield Finding(
            "layer_names_inferred",
            "TensorFlow adds numbers to the scopes of layers, and the log does not say which "
            f"numbers are the model's own. These names are inferred: {listed(names)}.",
            fix,
            "info",
        )


def _fusions_in_doubt(facts: StepFacts) -> Iterator[Finding]:
    if names := [op.name for op in facts.layer_doubts.fusions]:
        yield Finding(
            "fusion_across_layers",
            "A fused matmul or convolution has the name of its last op, and no graph tells where "
            f"it began. The time of {listed(names)} may be that of the layer before.",
            "Log the step's graph too.",
            ops=tuple(names),
        )


def _shared_names(facts: StepFacts) -> Iterator[Finding]:
    if names := [facts.matched.ops[row].name for row in facts.matched.shared]:
        yield Finding(
            "shared_names",
            "Several calls hold ops of the same names, which the profile does not tell apart. "
            f"Their time is on {counted(len(names), 'row')} of their own, in the layer around "
            "those calls.",
            "Nothing is lost. Keras 3 names the ops of each recurrent layer apart.",
            "info",
            tuple(names),
        )


def _unknown_flops(facts: StepFacts) -> Iterator[Finding]:
    """A graph without any shapes has no FLOPs to be wrong about."""
    heavy = facts.matmuls
    unknown = [op for op in heavy if op.step_flops is None]
    names = tuple(op.name for op in unknown)
    if facts.notes is not None and facts.notes.shapes_varied and unknown:
        yield Finding(
            "shapes_varied",
            "The timed steps differed in their shapes. Sizes that they did not share are unknown, "
            f"and so are the FLOPs of {counted(len(names), 'op')} and of their layers.",
            "For FLOPs, time batches of one shape.",
            "info",
            names,
        )
    elif unknown and any(op.flops is not None for op in heavy):
        is_size = any(op.flops is None for op in unknown)
        cause = "a size is not known" if is_size else "the data decides how often they run"
        fix = (
            "FLOPs need every size, and are counted for dense matmuls and convolutions only."
            if is_size or facts.is_recorded
            else "A capture of a few steps counts their runs."
        )
        message = f"FLOPs per step are unknown for {listed(names)} and their layers: {cause}."
        yield Finding("flops_unknown", message, fix, "info", names)


def _cpus_alike(facts: StepFacts) -> Iterator[Finding]:
    if names := [op.name for op in facts.snapshot.ops if op.device is None and op.timing]:
        yield Finding(
            "cpus_not_told_apart",
            "The graph asks for several logical CPUs, which a profile does not tell apart. Ops "
            f"that asked for one are shown on it, and {counted(len(names), 'op')} have no device.",
            "A trace of the function's first call, with tf.summary.trace_on, logs where they ran.",
            "info",
            tuple(names),
        )


RULES = (
    _uncertain_phases,
    _gradients_without_layer,
    _guessed_names,
    _fusions_in_doubt,
    _shared_names,
    _unknown_flops,
    _cpus_alike,
)
