import re

import pytest

import tb_opgraph
from tests.support.simulated_logs import JOB, LATE_RANK


def test_the_heat_map_has_the_stragglers_cause_and_its_delay_in_each_step(gpu_routes):
    view = gpu_routes.json("ranks", run="job")
    assert view["latest"] == LATE_RANK and view["headline"].startswith(f"Rank {LATE_RANK} on ")
    rows = {row["label"]: row for row in view["by_part"]}
    for row in (rows["Late by"], rows["Waiting for input"], *view["by_step"]):
        above = [place for place, us in enumerate(row["us"]) if us > row["usual_us"] + 1000]
        assert above == [LATE_RANK]
    in_steps = [row["us"][LATE_RANK] for row in view["by_step"]]
    assert sum(in_steps) / len(in_steps) == pytest.approx(rows["Late by"]["us"][LATE_RANK])
    [collective] = view["collectives"]["rows"]
    assert collective["transfer"] == pytest.approx(2 * JOB.transfer_us, rel=0.02)
    assert gpu_routes.json("devices", run="job")["collectives"] == view["collectives"]


def test_the_panel_has_each_ranks_device_and_time(gpu_routes, simulated_logs):
    op = next(op for op in tb_opgraph.load(simulated_logs, run="job").ops if "nccl" in op.type)
    panel = gpu_routes.json("op", run="job", op=op.name)
    ranks = panel["on_ranks"]["ranks"]
    assert sum(each["us"] for each in ranks) / JOB.ranks == pytest.approx(panel["self"])
    assert panel["on_ranks"]["stdev_us"] == pytest.approx(op.spread.stdev_us, abs=0.01)
    alone = gpu_routes.json("op", run="job", op=op.name, rank=LATE_RANK)
    assert (ranks[-1]["rank"], ranks[-1]["us"]) == (LATE_RANK, pytest.approx(alone["self"]))
    assert alone["device"].endswith(ranks[-1]["device"]) and alone["on_ranks"] is None


def test_one_rank_alone_knows_the_others_and_names_its_download(gpu_routes):
    outline = gpu_routes.json("outline", run="job", rank=3)
    assert (outline["rank"], outline["has_ranks"]) == (3, False)
    assert outline["rank_choices"] == list(range(JOB.ranks))
    assert gpu_routes.json("outline", run="one_gpu")["rank_choices"] == []
    export = gpu_routes.get("export", run="job", rank=3)
    assert (export.json["rank"], export.json["ranks"]) == (3, [])
    assert "-rank3.json" in export.headers["Content-Disposition"]
    assert "rank 3 alone" in gpu_routes.get("export", run="job", rank=3, format="html").text
    assert gpu_routes.get("export", run="job", rank=JOB.ranks).status_code == 404


def test_the_report_lists_the_latest_rank_first_and_the_collectives(gpu_routes):
    report = gpu_routes.get("export", run="job", format="html").text
    assert re.search(r'aria-label="Ranks".*?<td[^>]*>(\d+)<', report)[1] == str(LATE_RANK)
    assert re.search(r'aria-label="Collectives".*?<td[^>]*>(\w+)<', report)[1] == "all_reduce"
