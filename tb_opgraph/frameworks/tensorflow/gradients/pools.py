"""Sets of forward ops that are narrowed without being walked: a shared weight makes them large."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property


class Pool:
    def __init__(self, members: list[int], sources: Sequence[Sequence[int]]) -> None:
        """`members` are sorted. `sources` has each op's inputs."""
        self.members, self._sources = members, sources
        self._narrowed: dict[int, Pool] = {}

    def with_value(self, source: int) -> "Pool":
        """The members that make or read it."""
        if source not in self._narrowed:
            self._narrowed[source] = Pool(self._by_value.get(source, []), self._sources)
        return self._narrowed[source]

    @cached_property
    def _by_value(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for member in self.members:
            for value in {member, *self._sources[member]}:
                found.setdefault(value, []).append(member)
        return found


@dataclass(slots=True)
class Before:
    """The members of a pool that come before an op."""

    pool: Pool
    op: int

    def __len__(self) -> int:
        return bisect_left(self.pool.members, self.op)

    def __iter__(self) -> Iterator[int]:
        return iter(self.pool.members[: len(self)])

    def __contains__(self, op: object) -> bool:
        if not isinstance(op, int) or op >= self.op:
            return False
        place = bisect_left(self.pool.members, op)
        return self.pool.members[place : place + 1] == [op]
