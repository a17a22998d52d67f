"""From the verdict to the ops behind it, and to the wait on the timeline."""

import pytest
from playwright.sync_api import expect

import tb_opgraph
from tests.support.profiles import call, eager, event, xspace
from tests.support.tensorboard_server import tensorboard
from tests.support.timed_steps import GRADIENT, MS


@pytest.fixture(scope="module")
def slow_server(tmp_path_factory):
    """Each step waits 30 ms for a map, computes for 6 ms, and then idles for 10 ms."""
    python, pipeline = [], []
    for number in range(4):
        at = number * 46 * MS
        python += [
            event("train", at, 46 * MS, step_num=number),
            eager("IteratorGetNext", at, 30 * MS),
            call("__inference_step_1", at + 30 * MS, 6 * MS),
            event(GRADIENT, at + 30 * MS, 6 * MS),
        ]
        pipeline.append(event("Iterator::Root::Prefetch::Map", at, 30 * MS))
    logdir = tmp_path_factory.mktemp("slow")
    folder = logdir / "slow" / "plugins" / "profile" / "1"
    folder.mkdir(parents=True)
    planes = {"/host:CPU": {"python": python, "pipeline": pipeline}}
    (folder / "host.xplane.pb").write_bytes(xspace(planes))
    with tensorboard("--logdir", logdir) as url:
        yield url


def test_the_overview_opens_with_the_cause_and_its_fix(open_tab, slow_server):
    tab = open_tab(slow_server, dark=True)
    verdict = tab.frame.get_by_role("region", name="Verdict")
    expect(tab.frame.get_by_role("heading", level=2).first).to_have_text(
        "The step waits for its input for 30 ms of its 46 ms, held up by the stage Map; "
        "a fix would save about 30 ms."
    )
    expect(verdict).to_contain_text("Waiting for input 30.0 ms 65.2%")
    expect(verdict.locator(".saving strong")).to_have_text(["30 ms", "9.7 ms"])
    expect(verdict.locator("pre").first).to_contain_text("num_parallel_calls")
    assert tab.accessibility_violations() == []
    verdict.get_by_role("button", name="Show 1 op").click()
    expect(tab.rows).to_have_count(1)
    expect(tab.rows).to_contain_text("Prefetch::Map")


def test_a_picked_step_changes_the_sentence_with_the_bar(open_tab, slow_server):
    tab = open_tab(slow_server)
    verdict = tab.frame.get_by_role("region", name="Verdict")
    tab.pick("Step", "2")
    expect(verdict.get_by_role("heading")).to_have_text(
        'Step "train 2" takes 46 ms: it computes for 13% of that, '
        "and 65% goes to waiting for input."
    )
    expect(verdict.locator(".saving")).to_have_count(0)
    expect(tab.frame.locator(".figure strong").first).to_have_text("46.0 ms")
    verdict.get_by_role("button", name="Show all steps, and the fixes").click()
    expect(verdict.locator(".saving")).to_have_count(2)


def test_the_timeline_spans_the_step_and_labels_its_waits(open_tab, slow_server):
    tab = open_tab(slow_server)
    tab.frame.get_by_role("button", name="Parts of the step").click()
    canvas, tip = tab.frame.get_by_role("application"), tab.frame.locator(".timeline-tip")
    expect(tab.frame.locator(".timeline-view")).to_contain_text("in 46.0 ms")
    width = canvas.bounding_box()["width"]
    for share, label, time in ((0.3, "Waiting for input", "30.0 ms"), (0.9, "Python", "10.0 ms")):
        canvas.hover(position={"x": share * width, "y": 38})
        expect(tip.locator("strong")).to_have_text(label)
        expect(tip).to_contain_text(f"For {time}")


def test_the_overview_charts_the_whole_run(open_tab, tf, tmp_path):
    for number in tb_opgraph.record(range(30), tmp_path, steps=3):
        tf.square(number)
    with tensorboard("--logdir", tmp_path) as server:
        tab = open_tab(server)
        card = tab.frame.get_by_role("region", name="Step time over the whole run")
        expect(card.locator(".steps span")).to_have_text(["step 0", "step 29"])
        expect(card.locator(".profiled")).to_have_attribute("d", "M0 0H5V100H0z")
        expect(card.locator(".line")).to_have_css("vector-effect", "non-scaling-stroke")
        card.get_by_role("img").hover(position={"x": 2, "y": 50})
        expect(card.locator(".readout")).to_contain_text("Time, not counted")
        assert tab.accessibility_violations() == []
