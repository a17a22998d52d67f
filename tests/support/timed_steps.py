"""Runs of steps with fixed times, so that a busy machine cannot change what they show."""

from tb_opgraph.model.graph import LoggedGraph
from tb_opgraph.readers.profiles import read_profile
from tests.support.profiles import call, event, xspace
from tests.support.snapshots import build_snapshot

MS = 1000
GRADIENT = "gradient_tape/net/dense/MatMul:MatMul"


def step_call(at, length_ms, state="notTraced-nonXla"):
    function = event("train_step", at, length_ms * MS, tf_function_call=state)
    return [function, call("__inference_train_step_1", at, length_ms * MS)]


def kernel(op, at, length_us):
    return event("kernel", at, length_us, tf_op=op)


def run_of_steps(period_ms, python, *, gpu=None, marked_ms=None, notes=None, count=4, **threads):
    """Each thread is a function from the start of a step to its events in that step."""
    starts = [number * period_ms * MS for number in range(count)]

    def line(events_at):
        return [each for at in starts for each in events_at(at)]

    length = (marked_ms or period_ms) * MS
    markers = [event("train", at, length, step_num=number) for number, at in enumerate(starts)]
    host = {"python": markers + line(python)} | {name: line(f) for name, f in threads.items()}
    planes = {"/host:CPU": host} | ({"/device:GPU:0": {"Stream #1": line(gpu)}} if gpu else {})
    profile = read_profile([("host.xplane.pb", xspace(planes))])
    return build_snapshot("run", "profile", notes and LoggedGraph(notes=notes), profile)


def parts(snapshot):
    """In milliseconds, without those that round to nothing."""
    rounded = {part: round(us / MS, 1) for part, us in snapshot.step_parts.items()}
    return {part: ms for part, ms in rounded.items() if ms}


def savings(snapshot):
    return {f.code: round(f.saves_us / MS) for f in snapshot.findings if f.saves_us is not None}
