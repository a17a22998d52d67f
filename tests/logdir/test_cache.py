import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tb_opgraph.logdir.cache import Cache


def test_what_was_used_longest_ago_goes_first():
    cache = Cache(lambda: 6, len)
    for key in "abac":
        cache.get(key, lambda: "old")
    assert [cache.get(key, lambda: "new") for key in "acb"] == ["old", "old", "new"]
    assert cache.size == 6


def test_a_value_past_the_bound_stays_alone():
    cache = Cache(lambda: 2, len)
    cache.get("small", lambda: "a")
    cache.get("large", lambda: "abc")
    assert (cache.get("large", str), cache.size) == ("abc", 3)


def test_a_failure_is_not_kept():
    cache = Cache(lambda: 10, len)
    with pytest.raises(ZeroDivisionError):
        cache.get("key", lambda: 1 / 0)
    assert cache.get("key", lambda: "whole") == "whole"


def test_simultaneous_requests_compute_once_and_block_no_other_key():
    cache, release, calls = Cache(lambda: 10, len), threading.Event(), []

    def slow():
        calls.append(1)
        release.wait()
        return "slow"

    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(cache.get, "key", slow) for _ in range(4)]
        assert cache.get("other", lambda: "quick") == "quick"
        release.set()
    assert [result.result() for result in results] == ["slow"] * 4
    assert calls == [1]
