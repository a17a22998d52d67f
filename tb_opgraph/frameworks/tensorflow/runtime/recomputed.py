"""The scopes that `tf.recompute_grad` runs again, from a profile alone.

net/block/dense/MatMul             forward, and no gradient has its scope
gradient_tape/net/head/MatMul      the backward pass has begun
dense_1/MatMul                     a namesake without the scopes around it, ...
gradient_tape/dense_1/MatMul       ... which has the gradients
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from tb_opgraph.frameworks.tensorflow.layers.scopes import join
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import Differentiated
from tb_opgraph.model.layer_paths import around, with_enclosing_layers


class Original(NamedTuple):
    scope: str | None
    # False: it is one of several inside that scope.
    is_exact: bool

    def of(self, inner: str) -> str | None:
        return join(self.scope, inner) if self.is_exact else self.scope


def recomputed_scopes(
    matched: MatchedOps, names: Mapping[int, str], gradients: Mapping[int, Differentiated]
) -> dict[str, Original]:
    """By the outermost scope of the ops that run again."""
    profile, ops = matched.profile, matched.ops
    if profile is None or not gradients:
        return {}
    events = np.flatnonzero(profile.step == 0)
    starts = np.full(len(ops), np.inf)
    np.minimum.at(starts, matched.op_of_label[profile.label[events]], profile.start_us[events])
    turn = min((starts[row] for row in gradients if ops[row].kind == "matmul"), default=np.inf)
    # Reads and constants do not wait for their turn.
    work = [row for row in names if row not in gradients and not ops[row].is_plumbing]
    early = with_enclosing_layers(
        {names[row].rpartition("/")[0] for row in work if starts[row] < turn}
    )
    differentiated = with_enclosing_layers({each.name for each in gradients.values()})
    roots = {names[row].partition("/")[0] for row in work if "/" in names[row]}
    nested = [scope for scope in early - differentiated if "/" in scope]
    return _originals(roots & differentiated - early, nested)


def _originals(late: Collection[str], undifferentiated: Collection[str]) -> dict[str, Original]:
    def family(scope: str) -> str:
        return scope.rpartition("/")[2].rstrip("0123456789_")

    families: dict[str, list[str]] = {}
    for scope in undifferentiated:
        families.setdefault(family(scope), []).append(scope)
    found = {}
    for scope in late:
        namesakes = families.get(family(scope), [])
        exact = [each for each in namesakes if each.endswith(f"/{scope}")]
        if namesakes := exact if len(exact) == 1 else namesakes:
            found[scope] = Original(around(namesakes), len(namesakes) == 1)
    if not found:
        return {}
    # A namesake can be missing from the profile, as when it was fused.
    somewhere = Original(around(each.scope for each in found.values()), False)
    return dict.fromkeys(late, somewhere) | found
