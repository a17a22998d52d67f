"""Comparisons of simulated GPU jobs, whose true times are known."""

import json

import pytest

from tb_opgraph import compare, load, table
from tb_opgraph.cli import main
from tests.support.gpu_simulator import GEMM, GPU, Training, write_traces


@pytest.fixture
def job(tmp_path):
    def job(name, edit=str, **options):
        (folder := tmp_path / name).mkdir()
        write_traces(Training(**options), folder)
        for file in folder.iterdir():
            file.write_text(edit(file.read_text()))
        return folder

    return job


def check(a, b, *flags):
    return main(["diff", str(a), str(b), "--fail-if-slower", "10", *flags])


def codes(comparison):
    return [finding.code for finding in comparison.findings]


def test_slower_kernels_show_in_their_row_in_the_mfu_and_in_the_check(job):
    a, b = job("a"), job("b", kernel_us=750.0)
    comparison = compare(a, b)
    head = comparison.kernels[0]
    assert (head.a, head.b, head.status, head.time.verdict) == (GEMM, GEMM, "same", "slower")
    assert (head.time.a_us, head.time.b_us) == pytest.approx((18 * 500, 18 * 750))
    assert (comparison.a.mfu, comparison.b.mfu) == (load(a).mfu, load(b).mfu)
    assert f"MFU went from {load(a).mfu:.1%} to {load(b).mfu:.1%}." in comparison.summary
    assert table(comparison, "kernels")["delta_percent"][0] == pytest.approx(50)
    assert (check(a, b), check(b, a)) == (1, 0)


def test_more_launches_change_a_kernels_row(job):
    head = compare(job("a"), job("b", layers=7)).kernels[0]
    assert [(each.name, each.a, each.b) for each in head.changes] == [("launches", 18, 21)]


def test_collectives_tell_a_slower_network_from_a_late_rank(job):
    a = job("a", ranks=2)
    [network] = compare(a, job("b", ranks=2, transfer_us=900.0)).collectives
    assert (network.b, network.status, network.time.verdict) == ("all_reduce", "same", "slower")
    assert (network.transfer.delta_us, network.wait.delta_us) == pytest.approx((1400, 0), abs=5)
    with_straggler = compare(a, job("c", ranks=2, device_factors={1: 2}))
    assert with_straggler.findings[0].message.startswith("B: The other ranks wait for rank 1")
    [late] = with_straggler.collectives
    assert late.transfer.delta_us == pytest.approx(0, abs=5) and late.wait.delta_us > 1000
    assert compare(a, job("d")).collectives == []


def test_other_hardware_and_ranks_come_first(job):
    other = job("b", lambda text: text.replace(GPU["name"], "Tesla T4"), ranks=4, loader_us=5e4)
    comparison = compare(job("a", ranks=2), other)
    assert comparison.summary.startswith(f"{GPU['name']} → Tesla T4, 2 ranks → 4 ranks")
    assert codes(comparison)[0] == "other_hardware"


def test_another_model_is_not_micro_batches_or_an_edit(job):
    a = job("a")
    assert compare(a, job("b", layers=17)).causes[0].startswith("another model (6 → 17 matmuls")
    for other in job("c", micro_batches=3), job("d", layers=8):
        assert "another model" not in compare(a, other).summary


def test_another_gpu_of_the_machine_is_the_same_row(job):
    def on_gpu_3(text):
        trace = json.loads(text)
        trace["deviceProperties"] = [GPU | {"id": number} for number in range(4)]
        for event in trace["traceEvents"]:
            if "device" in event.get("args", {}):
                event["pid"] = event["args"]["device"] = 3
        return json.dumps(trace)

    comparison = compare(job("a"), job("b", on_gpu_3))
    assert ("GPU:0", "GPU:3", "same") in [(r.a, r.b, r.status) for r in comparison.devices]
    assert {row.status for row in (*comparison.devices, *comparison.ops)} == {"same"}
    assert not comparison.causes and "other_hardware" not in codes(comparison)


@pytest.mark.parametrize("lose", [lambda file: file.write_text(""), lambda file: file.unlink()])
@pytest.mark.parametrize("ranks", [2, 4])
def test_a_missing_rank_stops_the_check_unless_one_rank_is_meant(job, lose, ranks):
    a, b = job("a", ranks=ranks), job("b", ranks=ranks)
    assert check(a, b) == 0
    lose(max(b.iterdir()))
    assert (check(a, b), check(b, a), check(a, b, "--rank", "0")) == (2, 2, 0)
