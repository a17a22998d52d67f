"""Flax NNX and Equinox hand a model to the compiled step as a bare list. These notes name it.

Nothing says which object a step was given. It is the one whose arrays have the arguments' shapes.
"""

import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from tb_opgraph.capture.notes.instances import instances_of
from tb_opgraph.frameworks.xla.jax.names import UniqueNames, argument_path, is_anonymous
from tb_opgraph.model.capture import LayerNote, VariableNote
from tb_opgraph.model.program import Program

_Path = tuple[str, ...]
_PLACE = re.compile(r"(.*)\[(\d+)\](\.\w+)?")


class _Leaf(NamedTuple):
    path: _Path
    # None for what is no array, such as an activation function.
    shape: tuple[int, ...] | None
    dtype: str
    is_parameter: bool


class ModuleTree(NamedTuple):
    """A model or an optimizer as plain data. It holds no array."""

    leaves: Sequence[_Leaf]
    # The name of each module's class, outer ones first.
    classes: Mapping[_Path, str]


def live_trees() -> list[ModuleTree]:
    """Of the outermost modules and optimizers of the process, and of an optimizer's model."""
    nnx, equinox = sys.modules.get("flax.nnx"), sys.modules.get("equinox")
    bases = [*([nnx.Module, nnx.Optimizer] if nnx else []), *([equinox.Module] if equinox else [])]
    found = instances_of(*bases) if bases else []
    inner = {id(each) for parent in found for each in _children(parent, tuple(bases))}
    trees = []
    for root in found:
        # One that a transformation has built may be half made, or hold values of a finished trace.
        with contextlib.suppress(Exception):
            if id(root) not in inner:
                is_equinox = equinox and isinstance(root, equinox.Module)
                trees.append(_equinox_tree(equinox, root) if is_equinox else _nnx_tree(nnx, root))
    return trees


def _children(parent: Any, bases: tuple[type, ...]) -> Iterator[Any]:
    """Only those of a module. What an optimizer holds may be passed by itself too."""
    pending = [*vars(parent).values()] if "Optimizer" not in type(parent).__name__ else []
    for _ in range(3):
        yield from (each for each in pending if isinstance(each, bases))
        lists = (each for each in pending if type(each) in (list, tuple, dict))
        pending = [
            part for each in lists for part in (each.values() if type(each) is dict else each)
        ]


def _nnx_tree(nnx: Any, root: Any) -> ModuleTree:
    leaves = [
        _leaf(path, jax.tree.leaves(each)[0], isinstance(each, nnx.Param))
        for path, each in nnx.graph.flatten(root)[1]
    ]
    modules = ((path, each) for path, each in nnx.iter_graph(root) if isinstance(each, nnx.Module))
    return _tree(leaves, modules)


def _equinox_tree(equinox: Any, root: Any) -> ModuleTree:
    def flatten(tree: Any, **options: Any) -> Iterator[tuple[_Path, Any]]:
        for keys, each in jax.tree_util.tree_flatten_with_path(tree, **options)[0]:
            yield tuple(argument_path(jax.tree_util.keystr(keys))[1:]), each

    def modules(path: _Path, module: Any) -> Iterator[tuple[_Path, Any]]:
        yield path, module
        for keys, each in flatten(module, is_leaf=lambda x: x is not module and is_module(x)):
            yield from modules(path + keys, each) if is_module(each) else ()

    def is_module(value: Any) -> bool:
        return isinstance(value, equinox.Module)

    leaves = [_leaf(path, each, equinox.is_inexact_array(each)) for path, each in flatten(root)]
    return _tree(leaves, modules((), root))


def _leaf(path: Sequence[object], value: Any, is_parameter: bool) -> _Leaf:
    shape = tuple(value.shape) if hasattr(value, "dtype") else None
    return _Leaf(_path(path), shape, str(getattr(value, "dtype", "")), is_parameter)


def _tree(leaves: Sequence[_Leaf], modules: Iterator[tuple[Sequence[object], Any]]) -> ModuleTree:
    classes = {_path(path): type(module).__name__ for path, module in modules}
    return ModuleTree(leaves, dict(sorted(classes.items(), key=lambda each: len(each[0]))))


def _path(keys: Sequence[object]) -> _Path:
    return tuple(str(key).replace("/", "_") for key in keys)


def module_notes(
    program: Program, trees: Sequence[ModuleTree]
) -> tuple[list[VariableNote], list[LayerNote]]:
    """The only model's attributes are the top layers. Several go by their arguments' names."""
    matched = [
        (name, places, tree)
        for name, places in _bare_lists(program).items()
        if (tree := _best_match(places, trees))
    ]
    is_alone = sum(any(leaf.is_parameter for leaf in tree.leaves) for *_, tree in matched) == 1
    names, variables, layers = UniqueNames(), [], []
    for name, places, tree in matched:
        argument = argument_path(name)[0]
        # An optimizer that holds its model is no layer around it.
        top = next(iter(tree.classes), ())
        scope = tree.classes[top] if "donate/" in argument else argument.rpartition("/")[2]
        root = () if is_alone or not tree.classes else (names.unique(scope),)
        paths = {path: "/".join((*root, *path[len(top) :])) for path in tree.classes}
        layers += [
            LayerNote(paths[path], kind) for path, kind in tree.classes.items() if paths[path]
        ]
        for index, leaf in enumerate(tree.leaves):
            if leaf.shape is None:
                continue
            around = (leaf.path[:end] for end in range(len(leaf.path), -1, -1))
            owner = next((each for each in around if each in paths), None)
            parts = (
                (argument, *leaf.path)
                if owner is None
                else (paths[owner], *leaf.path[len(owner) :])
            )
            variables.append(
                VariableNote(
                    names.unique("/".join(filter(None, parts))),
                    places[index][0] if index in places else None,
                    dtype=leaf.dtype,
                    shape=leaf.shape,
                    layer=None if owner is None else paths[owner] or None,
                    is_parameter=leaf.is_parameter,
                )
            )
    return variables, layers


# By its place in the list: an argument's name, and its shape on all devices together.
_Places = dict[int, tuple[str, tuple[int, ...]]]


def _bare_lists(program: Program) -> dict[str, _Places]:
    lists: defaultdict[str, _Places] = defaultdict(dict)
    for each in sorted(program.entry.instructions, key=lambda each: each.index):
        name = each.op.name if each.op and each.opcode == "parameter" else ""
        if is_anonymous(name) and (place := _PLACE.fullmatch(name)):
            lists[place[1]][int(place[2])] = name, each.whole_shape
    return lists


def _best_match(places: _Places, trees: Sequence[ModuleTree]) -> ModuleTree | None:
    """JAX leaves out what the step does not use, and Equinox puts further arguments behind."""

    def fits(leaf: _Leaf, shape: tuple[int, ...]) -> bool:
        # A random key is an array of two numbers.
        return leaf.shape == shape or (leaf.dtype.startswith("key") and leaf.shape == shape[:-1])

    def score(tree: ModuleTree) -> tuple[int, int]:
        pairs = [(leaf, places[n][1]) for n, leaf in enumerate(tree.leaves) if n in places]
        is_match = all(fits(*each) for each in pairs)
        return len(pairs) * is_match, -len(tree.leaves)

    best = max(trees, key=score, default=None)
    if best is None or not (count := score(best)[0]):
        return None
    may_go_on = "'rest'" in next(iter(places.values()))[0]
    return best if count == len(places) or (may_go_on and count > 1) else None
