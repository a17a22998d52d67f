import io

from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.readers.records import PEEK_SIZE, read_record, scan_records
from tests.support.event_files import record

SIZES = st.sampled_from([0, 1, 40, 511, 512, 513, 1000, 1100, 30_000, 65_000, 65_520, 200_000])


@given(st.lists(SIZES, max_size=12), st.randoms(use_true_random=True))
def test_a_scan_in_two_parts_shows_the_ends_of_every_record(sizes, random):
    payloads = [random.randbytes(size) for size in sizes]
    content, ends = b"".join(map(record, payloads)), []

    def wanted(head, tail):
        ends.append((head, tail))
        return True

    file, read = io.BytesIO(content), []

    def found(span):
        read.append(read_record("file", file, span))

    first = scan_records(file, 0, random.randint(0, len(content)), wanted, found)
    second = scan_records(file, first.end, len(content), wanted, found)
    assert (second.end, first.corrupt, second.corrupt) == (len(content), False, False)
    assert ends == [(data[:PEEK_SIZE], data[-PEEK_SIZE:]) for data in payloads]
    assert read == payloads


@given(st.integers(0, 2100))
def test_a_file_that_shrinks_during_a_scan_ends_it(kept):
    content = record(bytes(1000)) * 3
    scan = scan_records(io.BytesIO(content[:kept]), 0, len(content), lambda *ends: False, None)
    assert not scan.corrupt and scan.end <= kept + 1016
