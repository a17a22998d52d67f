"""The sentence, the bar, the tiles and the shares agree, in the page, the terminal and a report."""

import html
import re
import statistics
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tb_opgraph
from tb_opgraph.analysis.some_steps import after_warm_up, one_step
from tb_opgraph.model.capture import CaptureNotes
from tb_opgraph.model.step_parts import IN_A_SENTENCE
from tb_opgraph.model.wording import rough_time
from tb_opgraph.report.of_snapshot import snapshot_report
from tb_opgraph.tables.formats import format_value
from tb_opgraph.tables.overview import overview
from tb_opgraph.tables.search import Search
from tb_opgraph.terminal.summary import summary_text
from tests.support.gpu_simulator import Training, write_traces
from tests.support.profiles import eager, event
from tests.support.timed_steps import GRADIENT, MS, run_of_steps, step_call

TESTS = Path(__file__).parents[1]
STORED = [
    *TESTS.glob("compatibility/**/export.json"),
    *TESTS.glob("compatibility/**/logdir"),
    *(path for path in TESTS.glob("readers/pytorch/traces/*") if path.suffix != ".json"),
]
TIME = r"[\d,.]+ (?:µs|ms|s)\b"
# The part of the bar that holds the time which a cause's sentence names.
PART_OF_CAUSE = {
    "input_bound": "input_wait",
    "host_bound": "host",
    "communication_bound": "communication",
    "retraced": "tracing",
    "eager_overhead": "framework",
}


def microseconds(text):
    number, unit = text.split()
    return float(number.replace(",", "")) * {"µs": 1, "ms": 1e3, "s": 1e6}[unit]


def check_overview(snapshot, whole, picked=False):
    page, step_us = overview(snapshot, whole, Search(), picked), snapshot.step_us
    assert statistics.fmean(snapshot.step_samples_us) == pytest.approx(step_us, abs=0.01)
    tiles = {figure.label: figure.value for figure in page["figures"]}
    assert tiles.get("Step time", tiles.get("Wall-clock time")) == step_us
    if snapshot.examples_per_step:
        examples = tiles["Examples per second"] * step_us / 1e6
        assert examples == pytest.approx(snapshot.examples_per_step)
    phases = sum(phase["time"].mean_us for phase in page["phases"] if phase["time"])
    assert tiles["Op time"] == pytest.approx(phases) == page["op_time"].mean_us
    if (speed := page["speed"]) is None:
        return page
    verdict, parts = speed["verdict"], {each.part: each for each in speed["parts"]}
    if snapshot.all_devices_timed:
        assert sum(each.us for each in parts.values()) == pytest.approx(step_us, rel=1e-3)
    assert all(each.share == pytest.approx(each.us / step_us) for each in parts.values())
    stated = re.findall(rf"(?:step|profile|it|^Step .+?) takes ({TIME})|of its ({TIME})", verdict)
    assert {"".join(found) for found in stated} <= {rough_time(step_us)}
    assert stated or speed["causes"]
    shares = {name: parts[part].share for part, name in IN_A_SENTENCE.items() if part in parts}
    for percent in re.findall(r"computes for (\d+%)", verdict):
        assert percent == f"{shares.get('compute', 0):.0%}"
    for percent, name in re.findall(r"(\d+%) goes to ([^.]+)", verdict):
        assert percent == f"{shares[name]:.0%}"
    for cause in speed["causes"]:
        finding = whole.findings[cause["index"]]
        assert cause["saving"] == rough_time(finding.saves_us)
        assert cause["share"] == pytest.approx(finding.saves_us / step_us)
        if snapshot.step_us_by_part and finding.code in PART_OF_CAUSE:
            [(lost, of)] = re.findall(rf"({TIME}) of its ({TIME})", finding.message)
            part = microseconds(rough_time(parts[PART_OF_CAUSE[finding.code]].us))
            assert microseconds(lost) <= part and of == rough_time(step_us)
    assert sum(cause["share"] for cause in speed["causes"]) <= 1
    return page


def check(whole):
    page = check_overview(after_warm_up(whole), whole)
    texts = [format_value(figure.unit, figure.value) for figure in page["figures"]]
    if speed := page["speed"]:
        texts += [speed["verdict"], *speed["remarks"], *(c["saving"] for c in speed["causes"])]
        for part in speed["parts"]:
            texts += [part.label, format_value("time", part.us), format_value("share", part.share)]
    for shown in (summary_text(whole), html.unescape(snapshot_report(whole).decode())):
        assert [text for text in texts if text not in shown] == []
    devices = tb_opgraph.table(whole, "devices")
    for name, op_us, busy_us in zip(
        devices["name"], devices["self_us_per_step"], devices["busy_us_per_step"], strict=True
    ):
        assert (busy_us or 0) <= 1.001 * (op_us or 0)
        assert busy_us or not (name and op_us and whole.timeline)
    for index in {0, len(whole.steps) - 1} if len(whole.steps) > 1 else ():
        picked = check_overview(one_step(whole, index), whole, picked=True)["speed"]
        if speed:
            assert whole.steps[index].name.lower() in picked["verdict"].lower()
            assert f"takes {rough_time(whole.steps[index].wall_us)}" in picked["verdict"]
            assert rough_time(whole.step_us) in picked["remarks"][0] and picked["causes"] == []


@pytest.mark.parametrize("path", STORED, ids=lambda path: str(path.relative_to(TESTS)))
def test_stored_logs_and_exports(path):
    check(tb_opgraph.load(path))


@settings(max_examples=25)
@given(
    st.builds(
        Training,
        ranks=st.integers(1, 3),
        layers=st.just(4),
        warm_up=st.integers(0, 2),
        steps=st.integers(1, 4),
        kernel_us=st.sampled_from([5.0, 500.0]),
        loader_us=st.sampled_from([100.0, 20_000.0]),
        python_us=st.sampled_from([0.0, 15_000.0]),
        free_us=st.sampled_from([None, 2000.0]),
        first_launch_us=st.sampled_from([0.0, 300_000.0]),
        transfer_us=st.sampled_from([200.0, 9000.0]),
        slow_loaders=st.sampled_from([{}, {1: 30_000.0}]),
    )
)
def test_simulated_gpus(tmp_path_factory, training):
    check(tb_opgraph.load(write_traces(training, tmp_path_factory.mktemp("job"))))


def captured(wait_ms, compute_ms, python_ms, unprofiled_ms):
    def python(at):
        begins = at + wait_ms * MS
        fetch = eager("IteratorGetNext", at, wait_ms * MS)
        return [fetch, *step_call(begins, compute_ms), event(GRADIENT, begins, compute_ms * MS)]

    notes = CaptureNotes(unprofiled_steps_us=[ms * MS for ms in unprofiled_ms])
    return run_of_steps(wait_ms + compute_ms + python_ms, python, notes=notes)


milliseconds = st.integers(1, 60)


@settings(max_examples=30)
@given(milliseconds, milliseconds, milliseconds, st.lists(st.integers(1, 300), max_size=4))
def test_captures_whose_unprofiled_steps_take_any_time(wait, compute, python, unprofiled):
    check(captured(wait, compute, python, unprofiled))


def test_time_that_only_the_unprofiled_steps_had_is_a_part_of_the_bar():
    snapshot = captured(1, 8, 1, [50, 50])
    *_, last = overview(snapshot, snapshot, Search())["speed"]["parts"]
    assert (last.label, last.us) == ("Not profiled", pytest.approx(40 * MS, rel=0.01))


@pytest.mark.parametrize("name", ["tf2-multi-gpu", "torch-trace", "torch-dlrm-8-ranks"])
def test_other_peoples_logs(real_logs, name):
    check(tb_opgraph.load(real_logs / name))


def test_the_summary_of_a_job_does_not_grow_with_its_ranks(tmp_path):
    lengths = []
    for ranks in (5, 24):
        training = Training(ranks=ranks, layers=12, slow_loaders={3: 30_000.0})
        summary = summary_text(tb_opgraph.load(write_traces(training, tmp_path / str(ranks))))
        lengths.append(len(summary.splitlines()))
    assert lengths[0] == lengths[1] < 65
