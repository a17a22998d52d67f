"""Layers before the first trained one, which give the same result for an example in each epoch."""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from tb_opgraph.analysis.diagnosis.evidence import Evidence, Proposal, located
from tb_opgraph.analysis.replay import Change
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.snapshot import Op

_LARGEST_METRIC_BYTES = 1024


def frozen_prefix(evidence: Evidence) -> Iterator[Proposal]:
    snapshot, phases = evidence.snapshot, evidence.snapshot.phases
    if evidence.setup.has_random_input or not phases.among("backward").any():
        return
    sequence, is_product = evidence.sequence, snapshot.kinds.among("matmul")
    in_passes = sequence.order[phases.among("forward", "backward")[sequence.order]].tolist()
    runs = [(phase, list(run)) for phase, run in groupby(in_passes, phases.__getitem__)]
    passes = [run for phase, run in runs if phase == "forward" and is_product[run].any()]
    # The first layer of most models is trained, which spares the search for all pairs.
    first = [snapshot.ops[row].name for run in passes[:1] for row in run if is_product[row]][:1]
    gradients = [snapshot.ops[row] for row in rows_where(is_product & phases.among("backward"))]
    ran = [op for op in gradients if op.timing or op.fused_into]
    if not first or any(op.forward_op == first[0] for op in ran):
        return
    # Where a gradient's forward op is not known, that may be any of them.
    if any(op.forward_op is None and not op.recomputed_share for op in ran):
        return
    trained = sequence.is_differentiated
    prefixes = [list(takewhile(lambda row: not trained[row], run)) for run in passes]
    counts = {int(is_product[prefix].sum()) for prefix in prefixes}
    # A GAN runs its generator without gradients in one pass, and trains it in the next.
    if len(counts) > 1 or counts == {0} or not any(trained[run].any() for run in passes):
        return
    rows = [row for prefix in prefixes for row in prefix]
    ops = evidence.ops_at(rows)
    if _is_augmented(evidence, rows) or _are_trained(evidence, ops):
        return
    factors = sequence.factors((row, 0.0) for row in rows)
    taken = evidence.compute_us(list(factors))
    last = next(op for op in reversed(ops) if op.kind == "matmul")
    count = counts.pop()
    message = (
        f"The step spends {evidence.of_the_step(taken)} on frozen layers before the first one "
        f"that it trains. They run the model's first "
    )
    message += (
        f"{count:,} matmuls or convolutions, the last of them"
        if count > 1
        else "matmul or convolution,"
    )
    message += f" in {last.layer or located(last)}."
    yield Proposal("frozen_prefix", Change(factors), taken, message, ops)


def _is_augmented(evidence: Evidence, prefix: Sequence[int]) -> bool:
    """By random numbers in the input, or before the prefix ends, that are not dropout's."""
    snapshot, inside = evidence.snapshot, set(prefix)
    for row in rows_where(evidence.sequence.families.among("random")):
        op = snapshot.ops[row]
        if (
            op.timing
            and (op.phase == "input" or row in inside)
            and "dropout" not in op.name.lower()
        ):
            return True
    return False


def _are_trained(evidence: Evidence, prefix: Sequence[Op]) -> bool:
    """As when a network also runs without gradients, or is a moving average of the trained one."""
    layers = {op.layer for op in prefix if op.kind == "matmul"} - {None}
    for op in evidence.snapshot.ops:
        if op.timing and op.phase not in ("input", "forward"):
            # A plain trace does not say whose tensor is written. A metric's is small.
            is_large = op.bytes_moved is None or op.bytes_moved > _LARGEST_METRIC_BYTES
            writes = op.phase == "other" and is_large and evidence.advice.is_in_place(op.type)
            if op.layer in layers or (writes and op.parent is None):
                return True
    return False
