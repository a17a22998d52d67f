import json

import pytest
from playwright.sync_api import expect

from tests.support.gpu_simulator import Training, write_traces
from tests.support.simulated_logs import LATE_RANK
from tests.support.tensorboard_server import tensorboard

PARTS_MAP = "Delay and parts of the step, by rank"


def strongest_cell(tab, row):
    """As the eye finds it: the one whose colour is the farthest from grey."""
    heat_map = tab.frame.get_by_role("region", name=PARTS_MAP)
    cells = heat_map.locator(".heat-row", has_text=row).locator(".heat-cells > span")
    expect(cells.first).to_be_visible()
    colors = cells.evaluate_all(
        "all => all.map(cell => getComputedStyle(cell).backgroundColor.match(/[\\d.]+/g))"
    )
    warmth = [float(red) - float(blue) for red, _, blue in colors]
    assert max(warmth) > 0.2 and sorted(warmth)[-2] < 0.05
    return cells.nth(warmth.index(max(warmth)))


@pytest.mark.parametrize("dark", [False, True])
def test_the_planted_straggler_stands_out_with_its_cause(open_tab, gpu_server, dark):
    tab = open_tab(gpu_server, run="job", dark=dark, **{"ranks.selected": 2})
    tab.frame.get_by_role("button", name="Compare the ranks").click()
    latest = tab.frame.get_by_role("region", name="Latest rank")
    expect(latest.get_by_role("heading")).to_contain_text(f"Rank {LATE_RANK} on ")
    expect(latest).to_contain_text("longer for its input")
    for row in ("Late by", "Waiting for input"):
        expect(strongest_cell(tab, row)).to_have_attribute("data-rank", str(LATE_RANK))
    assert tab.column("Rank")[0] == str(LATE_RANK)
    expect(tab.frame.get_by_role("table", name="Collectives")).to_contain_text("all_reduce")
    assert tab.accessibility_violations() == []
    strongest_cell(tab, "Late by").click()
    tab.expect_state("ranks.selected", str(LATE_RANK))
    tab.frame.get_by_role("button", name="Show both on the timeline").click()
    expect(tab.frame.locator(".timeline-names .heading").last).to_contain_text(f"Rank {LATE_RANK}")


def test_a_cell_of_several_ranks_shows_the_straggler(open_tab, tmp_path):
    write_traces(Training(ranks=70, layers=2, steps=3, slow_loaders={43: 30_000.0}), tmp_path)
    with tensorboard("--logdir", tmp_path) as server:
        tab = open_tab(server, view="ranks", size=(700, 800))
        expect(tab.frame.get_by_text("Of every 2 ranks").first).to_be_visible()
        cell = strongest_cell(tab, "Late by")
        assert cell.bounding_box()["width"] >= 7
        cell.hover()
        expect(tab.frame.locator(".heat-readout").first).to_contain_text("Rank 43 on ")


def test_one_rank_alone_is_kept_in_the_link_and_is_what_is_exported(open_tab, gpu_server):
    tab = open_tab(gpu_server, run="job", view="ranks")
    ranks_tab = tab.frame.get_by_role("tab", name="Ranks")
    tab.frame.get_by_role("button", name=f"Show rank {LATE_RANK} alone").click()
    tab.expect_state("rank", str(LATE_RANK))
    tab.page.reload()
    expect(tab.frame.get_by_role("region", name="Verdict")).to_contain_text("waits for its input")
    expect(ranks_tab).to_have_count(0)
    assert json.loads(tab.download("JSON").path().read_bytes())["rank"] == LATE_RANK
    tab.pick("Rank", "")
    expect(ranks_tab).to_be_visible()
    tab.pick("Run", "one_gpu")
    expect(tab.frame.get_by_role("tab", name="Ops")).to_be_visible()
    expect(ranks_tab.or_(tab.frame.get_by_label("Rank", exact=True))).to_have_count(0)


def test_the_panel_lists_the_ranks_and_devices_the_collectives(open_tab, gpu_server):
    tab = open_tab(gpu_server, run="job", view="devices", op="fetch/DataLoader")
    expect(tab.frame.get_by_role("table", name="Collectives")).to_contain_text("all_reduce")
    slowest = tab.panel.get_by_role("list", name="Ranks, the slowest first").get_by_role("button")
    expect(slowest.first).to_contain_text(f"Rank {LATE_RANK}CPU:0 on ")
    assert tab.accessibility_violations() == []
    slowest.first.click()
    tab.expect_state("rank", str(LATE_RANK))
    expect(tab.frame.get_by_text("includes waiting for other ranks")).to_be_visible()
