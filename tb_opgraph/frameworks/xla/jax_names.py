"""What the name of a JAX op says, as in "transpose(jvp(Net))/dense/dot_general"."""

import re

from tb_opgraph.model.phase import Phase

_TRANSFORM = re.compile(r"(?:transpose|jvp|vmap|checkpoint|remat\w*|custom_\w+)\((.*)\)$")
_SCOPE = re.compile(r"(?:[^/()]|\((?:[^()]|\([^()]*\))*\))+")


def is_backward_name(name: str) -> bool:
    return "transpose(" in name


def phase_of(name: str) -> Phase | None:
    """None for an op that is not differentiated."""
    if is_backward_name(name):
        return "backward"
    return "forward" if "jvp(" in name else None


def layer_of(name: str) -> str | None:
    """ "transpose(jvp(Net))/dense/dot_general" is in the layer "Net/dense"."""
    parts = []
    for part in _SCOPE.findall(name)[:-1]:
        while inner := _TRANSFORM.match(part):
            part = inner[1]
        if part and "(" not in part and "->" not in part:
            parts.append(part)
    return "/".join(parts) or None
