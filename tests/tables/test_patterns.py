import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tb_opgraph.tables import patterns
from tb_opgraph.tables.patterns import BadSearchError, match_pattern

PIECES = [
    *"aB/.|^$1",
    *["a*", ".*", ".+", "b?", "[ab]", "[^a]", "(a|b)", "(?:a/)+", "(?!a)", "(?<=/)", "a{2}"],
    *[r"\d", r"\w+", r"\s", r"\W", r"\b", r"\A", r"\Z", r"\.", r"\\"],
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=4), st.lists(st.text("ab/1 .\\\n")))
def test_it_agrees_with_pythons_re(pieces, texts):
    pattern = "".join(pieces)
    try:
        compiled = re.compile(pattern, re.IGNORECASE)
    except re.error:
        assume(False)
    assert match_pattern(pattern, texts).tolist() == [bool(compiled.search(t)) for t in texts]


@pytest.mark.parametrize(
    "pattern", ["(", "*a", "a)(b", "(?R)", "a\nb", "(" * 500, "a{99999999999}"]
)
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(BadSearchError):
        match_pattern(pattern, ["a"])


@pytest.mark.parametrize("pattern", ["((a{999}){999}){999}", "(?x)(a{9 9 9}){9 9 9}"])
def test_a_pattern_that_would_compile_to_gigabytes_is_refused(pattern):
    with pytest.raises(BadSearchError, match="too large"):
        match_pattern(pattern, ["a"])


@pytest.mark.parametrize("pattern", [r"^(a|aa)+\1$", "^(a|aa)+(a|aa)+$"])
def test_a_costly_pattern_is_stopped(pattern, monkeypatch):
    monkeypatch.setattr(patterns, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(BadSearchError, match="stopped"):
        match_pattern(pattern, ["a" * 200 + "!"] * 10_000)
