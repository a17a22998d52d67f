"""Follows a value back to the drawn ops that made it, through plumbing, calls and loops."""

from collections.abc import Container

from tb_opgraph.model.edges import Edges, Endpoint


class OriginFinder:
    def __init__(self, edges: Edges, drawn: Container[str]) -> None:
        self._edges = edges
        self._drawn = drawn
        self._origins: dict[Endpoint, list[Endpoint]] = {}

    def origins(self, tensor: Endpoint) -> list[Endpoint]:
        """The outputs of drawn ops that this tensor carries: several after a branch or a loop."""
        if tensor[0] in self._drawn:
            return [tensor]
        found: dict[Endpoint, None] = {}
        seen = {tensor}
        stack = [tensor]
        while stack:
            current = stack.pop()
            if current[0] in self._drawn:
                found[current] = None
            elif current in self._origins:
                found.update(dict.fromkeys(self._origins[current]))
            else:
                behind = [each for each in self._edges.behind(current) if each not in seen]
                seen.update(behind)
                stack.extend(reversed(behind))
        origins = self._origins[tensor] = list(found)
        return origins
