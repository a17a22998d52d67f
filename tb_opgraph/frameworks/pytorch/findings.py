"""What the user should know about a PyTorch step. A new finding is one function, listed below."""

from collections.abc import Callable, Iterator, Sequence

from tb_opgraph.frameworks.pytorch.places import is_fetched
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import counted, listed
from tb_opgraph.readers.pytorch.calls import PytorchTrace
from tb_opgraph.readers.pytorch.op_types import is_compiled
from tb_opgraph.readers.pytorch.roles import Role

_CAPTURE = """Log the whole training step with one line:
    for x, y in tb_opgraph.record(loader, "logs/loop"): ..."""
_LOW_JOINED_SHARE = 0.9


def _no_gradient(snapshot: Snapshot, _: PytorchTrace | None) -> Iterator[Finding]:
    if variables := [each for each in snapshot.variables if each.status == "no_gradient"]:
        names = [each.name for each in variables]
        them = "it" if len(names) == 1 else "them"
        yield Finding(
            "no_gradient",
            f"The forward pass reads {listed(names)}, and no gradient updates {them}.",
            "If it should train, give it to the optimizer, and look for detach(), .data or "
            "torch.no_grad() on the way to the loss. If it should not, freeze it:\n"
            "    parameter.requires_grad_(False)",
            ops=tuple(each.op for each in variables if each.op),
        )


def _unused_variables(snapshot: Snapshot, _: PytorchTrace | None) -> Iterator[Finding]:
    if names := [each.name for each in snapshot.variables if each.op is None and each.trainable]:
        yield Finding(
            "unused_variable",
            f"The step never uses {counted(len(names), 'trainable parameter')}: {listed(names)}.",
            "Call the module in the model's forward pass, or remove it.",
        )


def _plain_trace(snapshot: Snapshot, profile: PytorchTrace | None) -> Iterator[Finding]:
    if profile is None or any(op.origin == "graph" for op in snapshot.ops):
        return
    calls = [call for sequence in profile.sequences for call in sequence.calls]
    roles = {call.role for call in calls}
    if (
        Role.KERNEL in roles
        and Role.NODE not in roles
        and not any(op.phase == "forward" and op.type.startswith("aten::") for op in snapshot.ops)
    ):
        yield Finding(
            "no_phases",
            "The kernels belong to no op: the trace is of the GPU alone, or they ran in a CUDA "
            "graph. "
            "A kernel has a phase only where its name tells.",
            "Record the host too, with no CUDA graph:\n"
            "    torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])",
        )
    if not any(call.role == Role.MODULE for call in calls):
        yield Finding(
            "no_module_spans",
            "The trace has no module spans, so its ops have no layers.",
            f"{_CAPTURE}\nOr have the profiler record them, by class:\n"
            "    torch.profiler.profile(with_stack=True)",
            "info",
        )
    if not any(call.arguments for call in calls):
        yield Finding(
            "no_shapes",
            "The trace has no shapes, so its ops have no FLOPs.",
            "Have the profiler record them:\n    torch.profiler.profile(record_shapes=True)",
            "info",
        )
    message = "A trace has no edges, parameters or source lines. Its ops are in the order they ran."
    yield Finding("no_graph", message, _CAPTURE, "info")


def _compiled(snapshot: Snapshot, _: PytorchTrace | None) -> Iterator[Finding]:
    if names := [op.name for op in snapshot.ops if is_compiled(op.type) and op.parent is None]:
        yield Finding(
            "compiled_region",
            "torch.compile runs many layers as one op, and PyTorch does not record which kernel "
            "works for which of them.",
            "For times by layer, compile each block on its own, or log a few steps under\n"
            '    torch.compiler.set_stance("force_eager")',
            "info",
            tuple(names),
        )


def _no_timing(snapshot: Snapshot, profile: PytorchTrace | None) -> Iterator[Finding]:
    if profile is None:
        message = "No profile belongs to this graph, so its ops have no times."
        yield Finding("no_timing", message, _CAPTURE, "info")


def _unjoined(snapshot: Snapshot, _: PytorchTrace | None) -> Iterator[Finding]:
    share = snapshot.joined_share
    if share is not None and share < _LOW_JOINED_SHARE:
        outside = [op for op in snapshot.ops if op.origin == "profile" and not is_fetched(op)]
        outside.sort(key=lambda op: -op.timing.self_us if op.timing else 0)
        yield Finding(
            "time_outside_graph",
            f"{1 - share:.0%} of the op time is on ops that the step whose graph was logged did "
            "not run, or whose place in it is in doubt. They are rows of their own.",
            "Steps that all run the same ops are matched in full.",
            "info",
            tuple(op.name for op in outside),
        )


_RULES: Sequence[Callable[[Snapshot, PytorchTrace | None], Iterator[Finding]]] = (
    _no_gradient,
    _unused_variables,
    _plain_trace,
    _compiled,
    _no_timing,
    _unjoined,
)


def find_findings(snapshot: Snapshot, profile: PytorchTrace | None) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(snapshot, profile)]
