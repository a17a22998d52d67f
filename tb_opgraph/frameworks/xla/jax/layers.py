"""The layer of each op: by its scopes, or where there are none, by the weights it reads."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise, takewhile

from tb_opgraph.frameworks.xla.arguments import Phases, element_count, readers_of
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.jax.names import argument_path, is_anonymous, scope_of
from tb_opgraph.frameworks.xla.jax.product_pairs import is_heavy
from tb_opgraph.frameworks.xla.jax.weight_layers import layers_by_weights
from tb_opgraph.model.capture import LayerNote, VariableNote
from tb_opgraph.model.layer_paths import enclosing_layers

# Equinox opens a scope for each class, so all its Linear layers would be one.
_CLASS_SCOPE = "eqx."
_STACKS = ("parameter", "dynamic-update-slice")


def assign_layers(
    nodes: Sequence[ProgramNode],
    phases: Phases,
    pairs: Mapping[ProgramNode, ProgramNode],
    weights: Sequence[ProgramNode],
    noted: Mapping[ProgramNode, VariableNote],
    known: Sequence[LayerNote],
) -> dict[ProgramNode, str]:
    """Of the weights and of the forward and backward ops. A capture saw the `known` layers."""
    in_model = [node for node in nodes if phases.get(node) in ("forward", "backward")]
    scopes = _scopes(in_model, weights, known)
    owners = {each: noted[each].layer or "" for each in weights if each in noted}
    by_path = _layers_of_paths([each for each in weights if each not in noted]) | owners
    readers = readers_of(weights, in_model)
    heavy = [n for each in readers.values() for n in each if is_heavy(n)] or in_model
    named = {node: scope for node, scope in scopes.items() if _CLASS_SCOPE not in scope}
    is_module = any(noted[each].is_parameter for each in owners)
    if not by_path or (not is_module and any(n in named and is_heavy(n) for n in heavy)):
        layers = dict(scopes)
        for weight, found in readers.items():
            layers[weight] = owners.get(weight, next(filter(None, map(scopes.get, found)), ""))
    else:
        # An op that reads several weights goes with the largest.
        read = {n: by_path[w] for w in sorted(by_path, key=element_count) for n in readers[w]}
        found_layers = layers_by_weights(in_model, phases, pairs, read) | by_path
        layers = named | found_layers if is_module else found_layers | named
    _place_loops(in_model, layers)
    return {node: layer for node, layer in layers.items() if layer}


def _scopes(
    nodes: Sequence[ProgramNode], weights: Sequence[ProgramNode], known: Sequence[LayerNote]
) -> dict[ProgramNode, str]:
    paths = _paths_by_ending(known)
    keys = [argument_path(weight.name) for weight in weights]
    modules = {key for path in keys for key in path}
    nested = {outer for path in keys for outer, inner in pairwise(path) if outer == inner}

    @cache
    def real_path(scope: str) -> str:
        """Keras opens no scope for the model that is trained: "dense" is "net/dense".

        Flax opens one more for each method: "embed.attend", and "attn/attn" for `super()`.
        """
        if (outer := next((e for e in enclosing_layers(scope) if e in paths), None)) is not None:
            return paths[outer] + scope[len(outer) :]
        parts: list[str] = []
        for part in scope.split("/"):
            module = part.partition(".")[0]
            is_again = parts[-1:] == [module] and (module != part or module in modules - nested)
            if not is_again:
                parts.append(module if module in modules and part not in modules else part)
        return "/".join(parts)

    return {node: real_path(scope) for node in nodes if (scope := scope_of(node.name))}


def _paths_by_ending(known: Sequence[LayerNote]) -> dict[str, str]:
    """Each layer by its path without the model's name, and by each shorter ending that is unique.

    A `train_step` of the user's can call the parts of a model, which then open no scope either.
    """
    paths: dict[str, set[str]] = {}
    for layer in known:
        parts = layer.path.split("/")
        for first in range(len(parts)):
            paths.setdefault("/".join(parts[first:]), set()).add(layer.path)
    unique = {ending: found.pop() for ending, found in paths.items() if len(found) == 1}
    return unique | {
        layer.path.partition("/")[2]: layer.path for layer in known if "/" in layer.path
    }


def _layers_of_paths(weights: Sequence[ProgramNode]) -> dict[ProgramNode, str]:
    """`params['encoder']['w']` is in "encoder", and `params[0][1]` in "params/0"."""
    by_argument: defaultdict[str, dict[ProgramNode, list[str]]] = defaultdict(dict)
    for weight in (each for each in weights if not is_anonymous(each.name)):
        root, *keys = argument_path(weight.name)
        by_argument[root][weight] = keys
    paths: dict[ProgramNode, tuple[str, ...]] = {}
    for root, own in by_argument.items():
        # An NNX variable holds its array as `value`.
        end = -1 if all(each.name.endswith(".value") for each in own) else None
        start = _wrapping_keys([keys[:end] for keys in own.values()])
        paths |= {weight: (root, *keys[start:end]) for weight, keys in own.items()}
    # A generator and a discriminator may both have a layer "dense".
    named = Counter((path[1:], len(w.output.shape or ())) for w, path in paths.items() if path[2:])
    do_clash = max(named.values(), default=1) > 1
    layers = {}
    for weight, (root, *keys) in paths.items():
        if keys := keys[:-1] or keys:
            layers[weight] = "/".join([root, *keys] if do_clash or keys[0].isdecimal() else keys)
    return layers


def _wrapping_keys(paths: Sequence[Sequence[str]]) -> int:
    """How many of the first keys only lead to the model, as in `state[0].params['dense']['w']`."""
    shared = _shared_start([path[:-2] for path in paths])
    wrapping = (key.isdecimal() or key == "params" for key in shared)
    return [*wrapping, False].index(False)


def _shared_start(paths: Sequence[Sequence[str]]) -> list[str]:
    columns = takewhile(lambda keys: len(set(keys)) == 1, zip(*paths, strict=False))
    return [keys[0] for keys in columns]


def _place_loops(nodes: Sequence[ProgramNode], layers: dict[ProgramNode, str]) -> None:
    """`scan` itself slices the weights and stacks the activations, outside its layers' scopes."""
    looped = [node for node in nodes if node.holder is not None]
    for node in looped:
        sources = node.sources
        if node.instruction.opcode == "dynamic-update-slice":
            stored = [each for each in sources if each.holder is node.holder and each in layers]
        elif node.instruction.opcode == "dynamic-slice":
            is_stack = sources and sources[0].instruction.opcode in _STACKS
            stored = sources[:1] if is_stack and sources[0] in layers else []
        else:
            continue
        if stored:
            layers[node] = layers[stored[0]]
    inside: defaultdict[ProgramNode, list[list[str]]] = defaultdict(list)
    for node in (each for each in looped if each in layers and is_heavy(each)):
        for loop in node.holders():
            inside[loop].append(layers[node].split("/"))
    shared = {loop: "/".join(_shared_start(paths)) for loop, paths in inside.items()}
    for node in (each for each in nodes if each not in layers):
        if (around := node if node in shared else node.holder or node) in shared:
            layers[node] = shared[around]
