"""Causes for which nothing computes: the step waits for input, for Python or for a compiler."""

from collections.abc import Iterator

from tb_opgraph.analysis.diagnosis.step_time import Saving, StepTime, at
from tb_opgraph.analysis.step_parts import Cause
from tb_opgraph.model.capture import RetraceNote
from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.snapshot import Op
from tb_opgraph.model.wording import rough_time

# Handing over a batch that is ready, or one turn of a training loop, takes up to this long.
_UNAVOIDABLE_US = 300.0
# A wait below this is the framework's own Python on a slow machine, however short the step is.
_SHORTEST_WAIT_US = 1500.0


def _idler(time: StepTime) -> str:
    return short_device(time.accelerator) if time.accelerator else "The step"


def _costliest(ops: list[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: -op.timing.self_us if op.timing else 0)[:10]


def input_bound(time: StepTime) -> Iterator[Saving]:
    wait = time.input_wait_us
    if wait < _SHORTEST_WAIT_US:
        return
    pipeline = [op for op in time.snapshot.ops if op.phase == "input" and op.timing]
    stage, saved = time.advice.slow_stage(pipeline), wait - _UNAVOIDABLE_US
    message = f"The step waits for its input for {time.of_the_step(wait)}"
    # A Python generator that reads from a pipeline can be the slow part itself.
    if stage is None or 2 * _step_us(stage.ops[-1], time) < wait:
        yield Saving("input_bound", saved, f"{message}, in the loader that yields the batches.")
        return
    noted = [each for each in time.notes.input_functions if each.stage in stage.written_as]
    if stage.ops[0].kind == "python":
        noted = [each for each in noted if each.runs_python]
    source = noted[0].source if len(noted) == 1 else None
    message += f", held up by the stage {stage.name}{at(source)}."
    if len(stage.ops) > 1:
        work = stage.ops[0]
        kind = ", which calls Python" if work.kind == "python" else ""
        message += f" The costliest op there is {work.name}{kind}."
    yield Saving("input_bound", saved, message, stage.ops)


def _step_us(op: Op, time: StepTime) -> float:
    return (op.timing.total_us or 0) / time.snapshot.profiled_steps if op.timing else 0.0


def host_bound(time: StepTime) -> Iterator[Saving]:
    python = time.measured(lambda cause: cause.part == "host" and cause.activity != "python")
    # A single step can hold the start of the profiler, or the rest of the user's program.
    if python < _SHORTEST_WAIT_US or time.snapshot.profiled_steps < 2:
        return
    callback, in_callback = time.longest(lambda cause: cause.activity == "callback")
    if 2 * in_callback > python:
        message = f"The callback {callback} holds the step up for {time.of_the_step(in_callback)}."
        yield Saving("host_bound", in_callback, message)
        return
    message = f"Python code outside the model holds the step up for {time.of_the_step(python)}."
    message += f" {_idler(time)} computes nothing meanwhile."
    if time.notes.profile is None:
        message += " That may be a loader written in Python, which only a capture tells apart."
    yield Saving("host_bound", python - _UNAVOIDABLE_US, message)


def traced_again(time: StepTime) -> Iterator[Saving]:
    def is_tracing(cause: Cause) -> bool:
        return cause.part == "tracing"

    lost = time.measured(is_tracing) * time.real_share
    # The first call of a function is always traced.
    if not lost or time.snapshot.profiled_steps < 2:
        return
    name = time.longest(is_tracing)[0]
    notes = sorted(time.notes.retraces, key=lambda each: each.function != name)
    traces = time.measured(lambda cause: cause.activity == "tracing") > 0
    compiles = time.measured(lambda cause: cause.activity == "compiling") > 0
    # Keeping one trace for all shapes does not help a compiler, which needs each shape.
    is_retraced = traces and not (compiles and notes and notes[0].change == "shape")
    message = f"The step spends {time.of_the_step(lost)} on "
    message += " and ".join(["tracing"] * traces + ["compiling"] * compiles)
    if notes:
        message += f" the function {notes[0].function}{at(notes[0].source)} again{_why(notes[0])}."
    else:
        message += f" the function {name} again." if name else " its function again."
    yield Saving("retraced" if is_retraced else "recompiled", lost, message)


def _why(note: RetraceNote) -> str:
    if note.change == "function":
        return ", because the function itself is made anew each time"
    if note.argument is None:
        return ""
    change = "Python value" if note.change == "value" else note.change or "kind"
    return f", because its argument {note.argument} has a new {change}"


def transfer_bound(time: StepTime) -> Iterator[Saving]:
    if exposed := time.measured(lambda cause: cause.part == "transfer"):
        snapshot = time.snapshot
        message = f"The step waits for copies between devices for {time.of_the_step(exposed)}."
        copies = sorted(snapshot.transfers, key=lambda each: -(each.total_us or 0))
        if copies and (top := copies[0]).total_us and top.source and top.destination:
            message += (
                f" The longest, from {short_device(top.source)} to {short_device(top.destination)},"
                f" takes {rough_time(top.total_us / snapshot.profiled_steps)}."
            )
        moved = {each.op for each in copies}
        ops = [op for op in snapshot.ops if op.kind in ("copy", "wait") or op.name in moved]
        yield Saving("transfer_bound", exposed, message, _costliest(ops))


def communication_bound(time: StepTime) -> Iterator[Saving]:
    if exposed := time.measured(lambda cause: cause.part == "communication"):
        message = (
            f"The step waits for the exchange between replicas for {time.of_the_step(exposed)}. "
            "That includes waiting for the slowest replica. The saving is for exchanging half as "
            "many bytes, or half as often."
        )
        ops = [op for op in time.snapshot.ops if op.kind == "collective"]
        yield Saving("communication_bound", exposed / 2, message, _costliest(ops))
