"""Which run the tab opens first, and how much may be read to find it before anyone asks."""

from collections.abc import Iterable, Iterator

from tb_opgraph.logdir.catalog import Catalog
from tb_opgraph.logdir.runs import RunFiles

# Looking for the default run reads whole runs, so it settles for the best of the newest few.
_CANDIDATES = 8
# A byte of these takes about that many times as long to read as one of a binary log.
_SLOW_FORMATS, _SLOWDOWN = (".gz", ".pbtxt"), 20


def newest_first(catalog: Catalog) -> list[str]:
    return sorted(catalog.runs, key=lambda run: -catalog.runs[run].modified)


def best_of(catalog: Catalog, runs: Iterable[str]) -> str | None:
    """The first that holds a timed training step; else the best with something to show."""
    shown: list[tuple[bool, bool, str]] = []
    for run in runs:
        if info := catalog.listing(run).default:
            shown.append((info.has_backward, info.has_timing, run))
            if (info.has_backward and info.has_timing) or len(shown) == _CANDIDATES:
                break
    return max(shown, key=lambda each: each[:2])[2] if shown else None


def within(size: int, catalog: Catalog, runs: Iterable[str]) -> Iterator[str]:
    """The first runs, until listing them would read more than `size` bytes."""
    read: set[str] = set()
    for run in runs:
        needed = catalog.read_for(run) - read
        read |= needed
        size -= sum(_weighted_size(catalog.runs[each]) for each in needed)
        if size < 0:
            return
        yield run


def _weighted_size(run: RunFiles) -> int:
    return sum(f.size * (_SLOWDOWN if f.name.endswith(_SLOW_FORMATS) else 1) for f in run.files)
