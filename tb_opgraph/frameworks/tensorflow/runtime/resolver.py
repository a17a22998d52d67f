"""Finds the graph's op behind a name that the runtime gave."""

import re
from collections import Counter
from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.gradients.name_patterns import TAPE_SCOPE
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph, Frame
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import rewritten_names

# A lowered loop or branch numbers each body: "while/body/_1/<name>".
_BODY_NUMBER = re.compile(r"(/(?:body|cond|then|else|branch\d+))/_\d+(?=/)")


class NameResolver:
    def __init__(self, flat: FlatGraph, top_function: str | None) -> None:
        self._flat, self.top_function = flat, top_function
        self._by_name = flat.by_name
        self._by_local_name: dict[str, list[int]] = {}
        for frame in flat.frames[1:]:
            for name, index in frame.by_name.items():
                self._by_local_name.setdefault(name, []).append(index)
        self.functions = {frame.function for frame in flat.frames[1:]}
        # Keras 2 up to TensorFlow 2.3 logs its graph without the model's scope.
        self.model_prefix = ""

    def learn_model_prefix(self, names: Sequence[str]) -> None:
        unknown = (name.partition("/") for name in names if name not in self._by_name)
        votes = Counter(
            first + "/" for first, _, rest in unknown if "/" in rest and rest in self._by_name
        )
        del votes[TAPE_SCOPE]
        for prefix, _ in votes.most_common(1):
            if not any(name.startswith(prefix) for name in self._by_name):
                self.model_prefix = prefix

    def candidates(self, name: str, function: str | None = None) -> Sequence[int]:
        """Several, if calls that ran without their prefix hold ops of the same name."""
        in_callee = function in self.functions and function != self.top_function
        exact = self._by_name.get(name)
        if exact is not None and not in_callee:
            return (exact,)
        name = _BODY_NUMBER.sub(r"\1", name).removeprefix(self.model_prefix)
        exact = self._by_name.get(name)
        if exact is not None and not in_callee:
            return (exact,)
        cut = 0
        while self._by_local_name:
            found = [
                index
                for index in self._by_local_name.get(name[cut:], ())
                if _is_within(name[:cut], self._flat.frame_of[index].prefix)
                and (not in_callee or _runs_in(self._flat.frame_of[index], function))
            ]
            if found:
                return self._closest(found, name, function if in_callee else None)
            if not (cut := name.find("/", cut) + 1):
                break
        return () if exact is None else (exact,)

    def _closest(self, found: list[int], name: str, function: str | None) -> list[int]:
        """A name that lacks no prefix beats one that lacks some."""
        ops, frames = self._flat.ops, self._flat.frame_of
        if function is not None:
            whole = [i for i in found if ops[i].name == _prefix_of(frames[i], function) + name]
            return whole or found
        return [i for i in found if ops[i].name.endswith(f"/{name}")] or found

    def rewritten(self, name: str, function: str | None = None) -> Sequence[int]:
        return next(filter(None, (self.candidates(n, function) for n in rewritten_names(name))), ())

    def served(self, name: str, function: str | None = None) -> Sequence[int]:
        """The op that an added node is named after, such as `x` in "x/_3" or "x/enter/_4"."""
        if found := self.rewritten(name, function):
            return found
        name = name.replace("Func/", "")
        while name := name.rpartition("/")[0]:
            if found := self.candidates(name, function) or self.rewritten(name, function):
                return found
        return ()


def _is_within(runtime_prefix: str, prefix: str) -> bool:
    """The runtime drops the prefixes of calls that it does not inline, and keeps the rest."""
    parts = iter(prefix.split("/"))
    return all(part in parts for part in runtime_prefix.split("/")[:-1])


def _runs_in(frame: Frame | None, function: str | None) -> bool:
    return frame is not None and bool(_prefix_of(frame, function))


def _prefix_of(frame: Frame | None, function: str | None) -> str:
    while frame is not None and frame.function != function:
        frame = frame.outer
    return "" if frame is None else frame.prefix
