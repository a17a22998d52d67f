"""The variables behind a step's handles, and those of its models that it never touches."""

import contextlib
import gc
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tb_opgraph.capture import tf_private

# Graphs number a scope that is opened twice.
_SCOPE_NUMBER = re.compile(r"_\d+$")


@dataclass(slots=True)
class SeenVariable:
    name: str
    trainable: bool
    spec: tf.TensorSpec
    # The second or a later copy of a mirrored variable.
    is_replica: bool = False


@dataclass(frozen=True, slots=True)
class _Owner:
    """A model, a layer or a module."""

    name: str
    # Ids of handles.
    variables: frozenset[int]
    frozen: frozenset[int]


def find_variables(handles: Collection[int], scopes: Iterable[str]) -> dict[int, SeenVariable]:
    """By the id of the handle, in the order of creation. `scopes` are the step's name scopes.

    A handle does not lead back to its variable, so this looks through the objects that are alive.
    """
    if not handles:
        return {}
    variables, modules = _live_objects()
    owners = _owners_that_ran(modules, frozenset(handles), scopes)
    wanted = set(handles).union(*(owner.variables for owner in owners))
    frozen = set[int]().union(*(owner.frozen for owner in owners))
    found: dict[int, SeenVariable] = {}
    # What wraps a variable knows better: Keras 3 keeps the path and the trainability there.
    for variable in sorted(variables, key=_authority):
        for index, plain in enumerate(tf_private.replicas_of(variable)):
            handle = tf_private.handle_id(plain)
            if handle is not None and handle in wanted:
                name = getattr(variable, "path", None) or variable.name.rpartition(":")[0]
                found[handle] = SeenVariable(
                    f"{name}/replica_{index}" if index else name,
                    _can_train(variable, plain.dtype) and handle not in frozen,
                    tf.TensorSpec(plain.shape, plain.dtype),
                    is_replica=index > 0,
                )
    return dict(sorted(found.items()))


def _can_train(variable: Any, dtype: tf.DType) -> bool:
    """Counters are often left marked as trainable, which no integer is."""
    return bool(variable.trainable and (dtype.is_floating or dtype.is_complex))


def _authority(variable: Any) -> tuple[bool, int]:
    return not isinstance(variable, tf.Variable), len(tf_private.replicas_of(variable))


def _live_objects() -> tuple[list[Any], list[Any]]:
    everything = gc.get_objects()
    # By type, because isinstance runs the code of proxies.
    kinds = set(map(type, everything))
    variable_kinds = {
        kind
        for kind in kinds
        if issubclass(kind, tf.Variable) or _is_keras(kind, "Variable", "KerasVariable")
    }
    module_kinds = {k for k in kinds if issubclass(k, tf.Module) or _is_keras(k, "Layer")}
    return (
        [item for item in everything if type(item) in variable_kinds],
        [item for item in everything if type(item) in module_kinds],
    )


def _is_keras(kind: type, *names: str) -> bool:
    return any(base.__name__ in names and "keras" in str(base.__module__) for base in kind.__mro__)


def _handles(variables: Iterable[Any]) -> frozenset[int]:
    ids = (tf_private.handle_id(plain) for v in variables for plain in tf_private.replicas_of(v))
    return frozenset(handle for handle in ids if handle is not None)


def _owner(module: Any) -> _Owner | None:
    # A model that is not built yet, or a module that holds what cannot be walked, raises.
    with contextlib.suppress(Exception):
        if not _is_keras(type(module), "Layer"):
            return _Owner(module.name, _handles(module.variables), frozenset())
        variables = _handles(module.weights)
        # Keras 2 freezes a layer and leaves its variables marked as trainable.
        return _Owner(module.name, variables, variables - _handles(module.trainable_weights))
    return None


def _owners_that_ran(
    modules: Sequence[Any], used: frozenset[int], scopes: Iterable[str]
) -> list[_Owner]:
    """Leaves out an owner that only shares layers with one that ran, like an earlier fold's."""
    by_used: dict[frozenset[int], list[_Owner]] = {}
    for owner in filter(None, map(_owner, modules)):
        if shared := owner.variables & used:
            by_used.setdefault(shared, []).append(owner)
    names = {name for scope in scopes for name in (scope, _SCOPE_NUMBER.sub("", scope))}
    widest: list[frozenset[int]] = []
    for shared in sorted(by_used, key=len, reverse=True):
        if not any(shared < wider for wider in widest):
            widest.append(shared)
    ran = []
    for shared in widest:
        rivals = by_used[shared]
        named = [owner for owner in rivals if owner.name in names]
        ran += named or [min(rivals, key=lambda owner: len(owner.variables))]
    return ran
