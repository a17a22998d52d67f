"""A request's parameters, checked as they are read."""

from collections.abc import Collection
from typing import TypeVar

from werkzeug.datastructures import MultiDict

from tb_opgraph.analysis.some_steps import after_warm_up, one_step
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.plugin.loader import Loader
from tb_opgraph.tables.derived import per_snapshot
from tb_opgraph.tables.search import Search

Choice = TypeVar("Choice", bound=str)
MAX_DIGITS = 12


class BadParameterError(Exception):
    """Answered with status 400 and the message."""


class Query:
    def __init__(self, parameters: "MultiDict[str, str]", loader: Loader) -> None:
        self._parameters = parameters
        self.loader = loader

    @property
    def logdir(self) -> Logdir:
        return self.loader.logdir

    def optional(self, name: str) -> str | None:
        return self._parameters.get(name)

    def text(self, name: str) -> str:
        value = self.optional(name)
        if value is None:
            raise BadParameterError(f"The parameter {name!r} is missing.")
        return value

    def texts(self, name: str) -> list[str]:
        """The values of a parameter that may be repeated."""
        return self._parameters.getlist(name)

    def choice(self, name: str, choices: Collection[Choice]) -> Choice | None:
        value = self.optional(name)
        if not value:
            return None
        for choice in choices:
            if choice == value:
                return choice
        raise BadParameterError(f"{name!r} must be one of {', '.join(choices)}, not {value!r}.")

    def flag(self, name: str) -> bool:
        return self.choice(name, ("0", "1")) == "1"

    def integer(self, name: str, maximum: int | None = None) -> int | None:
        """A whole number from 0 to `maximum`."""
        value = self.optional(name)
        if not value:
            return None
        if not (value.isascii() and value.isdecimal() and len(value) <= MAX_DIGITS):
            raise BadParameterError(f"{name!r} must be a whole number, not {value!r}.")
        if maximum is not None and int(value) > maximum:
            raise BadParameterError(f"{name!r} must be at most {maximum}, not {value}.")
        return int(value)

    def search(self) -> Search:
        return Search(self.optional("q") or "", self.flag("regex"))

    def whole_snapshot(self, prefix: str = "") -> Snapshot:
        """The one that `<prefix>run` and `<prefix>snapshot` name; either has a default.

        `<prefix>rank` picks one rank.
        """
        return self.loader.snapshot(
            self.optional(f"{prefix}run") or None,
            self.optional(f"{prefix}snapshot") or None,
            self.integer(f"{prefix}rank"),
        )

    def snapshot(self) -> Snapshot:
        """Narrowed to the profiled step whose index is `step`, or to those after the warm-up."""
        index = self.integer("step")
        whole = self.whole_snapshot()
        if index is None:
            return after_warm_up(whole)
        if index >= whole.profiled_steps:
            raise NotFoundError(
                f"There is no step {index}: the snapshot has {whole.profiled_steps} profiled steps."
            )
        return whole if whole.profiled_steps == 1 else _one_step(whole, index)

    def op(self, snapshot: Snapshot, name: str = "op") -> Op:
        op = snapshot.ops_by_name.get(self.text(name))
        if op is None:
            raise NotFoundError(f"This snapshot has no op {self.text(name)!r}.")
        return op


_one_step = per_snapshot(one_step)
