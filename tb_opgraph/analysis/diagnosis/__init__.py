"""Why a step is slow, and what each fix would save. A new cause is one function, listed here."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tb_opgraph.analysis.diagnosis import (
    accelerator,
    communication,
    embeddings,
    frozen,
    fusion,
    idling,
    precision,
    profiling,
    wasted_work,
)
from tb_opgraph.analysis.diagnosis.evidence import NOTABLE_SHARE, Evidence, Proposal
from tb_opgraph.analysis.replay import Change, Replay
from tb_opgraph.analysis.step_time import recurring
from tb_opgraph.model.finding import Finding

_LITTLE_GAIN = " As the step was profiled, a fix for this alone would save less than a tenth of it."

# Where two fixes save about the same time, the earlier one names the cause more exactly.
_RULES: Sequence[Callable[[Evidence], Iterable[Proposal]]] = (
    communication.straggler,
    idling.input_bound,
    idling.traced_again,
    accelerator.runtime_stall,
    wasted_work.python_op,
    accelerator.transfer_bound,
    accelerator.host_sync,
    idling.host_bound,
    communication.communication_bound,
    embeddings.dense_embedding_update,
    wasted_work.float64,
    wasted_work.eager_overhead,
    wasted_work.small_ops,
    frozen.frozen_prefix,
    precision.float32_matmuls,
    fusion.unfused_attention,
    fusion.unfused_optimizer,
    fusion.layout_conversions,
    fusion.unfused_ops,
)


def diagnose(evidence: Evidence) -> list[Finding]:
    """The findings about speed, the largest saving first, then what distorted the profile."""
    least_us = NOTABLE_SHARE * evidence.time.step_us
    large = (each for rule in _RULES for each in rule(evidence) if each.at_most_us >= least_us > 0)
    fixed = (each._replace(fix=each.fix or evidence.fix(each.code, each.variant)) for each in large)
    # What has no fix for this job is no fault of it.
    proposals = [each for each in fixed if each.fix]
    savings = sorted(_savings(evidence, proposals, least_us), key=lambda pair: -pair[1])
    told = [each for each, _ in savings]
    others = (each for each in proposals if all(each is not known for known in told))
    unknown = [(each, None) for each in others if each.change is None or each.is_evident]
    causes = [
        Finding(
            each.code,
            each.message + _LITTLE_GAIN * (us is None and bool(each.change and not each.ranks)),
            each.fix,
            ops=tuple(op.name for op in each.ops),
            saves_us=us and round(us, 1),
            ranks=tuple(each.ranks),
        )
        for each, us in (*savings, *unknown)
    ]
    return [*causes, *(finding for rule in profiling.RULES for finding in rule(evidence))]


def _savings(
    evidence: Evidence, proposals: Sequence[Proposal], least_us: float
) -> Iterator[tuple[Proposal, float]]:
    """A fix saves its time whether or not those before it are applied, so the savings add up."""
    changes = [(each, each.change) for each in proposals if each.change is not None]
    if not changes or (graph := evidence.snapshot.deferred_graph) is None:
        return
    replay = Replay(graph(), evidence.time.of(lambda _: True))
    left = [
        (each, change, min(recurring(replay.saved_us([change])), each.at_most_us))
        for each, change in changes
    ]
    applied: list[Change] = []
    saved_us = 0.0

    def is_worth(proposal: Proposal, us: float) -> bool:
        return us >= (1 if proposal.is_evident and proposal.ranks else least_us)

    while left := [each for each in left if is_worth(each[0], each[2])]:
        nearly_best = max(us for *_, us in left) - least_us / 2
        # What holds up a few ranks is no cause on all of them, so it goes first.
        chosen = next(n for n, each in enumerate(left) if each[2] >= nearly_best or each[0].ranks)
        proposal, change, us = left.pop(chosen)
        yield proposal, us
        applied.append(change)
        saved_us += us
        left = [
            (each, other, min(alone, recurring(replay.saved_us([*applied, other])) - saved_us))
            for each, other, alone in left
        ]
