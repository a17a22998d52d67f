"""What the name of a JAX op says, as in "jit(step)/transpose(jvp(Net))/dense/dot_general"."""

import re
from collections import Counter
from functools import lru_cache

from tb_opgraph.model.phase import Phase
from tb_opgraph.readers.xla.names import COMPILED, is_backward_name

_TRANSFORM = r"(?:transpose|jvp|vmap|checkpoint|remat\w*|custom_\w+|shard_map)"
# A scope's own name can hold parentheses.
_INSIDE = r"(?:[^()]|\([^()]*\))*"
_INNERMOST_CALL = re.compile(rf"\b(?:{COMPILED}\({_INSIDE}\)|{_TRANSFORM}\(({_INSIDE})\))")
# Scopes that JAX opens itself. An einsum's is its equation.
_NO_LAYER = re.compile(
    r"(?<=/)(?:while/(?:body|cond)|cond/branch_\d+_fun|(?:closed|core)_call|checkpoint|shard_map"
    r"|remat(?:ted_computation|\d*)|custom_(?:jvp|vjp)_call\w*|eval_jaxpr|[^/]*->[^/]*)(?=/)"
)
_SECOND_PASS = re.compile(r"/(?=(?:\w+\()*jvp\()")
# A transform takes one level of parentheses, and second derivatives under a vmap take five.
_MAX_TRANSFORMS = 16
_VARIADIC = ("args", "kwargs", "flat_args", "args_flat")
# Equinox's `filter_jit` hands over its first argument, and then all others, as bare lists.
_EQUINOX = ("dynamic_donate", "dynamic_nodonate")
# So does Flax's `nnx.jit` with each argument.
_BARE_LIST = re.compile(r"\.states\[\d+\]\[\d+\]|^dynamic_(no)?donate\[")
_KEY = re.compile(r"""\[\\?['"]?(.*?)\\?['"]?\]|\.(\w+)""")


class UniqueNames:
    """JAX gives one name to all the ops of a type in a scope. The second becomes "add_1"."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def unique(self, name: str, prefix: str = "") -> str:
        unique = name = prefix + name
        while self._uses[unique]:
            unique = f"{name}_{self._uses[name]}"
            self._uses[name] += 1
        self._uses[unique] = 1
        return unique


def phase_of(name: str) -> Phase | None:
    """None for an op outside the function that is differentiated."""
    if is_backward_name(name):
        return "backward"
    return "forward" if "jvp(" in name else None


def scope_of(name: str) -> str | None:
    """The scopes that the user or a layer opened around an op: "Net/dense"."""
    return _scope(name.rpartition("/")[0]) or None


@lru_cache(maxsize=4096)
def _scope(path: str) -> str:
    scope = ""
    for piece in map(_without_transforms, _SECOND_PASS.split(path)):
        # A recomputation names its scopes twice: "transpose(jvp(a))/jvp(a)/checkpoint/b".
        scope = piece if f"{piece}/".startswith(f"{scope}/") else f"{scope}/{piece}".strip("/")
    return scope


def _without_transforms(path: str) -> str:
    for _ in range(_MAX_TRANSFORMS):
        path, count = _INNERMOST_CALL.subn(r"\1", path)
        if not count:
            break
    return "/".join(filter(None, _NO_LAYER.sub("", f"/{path}/").split("/")))


def argument_path(name: str) -> list[str]:
    """["state", "params", "dense", "0"] for "state.params['dense'][0]".

    The first is the argument. For a function of `*args`, as `pmap` makes, that is "args/0".
    """
    root = re.split(r"[.\[]", name, maxsplit=1)[0]
    keys = [key or attribute for key, attribute in _KEY.findall(name)]
    is_split = root in _VARIADIC or root in _EQUINOX
    return [f"{root}/{keys[0]}", *keys[1:]] if is_split and keys else [root, *keys]


def is_anonymous(name: str) -> bool:
    """The name of this argument tells nothing of its place in the model."""
    return _BARE_LIST.search(name) is not None
