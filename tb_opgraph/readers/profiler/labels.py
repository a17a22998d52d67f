"""What each type of event stands for."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tb_opgraph.model.arrays import Integers, distinct_rows
from tb_opgraph.model.collectives import CollectiveCall, collective_type, is_collective_kernel
from tb_opgraph.model.columns import Categories, rows_where
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.program import NamedOp
from tb_opgraph.model.trace import EventKind, Label
from tb_opgraph.readers.profiler.events import Events
from tb_opgraph.readers.profiler.recording import (
    ASYNC_OP,
    DATASET_CALL_PREFIX,
    EAGER_PREFIX,
    EXECUTOR,
    INSTRUCTION_END_PREFIX,
    LOCAL_EAGER_PREFIX,
    PLAIN_CALL,
    STAGE_PREFIX,
    EventType,
    op_in_event,
)
from tb_opgraph.readers.xla.command_buffers import COMMAND_BUFFER
from tb_opgraph.readers.xla.names import JAX_CALL, framework_op
from tb_opgraph.readers.xla.op_names import moving_op
from tb_opgraph.readers.xla.op_types import UNNAMED_INSTRUCTION
from tb_opgraph.readers.xla.programs import Attribution, Programs, kernel_spelling

_FUNCTION_PREFIXES = ("__inference_", "__forward_", "__backward_")
_CLUSTER_TYPES = frozenset(
    {
        "XlaLaunch", "XlaLaunchV2", "_XlaRun", "TPUExecute", "TPUExecuteAndUpdateVariables",
        "PartitionedCall", "StatefulPartitionedCall",
    }
)  # fmt: skip
_COLLECTIVE_THREAD = "collective_ops"
_COPY = re.compile(r"memcpy_?(H|D|P)(?:2|to)(H|D|P)", re.IGNORECASE)
_COPY_SIZE = re.compile(r"\b(?:size|num_bytes):(\d{1,18})\b")
_COPY_DESTINATION = re.compile(r"\bdest:(\d+)")


class EventRole(IntEnum):
    OP = 0
    INSTRUCTION = 1
    STAGE = 2
    EAGER = 3
    # The roles above are timed; those below give context.
    CALL = 4
    MARKER = 5
    DATASET_CALL = 6
    EXECUTOR = 7
    INSTRUCTION_END = 8
    PLAIN_CALL = 9
    OTHER = 10


class Meaning(NamedTuple):
    role: EventRole
    # Only its name is set unless the role is timed: the function's, or the marker's.
    label: Label = Label("", "")


def host_meanings(events: Sequence[EventType], programs: Programs) -> tuple[Integers, Labels]:
    """The role and the label of each. Nearly all are ops, whose labels are made side by side."""
    ops = [op_in_event(event.name) or ("", "") for event in events]
    names = [name for name, _ in ops]
    types = Categories.of([op_type for _, op_type in ops])
    roles = np.full(len(events), EventRole.OP, np.int8)
    unnamed = [Label("", op_type) for op_type in types.values]
    for row in rows_where(types.among("")):
        roles[row], label = _meaning_of_other(events[row], programs)
        names[row], types.codes[row] = label.name, len(unnamed)
        unnamed.append(label._replace(name=""))
    return roles, Labels(Categories.of(names), Categories.of(unnamed).at(types.codes))


def _meaning_of_other(event: EventType, programs: Programs) -> Meaning:
    name, stats = event.name, event.stats
    if name.startswith(STAGE_PREFIX):
        return Meaning(EventRole.STAGE, Label(name, "Dataset", in_dataset=True))
    if name.startswith(INSTRUCTION_END_PREFIX):
        return Meaning(
            EventRole.INSTRUCTION_END, Label(name.removeprefix(INSTRUCTION_END_PREFIX), "")
        )
    if name == ASYNC_OP:
        # In TensorFlow 2.15 this is all that times a compiled call. For others it only queues.
        call = Label(stats.get("name", ""), stats.get("kernel_type", ""))
        is_compiled = call.name and is_cluster(call) and programs
        return Meaning(EventRole.OP, call) if is_compiled else Meaning(EventRole.OTHER)
    if name == PLAIN_CALL:
        return Meaning(EventRole.PLAIN_CALL)
    if "hlo_op" in stats:
        return Meaning(EventRole.INSTRUCTION, instruction_label(event, programs, "op"))
    if name.startswith((EAGER_PREFIX, LOCAL_EAGER_PREFIX)):
        # The op is a stat, or part of the event's name.
        op = stats.get("eager_op") or name.partition(": ")[2]
        if stats.get("is_func") in ("1", "true") or op.startswith(_FUNCTION_PREFIXES):
            return Meaning(EventRole.CALL, Label(op, ""))
        return (
            Meaning(EventRole.EAGER, Label(op, op, eager=True)) if op else Meaning(EventRole.OTHER)
        )
    if "step_num" in stats:
        # Trace JSON shows a marker as "train 3". In TensorFlow 2.2 all of Keras' have one name.
        title = stats.get("graph_type") or name.removesuffix(f" {stats['step_num']}")
        return Meaning(EventRole.MARKER, Label(title, ""))
    if match := JAX_CALL.fullmatch(name):
        return Meaning(EventRole.CALL, Label(match[1], ""))
    if name == "SessionRun" or (name == "FunctionRun" and "name" in stats):
        return Meaning(EventRole.CALL, Label(stats.get("name", ""), ""))
    if name.startswith(DATASET_CALL_PREFIX):
        return Meaning(EventRole.DATASET_CALL)
    return Meaning(EventRole.EXECUTOR if name == EXECUTOR else EventRole.OTHER)


def is_cluster(label: Label) -> bool:
    """An op that can run a whole XLA program. A `jit_compile` function is its own op type."""
    return label.type in _CLUSTER_TYPES or label.type.startswith(_FUNCTION_PREFIXES)


def instruction_label(event: EventType, programs: Programs, kind: EventKind) -> Label:
    stats = event.stats
    module, instruction = stats.get("hlo_module", ""), stats["hlo_op"]
    program = programs.find(module, stats.get("program_id", ""))
    # Where the schedule did not place a kernel of a CUDA graph, its own name is all there is.
    in_graph = instruction.startswith(COMMAND_BUFFER)
    if in_graph and kind == "kernel":
        instruction = (program and program.instruction_of_kernel(event.name)) or event.name
    found = program.attribute(instruction) if program else None
    if found is None:
        op = None if in_graph else moving_op(instruction) or _op_in_instruction_stats(event)
        found = Attribution(op or NamedOp(instruction, UNNAMED_INSTRUCTION))
    kernel = instruction
    if kind == "kernel" and kernel_spelling(event.name) != kernel_spelling(instruction):
        kernel = f"{instruction}: {event.name}"
    return Label(
        *found.owner, kind, kernel, found.members, module or None, instruction=found.instruction
    )


def _op_in_instruction_stats(event: EventType) -> NamedOp | None:
    """Without the module, an event may still name one op. `tf_op` can also be the whole cluster."""
    if name := event.stats.get("name"):
        return framework_op(name)
    name, _, op_type = event.stats.get("tf_op", "").rpartition(":")
    is_whole = name in ("", "XlaModule") or is_cluster(Label(name, op_type))
    return None if is_whole else framework_op(name, op_type)


def gpu_label(event: EventType, programs: Programs, gpu: str, host: str) -> Label:
    """`gpu` and `host` are the devices that a copy may run between."""
    stats = event.stats
    is_copy = "memcpy_details" in stats or event.name.lower().startswith("memcpy")
    kind: EventKind = "copy" if is_copy else "kernel"
    annotation = stats.get("tf_op") or stats.get("level 0") or stats.get("annotation", "")
    annotation = annotation.partition("#")[0].partition("::")[0]
    if "hlo_op" in stats:
        label = instruction_label(event, programs, kind)
    elif op := op_in_event(annotation):
        label = Label(*op, kind, event.name)
    elif is_copy:
        label = Label(annotation.rstrip(":") or event.name, event.name, kind, event.name)
    else:
        label = Label(event.name, "", kind, event.name)
    if not is_copy:
        return label
    details = stats.get("memcpy_details", "")
    size = _COPY_SIZE.search(details)
    route = copy_route(event.name, gpu, host)
    if route and route[1] is None and (peer := _COPY_DESTINATION.search(details)):
        other = f"{gpu.rpartition(':')[0]}:{peer[1]}"
        route = (gpu, other if other != gpu else None)
    return label._replace(route=route, size_bytes=int(size[1]) if size else None)


def copy_route(name: str, gpu: str, host: str) -> tuple[str | None, str | None] | None:
    """From a name such as "MemcpyH2D" or "MEMCPYHtoD". None for a copy within one device."""
    match = _COPY.search(name)
    direction = (match[1] + match[2]).upper() if match else ""
    return {"HD": (host, gpu), "DH": (gpu, host), "PP": (gpu, None)}.get(direction)


def with_collective(events: Events) -> Labels:
    """The events' labels, with those marked that exchange data between devices or hosts."""
    # On a CPU, TensorFlow begins a collective as an op, and runs it on a thread of its own.
    on_own_thread = np.array([lane.name.startswith(_COLLECTIVE_THREAD) for lane in events.lanes])
    if not (exchanges := on_own_thread[events.lane] | events.where(_exchanges)).any():
        return events.labels
    samples, group = distinct_rows(events.label, exchanges.view(np.int8))
    pairs = zip(events.labels.at(events.label[samples]), exchanges[samples].tolist(), strict=True)
    events.label = group
    return Labels.of([_as_collective(label) if chosen else label for label, chosen in pairs])


def _exchanges(label: Label) -> bool:
    """Without a kernel of its own, an asynchronous collective takes its time in the wait for it."""
    instruction, _, kernel = (label.kernel or "").partition(": ")
    if label.kind in ("launch", "copy") or ("-start" in instruction and not kernel):
        return False
    return is_collective_kernel(kernel or instruction)


def _as_collective(label: Label) -> Label:
    """Collectives can run in any order, and their ops have the same names on all hosts."""
    outputs = label.instruction.outputs if label.instruction else ()
    sizes = [size_in_bytes(each.dtype, each.shape) for each in outputs]
    size = (
        sum(filter(None, sizes)) if sizes and "gather-start" not in (label.kernel or "") else None
    )
    found = collective_type(label.type, label.kernel or "")
    return label._replace(collective=CollectiveCall(found, label.name, None, size))
