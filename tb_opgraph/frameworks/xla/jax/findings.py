"""What the user should know about a JAX step. A new finding is one function, listed at the end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tb_opgraph.frameworks.xla.jax.phases import is_op_by_op, is_training
from tb_opgraph.frameworks.xla.runs import RanProgram
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted, listed

_CAPTURE = """Log the training step with one of these lines:
    for batch in tb_opgraph.record(batches, "logs/loop"): ...
    model.fit(x, y, callbacks=[tb_opgraph.Callback("logs/fit")])"""
_PASSES = ("forward", "backward", "optimizer")
# A library's call with less of the time cannot hide many FLOPs.
_NOTABLE_SHARE = 0.05


@dataclass(slots=True)
class ProgramFacts:
    snapshot: Snapshot
    programs: Sequence[RanProgram]
    is_captured: bool


def _no_graph(facts: ProgramFacts) -> Iterator[Finding]:
    if facts.snapshot.ops and not facts.programs:
        yield Finding(
            "no_graph",
            "This profile holds no compiled program. Phases and layers come from op names alone, "
            "which is the weaker evidence, and there are no edges, shapes or variables.",
            "Open the .xplane.pb file that JAX writes beside its trace.json.gz.",
            "info",
        )


def _no_timing(facts: ProgramFacts) -> Iterator[Finding]:
    if facts.programs and not facts.snapshot.steps:
        fix = "Run more steps than `skip`, with `steps` above 0." if facts.is_captured else _CAPTURE
        yield Finding("no_timing", "No step was timed, so the ops have no times.", fix, "info")


def _no_backward(facts: ProgramFacts) -> Iterator[Finding]:
    if not facts.programs or any(op.phase == "backward" for op in facts.snapshot.ops):
        return
    if is_op_by_op([each.graph for each in facts.programs]):
        yield Finding(
            "no_phases",
            f"The step runs op by op, as {counted(len(facts.programs), 'small program')}. JAX "
            "shares those between all their callers, so they have no phase and no layer."
            + ("" if facts.is_captured else " Without markers, the steps are a guess."),
            "Compile the whole step:\n    train_step = jax.jit(train_step)\n"
            "In Keras, compile the model without run_eagerly.",
        )
    else:
        yield Finding(
            "no_backward_pass",
            "No compiled program takes a gradient: this is an inference step, or `jax.grad` is "
            "called outside `jax.jit`.",
            "For a training step, compile the gradient too:\n"
            "    gradients = jax.jit(jax.grad(loss))",
            "info",
        )


def _no_scopes(facts: ProgramFacts) -> Iterator[Finding]:
    products = [op for op in facts.snapshot.ops if op.kind == "matmul" and op.phase == "forward"]
    if len(products) > 1 and not any(op.layer for op in products):
        yield Finding(
            "no_layers",
            "The model opens no scopes, so its ops are in no layer.",
            'Name its parts:\n    with jax.named_scope("encoder"):\n        x = encoder(params, x)',
            "info",
        )


def _several_compilations(facts: ProgramFacts) -> Iterator[Finding]:
    names = [each.graph.program.name for each in facts.programs]
    if names and (count := names.count(names[0])) > 1 and is_training(facts.programs[0].graph):
        yield Finding(
            "shapes_varied",
            f"The timed steps ran {count} compilations of {names[0]}, as for batches of different "
            f'shapes. Each has ops of its own, and all but the first have "{names[0]}/" in front '
            "of their names. Layers and phases are means over all steps.",
            "For one set of ops, give all batches one shape, and drop a last short one.",
            "info",
        )


def _no_gradient(facts: ProgramFacts) -> Iterator[Finding]:
    variables = [v for v in facts.snapshot.variables if v.status == "no_gradient"]
    if variables:
        yield Finding(
            "no_gradient",
            f"No gradient updates {listed([variable.name for variable in variables])}.",
            "If it should train, call its layer in the forward pass, and look for a stop_gradient "
            "or a cast to integers between it and the loss.",
            ops=tuple(variable.op for variable in variables if variable.op),
        )


def _mixed_fusions(facts: ProgramFacts) -> Iterator[Finding]:
    ops = facts.snapshot.ops_by_name
    mixed = {
        op.fused_into: None
        for op in facts.snapshot.ops
        if op.fused_into and op.phase in _PASSES and op.phase != ops[op.fused_into].phase
    }
    if mixed:
        yield Finding(
            "mixed_fusion",
            f"XLA fused ops of different phases into {counted(len(mixed), 'op')}, each of which "
            f"has its fusion's whole time: {listed(list(mixed))}.",
            "For an exact split by phase, keep XLA from fusing across a value:\n"
            "    gradients = jax.lax.optimization_barrier(gradients)",
            "info",
            tuple(mixed),
        )


_RULES: Sequence[Callable[[ProgramFacts], Iterator[Finding]]] = (
    _no_gradient,
    _no_graph,
    _no_timing,
    _no_backward,
    _no_scopes,
    _several_compilations,
    _mixed_fusions,
)


def find_findings(facts: ProgramFacts) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(facts)]
