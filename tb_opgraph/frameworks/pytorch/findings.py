"""What the user should know about a PyTorch step. A new finding is one function, listed below."""

from collections.abc import Callable, Iterator, Sequence

from tb_opgraph.model import how_to_log
from tb_opgraph.model.execution import is_compiled_region
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.readers.pytorch.calls import PytorchTrace
from tb_opgraph.readers.pytorch.roles import Role

_BY_WEIGHTS = (
    "A matmul or a kernel inside it is in the layer whose weight it reads, or else in the block "
    "around its neighbours. A fused kernel can hold the work of other layers too."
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
            "graph. A kernel has a phase only where its name tells.",
            "Record the host too, with no CUDA graph:\n"
            "    torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])",
        )
    if not any(call.role == Role.MODULE for call in calls):
        yield Finding(
            "no_module_spans",
            "The trace has no module spans, so its ops have no layers.",
            f"{how_to_log.RECORD}\nOr have the profiler record them, by class:\n"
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


def _compiled(snapshot: Snapshot, _: PytorchTrace | None) -> Iterator[Finding]:
    if names := [
        op.name for op in snapshot.ops if is_compiled_region(op.type) and op.parent is None
    ]:
        has_layers = any(snapshot.ops_by_name[name].kind == "call" for name in names)
        yield Finding(
            "compiled_region",
            "torch.compile runs many layers as one op, and calls none of their modules. "
            + (_BY_WEIGHTS if has_layers else "So the ops inside it have no layers."),
            ("" if has_layers else "A capture finds the layers of matmuls by their weights. ")
            + "For all times by layer, compile each block on its own, or log a few steps after:\n"
            '    import torch\n    torch.compiler.set_stance("force_eager")',
            "info",
            tuple(names),
        )


_RULES: Sequence[Callable[[Snapshot, PytorchTrace | None], Iterator[Finding]]] = (
    _plain_trace,
    _compiled,
)


def find_findings(snapshot: Snapshot, profile: PytorchTrace | None) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(snapshot, profile)]
