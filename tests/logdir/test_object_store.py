"""Logdirs on a real S3 server. Costs are the bytes that it sends."""

import gzip
import json

import pytest

import tb_opgraph
from tb_opgraph.export.json_export import json_chunks
from tb_opgraph.logdir import Logdir
from tb_opgraph.model.errors import LogError
from tb_opgraph.model.limits import MIB
from tests.support.event_files import (
    EVENTS,
    graph,
    graph_event,
    image_event,
    node,
    scalar_event,
    small_graph,
)
from tests.support.object_store import bucket, s3_server  # noqa: F401

# ruff: noqa: F811
LOGS, KEY = "s3://bucket/logs", f"logs/{EVENTS}"


def exported(path):
    return b"".join(json_chunks(tb_opgraph.load(path)))


def heavy_graph(size):
    weights = {"value": {"tensor": {"dtype": 1, "tensor_content": bytes(size)}}}
    return graph_event(graph(node("weights", "Const") | {"attr": weights}))


@pytest.mark.parametrize("url", [LOGS, f"{LOGS}/", "s3://bucket"])
@pytest.mark.parametrize("markers", [[], ["logs/", "logs/run/", "logs/run/plugins/"], ["logs"]])
def test_a_bucket_reads_like_a_folder_whatever_marks_its_folders(bucket, run, url, markers):
    bucket.upload(run.parent, "logs")
    for marker in markers:
        bucket.put(marker, b"")
    prefix = b"logs/" if url == bucket.url else b""
    assert exported(url).replace(b'"%srun"' % prefix, b'"run"', 1) == exported(run.parent)


def test_each_file_is_fetched_once_for_listing_and_opening(bucket, run, events, xplane):
    bucket.upload(run, "logs")
    assert tb_opgraph.load(LOGS).profiled_steps
    assert bucket.sent == {file.name: file.stat().st_size for file in (events, xplane)}


def test_single_files_and_exports_open(bucket, run, events):
    bucket.upload(run, "logs")
    bucket.put("export.json.gz", gzip.compress(exported(run)))
    assert tb_opgraph.load(f"{LOGS}/{events.name}").name == "step"
    assert tb_opgraph.load("s3://bucket/export.json.gz").profiled_steps


@pytest.mark.parametrize("url", [LOGS, "s3://bucket/log", "s3://other/logs"])
def test_an_empty_or_missing_folder_says_so(bucket, url):
    bucket.put("logs/", b"")
    with pytest.raises(LogError, match=f"{url}(: No such| holds no event file)"):
        tb_opgraph.load(url)


def test_a_file_that_grows_after_the_listing_is_read_as_it_was_listed(bucket):
    bucket.put(KEY, first := graph_event(small_graph()))
    logdir = Logdir.at(LOGS)
    logdir.runs()
    bucket.put(KEY, first + graph_event(small_graph("later"), wall_time=1.8e9))
    assert not logdir.listing(".").findings
    assert "net/dense/MatMul" in logdir.snapshot(".").ops_by_name
    logdir.refresh()
    assert "later/dense/MatMul" in logdir.snapshot(".").ops_by_name


def test_a_file_that_goes_after_the_listing_is_named_and_costs_only_itself(bucket, run, xplane):
    bucket.upload(run, "logs")
    logdir = Logdir.at(LOGS)
    logdir.runs()
    bucket.call("delete_object", Key=f"logs/{xplane.relative_to(run).as_posix()}")
    finding = logdir.snapshot(".").findings[0]
    assert finding.code == "unreadable_file" and xplane.name in finding.message


def test_a_large_file_costs_its_size_and_a_reload_what_is_new(bucket):
    steps = [scalar_event(step) * 100 + image_event(step, 100_000) for step in range(300)]
    content = b"".join([*steps[:100], heavy_graph(10 * MIB), *steps[100:]])
    bucket.put(KEY, content)
    logdir = Logdir.at(LOGS)
    first = logdir.snapshot(".")
    assert bucket.sent[EVENTS] <= len(content) and bucket.requests[EVENTS] < 20
    # The last has a half-written record at its end, which gives the snapshot another finding.
    for new in (scalar_event(300), b"", scalar_event(301) * 50_000, scalar_event(302)[:20]):
        bucket.put(KEY, content := content + new)
        bucket.sent.clear()
        logdir.refresh()
        assert logdir.snapshot(".").ops_by_name.keys() == first.ops_by_name.keys()
        assert bucket.sent[EVENTS] <= len(new) + 200


def test_finding_runs_fetches_only_the_start_of_other_json_files_and_only_once(bucket):
    bucket.put(KEY, graph_event(small_graph()))
    bucket.put("logs/predictions.json", json.dumps(list(range(1_000_000))).encode())
    bucket.put("logs/code/node_modules/package.json", b"{}")
    logdir = Logdir.at(LOGS)
    assert logdir.runs() == ["."]
    logdir.refresh()
    assert bucket.sent == {"predictions.json": 1 << 16}
