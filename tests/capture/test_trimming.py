"""A GPU's plane, by hand. Profiles that a CPU can make are trimmed in the other tests."""

from tb_opgraph.capture.xplane.trimming import TrimmedProfile
from tb_opgraph.model.capture import STEP_SPAN


def add_plane(space, name, events):
    plane = space.planes.add(name=name)
    plane.stat_metadata[1].name = "correlation_id"
    line = plane.lines.add()
    names = list(dict.fromkeys(event[0] for event in events))
    for event_name, start, duration, *correlation in events:
        number = names.index(event_name)
        plane.event_metadata[number].name = event_name
        event = line.events.add(metadata_id=number, offset_ps=start, duration_ps=duration)
        for value in correlation:
            event.stats.add(metadata_id=1, uint64_value=value)


def test_a_kernel_is_kept_or_cut_with_its_launch(tf):
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    space = XSpace()
    host = [(STEP_SPAN, 0, 10), (STEP_SPAN, 20, 10)]
    launches = [("launch", 5, 1, 1), ("launch", 15, 1, 2), ("launch", 25, 1, 3)]
    add_plane(space, "/host:CPU", host + launches)
    add_plane(space, "/device:GPU:0", [("gemm", 14, 5, 1), ("gemm", 22, 5, 2), ("gemm", 40, 5, 3)])
    profile = TrimmedProfile(space.SerializeToString(), ["last", "last"], keep_sources=False)
    kernels = XSpace.FromString(profile.serialize()).planes[1].lines[0].events
    assert [kernel.offset_ps for kernel in kernels] == [14, 40]
    assert profile.step_count == 2
