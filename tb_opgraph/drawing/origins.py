"""Follows a value back to the drawn ops that made it, through plumbing, calls and loops."""

from collections.abc import Container, Iterable, Mapping, Sequence

from tb_opgraph.model.snapshot import Op

# The ops that can be looked through: each hands on its input.
_PASSING = frozenset({"identity", "read", "argument", "result"})

# An op's name, and which of its outputs.
Tensor = tuple[str, int]


def split_tensor(tensor: str) -> Tensor:
    name, _, index = tensor.rpartition(":")
    return (name, int(index)) if index.isdecimal() else (tensor, 0)


def _decides_loop(result: Op, holder: Op) -> bool:
    """A loop's condition has a result too, which is no output of the loop."""
    return holder.kind == "loop" and result.name.startswith(f"{holder.name}/cond/")


class OriginFinder:
    def __init__(
        self, ops: Mapping[str, Op], inner: Mapping[str, Sequence[Op]], drawn: Container[str]
    ) -> None:
        """`inner` has the ops directly inside each call, loop and branch."""
        self._ops = ops
        self._inner = inner
        self._drawn = drawn
        self._results: dict[str, dict[object, list[Tensor]]] = {}
        self._origins: dict[Tensor, list[Tensor]] = {}

    def origins(self, tensor: Tensor) -> list[Tensor]:
        """The outputs of drawn ops that this tensor carries: several after a branch or a loop."""
        if tensor[0] in self._drawn:
            return [tensor]
        found: dict[Tensor, None] = {}
        seen = {tensor}
        stack = [tensor]
        while stack:
            current = stack.pop()
            if current[0] in self._drawn:
                found[current] = None
            elif current in self._origins:
                found.update(dict.fromkeys(self._origins[current]))
            else:
                behind = [earlier for earlier in self._behind(current) if earlier not in seen]
                seen.update(behind)
                stack.extend(reversed(behind))
        origins = self._origins[tensor] = list(found)
        return origins

    def _behind(self, tensor: Tensor) -> Iterable[Tensor]:
        name, index = tensor
        op = self._ops.get(name)
        if op is None:
            return ()
        if name in self._inner:
            return self._results_of(op).get(index, ())
        if op.kind == "bundle":
            return map(split_tensor, op.inputs[index : index + 1])
        return map(split_tensor, op.inputs) if op.kind in _PASSING else ()

    def _results_of(self, holder: Op) -> dict[object, list[Tensor]]:
        if holder.name not in self._results:
            results = self._results[holder.name] = {}
            for op in self._inner[holder.name]:
                if op.kind == "result" and not _decides_loop(op, holder):
                    index = op.details.attr("index")
                    if isinstance(index, int):
                        results.setdefault(index, []).append((op.name, 0))
        return self._results[holder.name]
