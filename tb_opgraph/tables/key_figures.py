"""The figures under the verdict: tiles in the page and the report, and lines in the terminal."""

from collections.abc import Iterator

from msgspec import Struct

from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.trace import WHOLE_PROFILE
from tb_opgraph.model.wording import counted, listed
from tb_opgraph.tables.derived import layers_of, per_snapshot
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.measures import Unit
from tb_opgraph.tables.roofline import pacing_device
from tb_opgraph.tables.speed import step_in_a_sentence
from tb_opgraph.tables.totals import wall_time


class KeyFigure(Struct, frozen=True):
    label: str
    unit: Unit
    value: float
    # A few words that follow the value.
    detail: str
    help: str
    # The page's view that says more about it.
    view: str


@per_snapshot
def key_figures(snapshot: Snapshot) -> list[KeyFigure]:
    """Those that the log gives."""
    makers = _step_time, _throughput, _mfu, _op_time, _ops, _parameters, _hardware
    return [figure for make in makers for figure in make(snapshot)]


def _time(microseconds: float) -> str:
    return format_value("time", microseconds)


def _step_time(snapshot: Snapshot) -> Iterator[KeyFigure]:
    if not snapshot.step_us or (profiled := wall_time(snapshot)) is None:
        return
    label, steady = "Step time", snapshot.steady_steps
    if snapshot.unprofiled_steps_us:
        detail = f"mean of the run; the profiled steps took {_time(profiled.mean_us)}"
    elif len(steady) > 1:
        span = f"{_time(profiled.min_us)} to {_time(profiled.max_us)}"
        detail = f"mean of {len(steady):,} steps, {span}"
    elif (name := snapshot.steps[steady[0]].name) == WHOLE_PROFILE:
        label, detail = "Wall-clock time", "of the whole profile, which marks no steps"
    else:
        detail = f"of {step_in_a_sentence(name)}"
    help = "Wall-clock time from the end of one step's last work to the end of the next one's."
    yield KeyFigure(label, "time", snapshot.step_us, detail, help, "timeline")


def _throughput(snapshot: Snapshot) -> Iterator[KeyFigure]:
    if (examples := snapshot.examples_per_step) and snapshot.step_us:
        detail = f"{format_value('count', examples)} per step"
        detail += ", in several batches" if snapshot.several_batches else ""
        detail += ", on all ranks together" if snapshot.ranks else ""
        rate, help = examples * 1e6 / snapshot.step_us, "The examples of a step over the step time."
        yield KeyFigure("Examples per second", "large", rate, detail, help, "timeline")


def _mfu(snapshot: Snapshot) -> Iterator[KeyFigure]:
    if snapshot.mfu is not None and (device := pacing_device(snapshot)):
        detail = f"of the peak of {device.model or short_device(device.name)}"
        help = (
            "Model FLOPs utilization: the FLOPs of a step, without recomputation, over the step "
            "time, as a share of the dense peak for their dtype."
        )
        yield KeyFigure("MFU", "share", snapshot.mfu, detail, help, "kernels")


def _op_time(snapshot: Snapshot) -> Iterator[KeyFigure]:
    if (op_us := layers_of(snapshot)[""].total.mean_us) is None:
        return
    detail = "all ops of a profiled step, added up"
    if snapshot.warm_up:
        detail += ", with the warm-up in the mean"
    if snapshot.joined_share is not None and round(snapshot.joined_share, 2) < 1:
        detail += f"; {snapshot.joined_share:.0%} matched to graph ops"
    help = (
        "Ops that run at the same time make it longer than the step, and time in which no op runs "
        "makes it shorter. The shares of phases, layers and ops are of this sum."
    )
    yield KeyFigure("Op time", "time", op_us, detail, help, "ops")


def _ops(snapshot: Snapshot) -> Iterator[KeyFigure]:
    ops = snapshot.ops
    timed = sum(op.timing is not None for op in ops)
    detail = f"{'all' if timed == len(ops) else f'{timed:,}' if timed else 'none'} of them timed"
    if snapshot.filtered:
        detail = "that a filter left"
    elif all(op.evidence == "name" for op in ops):
        detail = "with phases guessed from their names"
    if ops:
        help = "Every op of the step, also inside calls, loops and branches."
        yield KeyFigure("Ops", "count", len(ops), detail, help, "ops")


def _parameters(snapshot: Snapshot) -> Iterator[KeyFigure]:
    sized = [each for each in snapshot.variables if each.parameters is not None]
    if sized:
        trained = sum(each.parameters or 0 for each in sized if each.status == "updated")
        count = sum(each.parameters or 0 for each in sized)
        some = "all" if trained == count else format_value("large", trained) if trained else "none"
        help = "The elements of the model's weights and buffers, as far as their shapes are logged."
        yield KeyFigure("Parameters", "large", count, f"{some} of them trained", help, "layers")


def _hardware(snapshot: Snapshot) -> Iterator[KeyFigure]:
    models = list(dict.fromkeys(each.model for each in snapshot.devices if each.model))
    if ranks := snapshot.ranks:
        hosts, missing = {rank.host for rank in ranks} - {None}, len(snapshot.missing_ranks)
        notes = [f"on {counted(len(hosts), 'host')}" * bool(hosts)]
        notes.append(listed(models))
        notes.append(f"{missing:,} more have no trace" * bool(missing))
        detail = "; ".join(filter(None, notes)) or "processes of one job"
        help = "The processes of the job. An op's time is the mean of the ranks that run it."
        yield KeyFigure("Ranks", "count", len(ranks), detail, help, "ranks")
    elif names := [short_device(device.name) for device in snapshot.devices]:
        help = "The devices that the log names."
        detail = "; ".join(filter(None, [listed(names), listed(models)]))
        yield KeyFigure("Devices", "count", len(names), detail, help, "devices")
