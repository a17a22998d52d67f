"""The one search that all views share: the parameters `q` and `regex`."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from tb_opgraph.model.snapshot import Op, Snapshot
from tb_opgraph.plugin.derived import per_snapshot
from tb_opgraph.plugin.op_index import Mask, Positions, op_index
from tb_opgraph.plugin.patterns import match_pattern
from tb_opgraph.plugin.query import BadParameterError, Query

MAX_LENGTH = 1000
MAX_WORDS = 20


def search_ops(snapshot: Snapshot, query: Query) -> list[Op] | None:
    """The ops whose name, type or layer matches; None if nothing is being searched for."""
    mask = search_mask(snapshot, query)
    return None if mask is None else list(compress(snapshot.ops, mask))


def search_mask(snapshot: Snapshot, query: Query) -> Mask | None:
    terms, is_regex = _read_terms(query)
    return _search(snapshot, terms, is_regex) if terms else None


def matching(texts: Sequence[str], query: Query) -> Mask | None:
    """The same search on plain texts."""
    terms, is_regex = _read_terms(query)
    lowered = [text.lower() for text in texts]
    return np.all([_hits(term, is_regex, lowered) for term in terms], axis=0) if terms else None


def _read_terms(query: Query) -> tuple[list[str], bool]:
    """One pattern, or words that must all be found."""
    text = query.optional("q") or ""
    is_regex = query.flag("regex")
    if len(text) > MAX_LENGTH or len(text.split()) > MAX_WORDS:
        raise BadParameterError(
            f"A search can have {MAX_LENGTH} characters and {MAX_WORDS} words at most."
        )
    return ([text] if is_regex and text else text.lower().split()), is_regex


def _hits(term: str, is_regex: bool, lowered: Sequence[str]) -> Mask:
    if is_regex:
        return match_pattern(term, lowered)
    return np.array([term in text for text in lowered], dtype=bool)


@per_snapshot
def _search(snapshot: Snapshot, terms: list[str], is_regex: bool) -> Mask:
    texts, texts_of_op = _searchable(snapshot)
    found = np.ones(len(snapshot.ops), dtype=bool)
    for term in terms:
        # The appended entry is what -1, an op without a layer, points at.
        found &= np.append(_hits(term, is_regex, texts), False)[texts_of_op].any(axis=0)
    return found


@per_snapshot
def _searchable(snapshot: Snapshot) -> tuple[list[str], Positions]:
    """The distinct names, types and layers in lower case, and which three each op has."""
    texts = [op.name.lower() for op in snapshot.ops]
    texts_of_op = [np.arange(len(texts))]
    for column in ("type", "layer"):
        categories = op_index(snapshot).categories(column)
        places = np.full(len(categories.values), -1)
        for code, value in enumerate(categories.values):
            if value is not None:
                places[code] = len(texts)
                texts.append(value.lower())
        texts_of_op.append(places[categories.codes])
    return texts, np.array(texts_of_op)
