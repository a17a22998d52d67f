"""Layers that hold much for little compute, and what recomputing each would do to the peak."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from tb_opgraph.analysis.memory.purposes import Purposes
from tb_opgraph.analysis.memory.usage import Usage
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.layer_results import layer_results
from tb_opgraph.model.memory import Bytes, LayerMemory, Lifetimes, Recomputation, size_in_bytes
from tb_opgraph.model.snapshot import Snapshot

# Of the peak. Less is not worth a change to the model.
_LEAST_SAVING = 0.05
# A forward pass is about a third of a step, so an average layer has three times as large a share
# of what is held as of the step. A layer is cheap if it beats that.
_HELD_PER_COST = 3.5
_CANDIDATES, _SUGGESTIONS = 50, 3


def find_recomputations(
    snapshot: Snapshot,
    lifetimes: Lifetimes,
    usage: Usage,
    purposes: Purposes,
    layers: Mapping[str, LayerMemory],
    total: Bytes,
) -> list[Recomputation]:
    peak = int(total.max())
    held = {name: layer.held_for_backward_bytes for name, layer in layers.items()}
    large = [name for name, size in held.items() if name and size >= _LEAST_SAVING * peak]
    forward, whole = _forward_costs(snapshot) if large else (Counter(), 0.0)
    if not whole:
        return []
    results = layer_results(snapshot)
    found = []
    for name in sorted(large, key=lambda each: -held[each])[:_CANDIDATES]:
        inside = [f"{layer}/".startswith(f"{name}/") for layer in purposes.layers]
        blocks = purposes.is_in("held") & np.array(inside, np.bool_)[lifetimes.tensor]
        # The next layer holds this one's result anyway.
        result = (
            size_in_bytes(results[name].dtype, results[name].shape) if name in results else None
        )
        freed = held[name] - (result or int(lifetimes.size_bytes[blocks].max()))
        # All is back once the backward pass reaches the layer.
        lowered = total.copy()
        lowered[usage.first[blocks].max() : usage.last[blocks].min()] -= freed
        saves, share = peak - int(lowered.max()), forward[name] / whole
        if saves >= _LEAST_SAVING * peak and freed / held[""] >= _HELD_PER_COST * share:
            time_us = forward[name] / len(snapshot.steps) if snapshot.steps else None
            found.append(Recomputation(name, held[name], saves, time_us, share))
    chosen: list[Recomputation] = []
    for each in sorted(found, key=lambda each: (-each.saves_bytes, each.step_share, each.layer)):
        if not any(_overlap(each.layer, other.layer) for other in chosen):
            chosen.append(each)
    return chosen[:_SUGGESTIONS]


def _overlap(first: str, second: str) -> bool:
    return first in enclosing_layers(second) or second in enclosing_layers(first)


def _forward_costs(snapshot: Snapshot) -> tuple[Mapping[str, float], float]:
    """Of each layer's forward pass, and of the whole step: op time, or else FLOPs."""
    own: dict[str | None, float] = {}
    whole = 0.0
    for op in snapshot.ops:
        cost = (op.timing.self_us if op.timing else 0) if snapshot.steps else op.step_flops or 0
        if cost and op.phase != "input":
            whole += cost
            if op.phase == "forward":
                own[op.layer] = own.get(op.layer, 0.0) + cost
    costs: Counter[str] = Counter()
    for layer, cost in own.items():
        costs.update(dict.fromkeys(enclosing_layers(layer), cost))
    return costs, whole
