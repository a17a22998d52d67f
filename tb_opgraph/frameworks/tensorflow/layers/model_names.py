"""From the scope of a Keras layer to the name that the model gives it.

TensorFlow numbers a scope whose name is taken, and Keras takes names in two ways:

    the model calls                 dense      dense again   dense_1
    Keras 2, and 3.16 and later     dense      dense_1       dense_1_1
    Keras 3.0 to 3.15               dense_1    dense_3       dense_1_2

The older Keras 3 opens each scope twice, and leaves the first one empty.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from msgspec import Struct, field

from tb_opgraph.frameworks.tensorflow.layers.scopes import join
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.layer_paths import unnumbered, with_enclosing_layers
from tb_opgraph.model.snapshot import KerasLayer


class ModelTree(Struct):
    """The model's own layers, where the log has them."""

    # By path: how often the layer around it calls it, if that is known.
    calls: Mapping[str, int | None] = field(default_factory=dict)
    # Keras' JSON lacks the layers inside a layer that is no model.
    is_complete: bool = False
    # From the JSON, with their edges.
    keras_layers: Sequence[KerasLayer] = ()


def model_tree(notes: CaptureNotes | None, keras_layers: Sequence[KerasLayer]) -> ModelTree:
    if notes is not None and notes.layers:
        return ModelTree({layer.path: layer.calls for layer in notes.layers}, is_complete=True)
    return ModelTree({layer.path: layer.calls for layer in keras_layers}, False, keras_layers)


class Renaming(Struct):
    # By scope.
    paths: dict[str, str] = field(default_factory=dict)
    # The layers whose names rest on the pattern of the numbers alone.
    guessed: dict[str, None] = field(default_factory=dict)


class Scopes(Struct):
    """The layers of a step as its op names give them."""

    all: Iterable[str]
    # Those with a variable that no other scope reads first, so each is a layer of its own.
    owners: Collection[str]
    # Those with a variable, a matmul or a convolution.
    weighted: Collection[str]
    # A capture saw these as the ops ran eagerly, where nothing is numbered.
    real: Collection[str]


def model_names(scopes: Scopes, tree: ModelTree) -> Renaming:
    return _Renamer(scopes, tree).rename()


def _last(path: str) -> str:
    return path.rpartition("/")[2]


def _with_outer(paths: Iterable[str]) -> set[str]:
    return with_enclosing_layers(paths) - {""}


class _Renamer:
    def __init__(self, scopes: Scopes, tree: ModelTree) -> None:
        self._owners, self._real = _with_outer(scopes.owners), _with_outer(scopes.real)
        paths = sorted(_with_outer(scopes.all))
        # The last names of the scopes in each scope, by the name without its number.
        self._families: dict[tuple[str, str], list[str]] = {}
        for path in paths:
            outer, _, name = path.rpartition("/")
            self._families.setdefault((outer, unnumbered(name)), []).append(name)
        self._paths = dict.fromkeys(paths)
        names = {each for path in paths for each in (_last(path), unnumbered(_last(path)))}
        # Keras' JSON can be that of another model in the same run.
        fits = tree.is_complete or not names.isdisjoint(tree.calls)
        self._tree = tree if fits else ModelTree()
        self._calls_by_name = {_last(path): calls for path, calls in self._tree.calls.items()}
        self._opens_twice = (
            self._mostly_numbered()
            if self._tree.calls
            else self._looks_opened_twice(scopes.weighted)
        )
        self._result = Renaming()

    def _mostly_numbered(self) -> bool:
        known = self._calls_by_name
        names = {_last(path) for path in self._paths if path not in self._real}
        as_named = {
            n for n in names if n in known and (n == unnumbered(n) or unnumbered(n) not in known)
        }
        numbered = {unnumbered(name) for name in names if name not in known} & known.keys()
        return len(numbered - as_named) > len(as_named)

    def _looks_opened_twice(self, weighted: Collection[str]) -> bool:
        """Without the model's names, the layers with weights must fit the pattern.

        A few scopes of the user's may stand beside or around a whole model that does.
        """
        scopes = _with_outer(path for path in weighted if "loss" not in path.partition("/")[0])
        numbered = {path for path in scopes - self._real if path != unnumbered(path)}
        if len(numbered) < 2 or not all(map(self._fits_opened_twice, numbered)):
            return False
        plain = scopes - self._real - numbered
        has_model = any(path.rpartition("/")[0] in numbered for path in numbered)
        return not plain or (has_model and len(numbered) > 2 * len(plain))

    @cached_property
    def _fitting_families(self) -> set[tuple[str, str]]:
        """Each call takes two numbers, so `fc_1` beside `fc` or `fc_2` are names of the user's."""
        fitting = set()
        for (outer, base), family in self._families.items():
            if base not in family:
                numbers = sorted(int(member.rpartition("_")[2][:9]) for member in family)
                # `dense` starts later only if the layer `dense_1` has taken its first number.
                is_displaced = base != unnumbered(base) or (outer, f"{base}_1") in self._families
                if (numbers[0] == 1 or is_displaced) and all(
                    b - a > 1 for a, b in pairwise(numbers)
                ):
                    fitting.add((outer, base))
        return fitting

    def _fits_opened_twice(self, path: str) -> bool:
        outer, _, name = path.rpartition("/")
        return (outer, unnumbered(name)) in self._fitting_families

    def rename(self) -> Renaming:
        renamed = self._result.paths
        for path in self._paths:
            outer, _, name = path.rpartition("/")
            real_outer = renamed.get(outer, "")
            is_numbered = name != unnumbered(name) and path not in self._real
            if is_numbered and self._has_added_number(path, real_outer):
                name = unnumbered(name)
            renamed[path] = join(real_outer, name) or ""
        return self._result

    def _has_added_number(self, path: str, real_outer: str) -> bool:
        outer, _, name = path.rpartition("/")
        base = unnumbered(name)
        calls = self._calls_of((name, base), real_outer)
        if not calls:
            return self._has_number_by_pattern(path, real_outer)
        if base not in calls or self._opens_twice:
            return base in calls
        if name not in calls:
            return not self._owners.issuperset([path, join(outer, base) or ""])
        # Both are layers. If `dense_1_1` is there too, the real `dense_1` has had to make way.
        later = [n for n in self._families.get((outer, name), ()) if n not in self._calls_by_name]
        if path in self._owners or not later:
            return False
        own_calls = calls[name]
        if own_calls is None:
            self._doubt(real_outer, name)
        return own_calls is not None and len(later) >= own_calls

    def _has_number_by_pattern(self, path: str, real_outer: str) -> bool:
        """For a scope that the model's names do not explain."""
        if self._tree.is_complete:
            return False
        if self._opens_twice and self._fits_opened_twice(path):
            if not self._tree.calls:
                self._doubt(real_outer, unnumbered(_last(path)))
            return True
        # Between `relu` and `relu_1_1`, `relu_1` may be either's second call.
        if path not in self._owners and {unnumbered(path), f"{path}_1"} <= self._paths.keys():
            self._doubt(real_outer, _last(path))
        return False

    def _doubt(self, real_outer: str, name: str) -> None:
        self._result.guessed[join(real_outer, name) or ""] = None

    def _calls_of(self, names: Sequence[str], real_outer: str) -> dict[str, int | None]:
        """Those of the names that are layers. A model can call one that another layer holds."""
        known = self._tree.calls
        inside = {n: known[path] for n in names if (path := join(real_outer, n) or "") in known}
        if inside or not self._tree.is_complete:
            return inside
        return {n: self._calls_by_name[n] for n in names if n in self._calls_by_name}
