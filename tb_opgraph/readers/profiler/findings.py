"""What a user should know about how a profile was recorded."""

from collections.abc import Iterator, Mapping

from tb_opgraph.model.finding import Finding
from tb_opgraph.model.kinds import Framework
from tb_opgraph.model.trace import Label
from tb_opgraph.readers.findings import no_kernel_times, unread_device
from tb_opgraph.readers.profiler.events import Events
from tb_opgraph.readers.profiler.host import HostWork
from tb_opgraph.readers.profiler.labels import is_cluster
from tb_opgraph.readers.profiler.recording import PS_PER_US, Recording
from tb_opgraph.readers.profiler.steps import HostSteps
from tb_opgraph.readers.xla.op_types import UNNAMED_INSTRUCTION

_NOTABLE_SHARE = 0.05
_SEE_HANDED_OFF_WORK = {
    "tensorflow": "To see their full times, profile with jit_compile=False.",
    "jax": "Judge these ops by the times just listed, and not by their self time.",
}

EMPTY_PROFILE = Finding(
    "empty_profile",
    "The profile holds no op: nothing ran while it was recorded, or its host tracer was off.",
    "Start the profiler before the steps and stop it after them, with host_tracer_level at 2. "
    "In JAX, wait for the last step with jax.block_until_ready before you stop it.",
)


def findings_of(
    recording: Recording, host: HostWork, events: Events, steps: HostSteps, framework: Framework
) -> Iterator[Finding]:
    if recording.accelerators and not any(len(plane.type) for plane in recording.accelerators):
        yield no_kernel_times(framework)
    if recording.unread_devices:
        yield unread_device(recording.unread_devices)
    for error in recording.errors:
        yield Finding(
            "profiler_error",
            f"The profiler reported: {error}",
            "Times may be missing. Remove the cause and profile again.",
        )
    for warning in recording.warnings:
        yield Finding(
            "dropped_events",
            f"The profiler warned: {warning}",
            "Times are too low by what it dropped. Profile fewer steps, which its buffer can hold.",
        )
    if steps.outside_share >= _NOTABLE_SHARE:
        yield Finding(
            "work_between_steps",
            f"{steps.outside_share:.0%} of the op time is in functions that ran between steps, "
            "such as validation. It counts to the step before it, but not to its wall time.",
            "Use the median of the steps, or profile a range of training steps only.",
            "info",
        )
    if steps.batches > 1:
        yield Finding(
            "several_batches_per_step",
            f"Every gradient op ran a multiple of {steps.batches} times in each step, as with "
            f"steps_per_execution={steps.batches}. Figures per step cover all of these batches.",
            "For figures per batch, profile with steps_per_execution=1.",
            "info",
        )
    yield from _untimed_clusters(events, has_programs=bool(recording.programs))
    yield from _unnamed_instructions(events, framework)
    yield from _handed_off_work(events, host.unrecorded, len(steps.start), framework)


def _untimed_clusters(events: Events, has_programs: bool) -> Iterator[Finding]:
    opened = {label.function for label in events.labels_where(lambda label: label.kernel)}
    closed = [
        label.name
        for label in events.labels_where(is_cluster)
        if label.function not in opened
        and not label.in_dataset
        and (has_programs or not label.type.endswith("PartitionedCall"))
    ]
    if closed:
        yield Finding(
            "xla_cluster_only",
            "XLA compiled these ops into one program, and the profile times only the whole of it.",
            "Profile with a newer TensorFlow (2.15 times no XLA instruction on a CPU), or with "
            "jit_compile=False.",
            ops=tuple(dict.fromkeys(closed)),
        )


def _unnamed_instructions(events: Events, framework: Framework) -> Iterator[Finding]:
    def is_unnamed(label: Label) -> bool:
        return label.type == UNNAMED_INSTRUCTION and label.kind != "launch"

    names = [label.name for label in events.labels_where(is_unnamed)]
    if not names:
        return
    unnamed = events.own[events.where(is_unnamed)].sum()
    total = events.own[events.where(lambda x: x.kernel and x.kind != "launch")].sum()
    if unnamed > _NOTABLE_SHARE * total:
        yield Finding(
            "xla_unnamed_time",
            f"{unnamed / total:.0%} of the compiled time is on XLA instructions that the profile "
            "ties to no op. They are listed under their own names.",
            "Open the .xplane.pb file, which holds the compiled program; a trace.json.gz does not."
            + ("" if framework == "jax" else " Or profile with jit_compile=False."),
            ops=tuple(dict.fromkeys(names)),
        )


def _handed_off_work(
    events: Events, unrecorded: Mapping[str, float], step_count: int, framework: Framework
) -> Iterator[Finding]:
    if not unrecorded:
        return
    recorded = events.own[events.where(lambda label: label.kernel)].sum()
    names = [name for name, gap in unrecorded.items() if gap > _NOTABLE_SHARE * recorded]
    if names:
        names.sort(key=lambda name: -unrecorded[name])
        gaps = (f"{name} {unrecorded[name] / step_count / PS_PER_US:,.0f} µs" for name in names)
        yield Finding(
            "xla_handed_off_work",
            "These ops hand their work to a thread pool, where the profiler does not follow it. "
            "Their self time counts only the moments in which no other op ran, so it can be too "
            "low. Per step, they took this long from handing off to their result: "
            f"{', '.join(gaps)}.",
            _SEE_HANDED_OFF_WORK[framework],
            "info",
            ops=tuple(names),
        )
