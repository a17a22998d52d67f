import io
import random

from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.logdir.ranged_file import RangedFile

CONTENT = random.Random(0).randbytes(3_000_000)
PLACES = st.integers(0, len(CONTENT) + 10)


@given(PLACES, st.lists(st.tuples(PLACES, st.integers(-1, 100) | PLACES), max_size=12))
def test_it_reads_like_the_file_as_it_was_listed(size, reads):
    def fetch(start, end):
        assert 0 <= start < end <= size
        return CONTENT[start:end]

    remote, local = RangedFile(fetch, size), io.BytesIO(CONTENT[:size])
    for place, length in reads:
        assert remote.seek(place) == local.seek(place)
        assert remote.read(length) + remote.read(3) == local.read(length) + local.read(3)
        assert remote.tell() == local.tell()
    assert remote.seek(0, io.SEEK_END) == size
