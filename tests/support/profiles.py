"""Profiles for tests: made by hand for hardware that is not here, and measured without a graph."""

from dataclasses import dataclass, field

import numpy as np

from tb_opgraph.analysis.steps import whole_steps
from tb_opgraph.analysis.timing import apply_timing
from tb_opgraph.model.arrays import Numbering
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.readers.profiles import read_profile


@dataclass
class Event:
    name: str
    start_us: float
    duration_us: float
    stats: dict = field(default_factory=dict)
    # Stats of the event's metadata, where TPU planes keep theirs.
    shared_stats: dict = field(default_factory=dict)


def event(name, start_us, duration_us, **stats):
    return Event(name, start_us, duration_us, stats)


def call(function, start_us, duration_us):
    return event("EagerExecute", start_us, duration_us, eager_op=function, is_func=1)


def eager(op_type, start_us, duration_us):
    return event("EagerExecute", start_us, duration_us, eager_op=op_type, is_func=0)


def xspace(planes, programs=None, errors=(), timestamp_ns=0):
    """Bytes written with TensorFlow's own schema, from {plane: {line: [events]}}."""
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    space = xplane_pb2.XSpace(errors=errors)
    for name, lines in planes.items():
        _fill_plane(space.planes.add(name=name), lines, timestamp_ns)
    if programs:
        plane = space.planes.add(name="/host:metadata")
        plane.stat_metadata[1].name = "Hlo Proto"
        for number, (title, serialized) in enumerate(programs.items(), 1):
            plane.event_metadata[number].name = title
            plane.event_metadata[number].stats.add(metadata_id=1, bytes_value=serialized)
    return space.SerializeToString()


def _fill_plane(plane, lines, timestamp_ns):
    event_ids, stat_ids = Numbering(), Numbering()

    def stat_id(name):
        plane.stat_metadata[stat_ids(name) + 1].name = name
        return stat_ids(name) + 1

    def add_stats(target, stats):
        for key, value in stats.items():
            stat = target.stats.add(metadata_id=stat_id(key))
            if isinstance(value, int):
                stat.int64_value = value
            elif key.endswith("_details"):
                stat.str_value = value
            else:
                stat.ref_value = stat_id(value)

    for name, events in lines.items():
        line = plane.lines.add(name=name, timestamp_ns=timestamp_ns)
        for each in events:
            number = event_ids(each.name) + 1
            if number not in plane.event_metadata:
                plane.event_metadata[number].name = each.name
                add_stats(plane.event_metadata[number], each.shared_stats)
            offset, duration = round(each.start_us * 1e6), round(each.duration_us * 1e6)
            added = line.events.add(metadata_id=number, offset_ps=offset, duration_ps=duration)
            add_stats(added, each.stats)


def hlo_module(*instructions):
    """From (name, opcode, "op:Type" or None[, operand names[, fused instructions]])."""
    from tensorflow.compiler.xla.service import hlo_pb2

    proto, ids = hlo_pb2.HloProto(), Numbering()

    def add_computation(members):
        computation = hlo_pb2.HloComputationProto(id=ids(members[0][0] + " and the rest"))
        for name, opcode, op, *rest in members:
            instruction = computation.instructions.add(name=name, opcode=opcode, id=ids(name))
            if op:
                instruction.metadata.op_name, _, instruction.metadata.op_type = op.partition(":")
            instruction.operand_ids.extend(ids(operand) for operand in (rest[0] if rest else ()))
            if len(rest) > 1:
                instruction.called_computation_ids.append(add_computation(rest[1]))
        proto.hlo_module.computations.append(computation)
        return computation.id

    add_computation(instructions)
    return proto.SerializeToString()


def snapshot_of(profile, devices=None):
    """One op for each timed name. `devices` stands in for the placement in a graph."""
    keys = Numbering()
    owners = [keys((label.name, label.in_dataset)) for label in profile.labels]
    types = {label.name: label.type for label in profile.labels}
    ops = [
        Op(f"dataset/{name}" if in_dataset else name, types[name], device=(devices or {}).get(name))
        for name, in_dataset in keys.items()
    ]
    measured = apply_timing(profile, ops, np.array(owners, np.int32))
    return Snapshot(
        "run",
        "profile",
        [*ops, *measured.replicas],
        findings=profile.findings,
        steps=whole_steps(profile, is_clocked=False) if profile.steps else (),
        devices=measured.devices,
        transfers=measured.transfers,
        timeline=measured.timeline,
    )


def measure(data, name="host.xplane.pb", devices=None):
    return snapshot_of(read_profile([(name, data)]), devices)


def measure_file(path):
    return measure(path.read_bytes(), str(path))


def self_times(snapshot):
    return {op.name: op.timing.self_us for op in snapshot.ops}


def time_by_device(snapshot):
    times = {}
    for op in snapshot.ops:
        if op.timing:
            times[op.device] = times.get(op.device, 0.0) + op.timing.self_us
    return times


def codes(snapshot):
    return [finding.code for finding in snapshot.findings]
