"""Why a step is slow, and what each fix would save. A new cause is one function, listed here."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tb_opgraph.analysis.diagnosis import embeddings, idling, wasted_work
from tb_opgraph.analysis.diagnosis.advice import Advice
from tb_opgraph.analysis.diagnosis.step_time import Saving, StepTime
from tb_opgraph.analysis.step_parts import Stretches
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.finding import Finding
from tb_opgraph.model.snapshot import Snapshot, has_finding
from tb_opgraph.model.wording import rough_time

# Less than this share of a step is not worth a change, and is within what an estimate is off by.
_NOTABLE_SHARE = 0.1
# Two clocks can differ by less than this share on a machine that has other work.
_DISTORTING_SHARE = 0.25
# A profile that holds less than this share of the clocked step lacks more than such noise.
_EXPLAINING_SHARE = 0.6
# A shorter gap is one turn of another process on a core.
_SHORTEST_GAP_US = 3000.0

_RULES: Sequence[Callable[[StepTime], Iterable[Saving]]] = (
    idling.input_bound,
    idling.host_bound,
    idling.traced_again,
    idling.transfer_bound,
    idling.communication_bound,
    wasted_work.python_op,
    wasted_work.float64,
    wasted_work.eager_overhead,
    wasted_work.small_ops,
    embeddings.dense_embedding_update,
)


def diagnose(
    snapshot: Snapshot, stretches: Stretches, advice: Advice, notes: CaptureNotes
) -> list[Finding]:
    """The findings about speed, the largest saving first, then what the profiler added."""
    if has_finding(snapshot, "steps_without_kernels"):
        return []  # the accelerator only looks idle
    time = StepTime(snapshot, stretches, advice, notes)
    savings = [saving for rule in _RULES for saving in rule(time)]
    causes = [
        Finding(
            saving.code,
            saving.message,
            advice.fixes[saving.code],
            ops=tuple(op.name for op in saving.ops),
            saves_us=round(float(min(saving.us, time.step_us)), 1),
        )
        for saving in sorted(savings, key=lambda saving: -saving.us)
        if saving.us >= _NOTABLE_SHARE * time.step_us > 0
    ]
    return [*causes, *_profiler_overhead(time), *_unexplained_time(time)]


def _unexplained_time(time: StepTime) -> Iterator[Finding]:
    explained = max(time.profiled_us, sum((time.snapshot.step_parts or {}).values()))
    if explained < min(_EXPLAINING_SHARE * time.step_us, time.step_us - _SHORTEST_GAP_US):
        yield Finding(
            "timed_steps_faster",
            f"The profiled steps took {rough_time(explained)}, and later ones "
            f"{rough_time(time.step_us)}. A slow loader does that once its queue of batches has "
            "run empty, and so does a machine that got other work.",
            "Time later steps: give Callback or record the argument skip=100.",
            "info",
        )


def _profiler_overhead(time: StepTime) -> Iterator[Finding]:
    if time.added_us < _DISTORTING_SHARE * time.step_us or not time.added_us:
        return
    is_clocked = time.snapshot.unprofiled_step_us is not None
    yield Finding(
        "profiler_overhead",
        f"The profiler added {'' if is_clocked else 'an estimated '}{rough_time(time.added_us)} to "
        f"a step of {rough_time(time.step_us)}. That is in the times of small ops and of the "
        "framework, and not in the savings.",
        "Judge a change by the plain clock"
        + (", as comparisons do." if is_clocked else " that a capture logs."),
        "info",
    )
